# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# The manual pages of an installed weft, and what each program says of itself.

# read_page PREFIX NAME: as a user would, into $out.
read_page() {
	MANWIDTH=80 LC_ALL=C.UTF-8 MANPAGER=cat quietly man --warnings=w \
		-M "$1/share/man" "$2"
}

# names_all WORD...: there are some, and $out has each.
names_all() {
	local word
	(($#)) || fail 'there is nothing to look for'
	for word; do
		has "(^|[^[:alnum:]_-])$word([^[:alnum:]_-]|$)" "$out"
	done
}

pages_render() {
	local file name
	need man
	for file in "$1"/share/man/man?/*; do
		[[ ! -L $file ]] || continue
		name=${file##*/}
		read_page "$1" "${name%.*}"
		# Left-overs of Markdown, or of the header's comments.
		lines 0 '```|\]\(|^ *\|---|<!--|^ */\*\*' "$out"
		cp "$out" "$name.txt"
		capture lexgrog "$file"
		has "\"${name%.*} - ." "$out"
	done
}

pages_cover_the_header() {
	local header=$1/include/weft.h name page words
	mapfile -t words < <(grep -oE '\bweft_[a-z_]+\(' "$header" | tr -d '(' | sort -u)
	for name in "${words[@]}"; do
		page=$(readlink -e "$1/share/man/man3/$name.3") || fail "$name has no page"
		has "^ +$name\(\)$" "${page##*/}.txt"
	done
	read_page "$1" weft_send
	has 'int weft_send\(' "$out"
	cat ./*.3.txt >"$out"
	mapfile -t words < <(grep -oE '\bWEFT_[A-Z_]{2,}|struct weft_[a-z_]+' "$header" | sort -u)
	names_all "${words[@]}"
}

page_covers_the_settings() {
	local words
	quietly "$1/bin/weft-info" --settings
	mapfile -t words < <(grep -oE 'WEFT_[A-Z_]+' "$out" | sort -u)
	cp weft-settings.7.txt "$out"
	names_all "${words[@]}"
}

# describes_itself VERSION PROGRAM: at once, and with no launcher or set-up.
describes_itself() {
	quietly "$2" --version
	lines 1 '' "$out"
	has "^${2##*/} (\(weft\) )?$1$" "$out"
	quietly "$2" --help
	has "^[Uu]sage: .*${2##*/}" "$out"
}

weft_version() {
	sed -n 's/^Version: //p' "$build/weft.pc"
}

tools_match_their_pages() {
	local tool words options=0
	for tool in "$1"/bin/*; do
		describes_itself "$(weft_version)" "$tool"
		mapfile -t words < <(grep -oP '^ +\K-\S+( \S+)*' "$out" |
			grep -oP '(^|, )\K-[\w-]+')
		cp "${tool##*/}.1.txt" "$out"
		names_all "${tool##*/}" "${words[@]}"
		options=$((options + ${#words[@]}))
	done
	((options)) || fail 'no tool lists an option'
}

# check_manual PREFIX
check_manual() {
	check 'installed manual: every page renders' pages_render "$1"
	check 'installed manual: all of weft.h' pages_cover_the_header "$1"
	check 'installed manual: every setting' page_covers_the_settings "$1"
	check 'installed manual: every option of every tool' tools_match_their_pages "$1"
}
