# SPDX-License-Identifier: BSD-3-Clause
# Print one part of weft.h as Markdown. A part begins at a comment that stands
# alone and opens with "Part: summary"; the first one is named "weft".

function prose(line) {
	gsub(/\*/, "\\*", line)
	while (match(line, /@[a-z_]+/))
		line = substr(line, 1, RSTART - 1) \
			"`" substr(line, RSTART + 1, RLENGTH - 1) "`" \
			substr(line, RSTART + RLENGTH)
	return line
}

# Fields become a list, and what the header aligns in columns stays so.
function paragraph(text,    lines, count, i, line, result) {
	if (text !~ /(^|\n)@[a-z_]+:/ && text ~ /\t|[^ \n]  /) {
		gsub(/@/, "", text)
		return "```\n" text "```\n\n"
	}
	count = split(text, lines, "\n")
	for (i = 1; i <= count; i++) {
		line = lines[i]
		sub(/^ +/, "", line)
		if (line ~ /^@[a-z_]+:/) {
			sub(/: +/, "\n: ", line)
			line = "\n" line
		}
		result = result prose(line) "\n"
	}
	return result
}

# A comment and the declarations under it.
function finish(    name, paragraphs, count, i) {
	if (!code && match(comment, /^(weft|[A-Z][A-Za-z]+): /)) {
		current = tolower(substr(comment, 1, RLENGTH - 2))
		comment = substr(comment, RLENGTH + 1)
		if (current == part)
			title = substr(comment, 1, index(comment, "\n") - 2)
		sub(/^[^\n]*\n/, "", comment)
	}
	if (current == part) {
		if (match(code, /^(struct|enum) weft_[a-z_]+ /))
			name = substr(code, 1, RLENGTH - 1)
		else if (match(code, /weft_[a-z_]+\(/))
			name = substr(code, RSTART, RLENGTH) ")"
		if (name ~ /\)$/)
			names = names (names ? ", " : "") \
				substr(name, 1, length(name) - 2)
		if (name)
			body = body "### " name "\n\n"
		else if (code && titled)
			body = body "### Constants\n\n"
		if (code)
			titled = name
		if (code)
			body = body "```\n" code "```\n\n"
		if (sub(/^(struct )?weft_[a-z_]+(\(\) - | - |\n)/, "", comment))
			comment = toupper(substr(comment, 1, 1)) substr(comment, 2)
		count = split(comment, paragraphs, "\n\n")
		for (i = 1; i <= count; i++)
			body = body paragraph(paragraphs[i] (i < count ? "\n" : ""))
	}
	comment = code = ""
}

/SPDX|^#(if|endif|include|define WEFT_H$)|^extern|^}$/ { finish(); next }
/^$/ { finish(); next }
/^\/\*/ { if (code) finish(); in_comment = 1 }
in_comment {
	in_comment = !sub(/ ?\*\/$/, "")
	if (sub(/^(\/\*+| \*) ?/, "") && ($0 || comment))
		comment = comment $0 "\n"
	next
}
{ code = code $0 "\n" }

END {
	if (!title)
		exit 1
	if (part == "weft")
		print "## Every call\n"
	else
		print "# " title "\n\n```\n#include <weft.h>\n```\n"
	print body
	print "<!-- names: " names " -->"
}
