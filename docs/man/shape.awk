# SPDX-License-Identifier: BSD-3-Clause
# Give Markdown the shape of a manual page. The title becomes the summary, and
# code right under it the synopsis. A table becomes a list with an entry for
# each row, since prose in columns does not fit a terminal.

# Point at another manual page where there is one, and else at the file.
function unlink(line,    link, text, file, result) {
	while (match(line, /\[[^][]*\]\([^)]*\)/)) {
		result = result substr(line, 1, RSTART - 1)
		split(substr(line, RSTART + 1, RLENGTH - 2), link, /\]\(/)
		line = substr(line, RSTART + RLENGTH)
		text = link[1]
		file = link[2]
		sub(/#.*/, "", file)
		if (file in page_of && text ~ /^`?weft[a-z-]*`?$/)
			text = page_of[file]
		else if (file in page_of)
			text = text " (" page_of[file] ")"
		else if (file ~ /^[a-z-]+\.md$/)
			text = text " (docs/" file ")"
		result = result text
	}
	return result line
}

function row(line,    cells, count, i, mark) {
	gsub(/\\\|/, "\001", line)
	count = split(line, cells, / *\| */) - 1
	for (i = 2; i <= count; i++)
		gsub(/\001/, "|", cells[i])
	if (!rows++) {
		for (i = 2; i <= count; i++)
			heads[i] = cells[i]
		if (count == 3 && heads[2] && heads[3] != "Meaning")
			print "*" heads[2] "*\n: *" heads[3] "*\n"
	} else if (rows > 2) {
		printf "%s", cells[2]
		mark = "\n: "
		for (i = 3; i <= count; i++) {
			if (cells[i] == "")
				continue
			if (count > 3 && heads[i] != "Meaning")
				cells[i] = "*" heads[i] ":* " cells[i]
			printf "%s%s", mark, cells[i]
			mark = "  \n  "
		}
		print "\n"
	}
}

BEGIN {
	for (i = split(pages, words, /[ =]+/); i > 1; i -= 2) {
		sub(/\./, "(", words[i - 1])
		page_of[words[i]] = words[i - 1] ")"
	}
}

NR == 1 {
	summary = substr($0, 3)
	if (summary ~ /^.[a-z ]/)
		summary = tolower(substr(summary, 1, 1)) substr(summary, 2)
	sub(/^[^ ]*: /, "", summary)
	print "# NAME\n\n" names " - " summary
	next
}
!described && !fenced && /./ {
	described = synopsis++ || !/^```/
	if (!/^## /)
		print described ? "# DESCRIPTION\n" : "# SYNOPSIS\n"
}
/^```/ { fenced = !fenced }
fenced { print; next }
/^\|/ { row(unlink($0)); next }
{ rows = 0 }
/^## / { $0 = toupper(substr($0, 2)) }
/^###/ { $0 = substr($0, 2) }
{ print unlink($0) }
