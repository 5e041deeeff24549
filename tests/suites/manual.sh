# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# The docs, the manual pages of an installed weft, and each program's help.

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
	mapfile -t words < <(grep -oE '\bWEFT_[A-Z0-9_]{2,}|struct weft_[a-z_]+' "$header" | sort -u)
	names_all "${words[@]}"
}

page_covers_the_settings() {
	local words
	quietly "$1/bin/weft-info" --settings
	mapfile -t words < <(grep -oE 'WEFT_[A-Z_]+' "$out" | sort -u)
	cp weft-settings.7.txt "$out"
	names_all "${words[@]}"
}

# describes_itself PROGRAM [COMMAND]: with no launcher or set-up.
describes_itself() {
	quietly "$@" --version
	lines 1 '' "$out"
	has "^(${1##*/}|weft) $(sed -n 's/^Version: //p' "$build/weft.pc")$" "$out"
	quietly "$@" --help
	has "^[Uu]sage: .*${1##*/}" "$out"
}

tools_match_their_pages() {
	local tool words options=0
	for tool in "$1"/bin/*; do
		describes_itself "$tool"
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

scripts_describe_themselves() {
	local script
	for script in dev tests/{run,lab/run,lab/selftest,chroot/run,chroot/build,site/slurm}; do
		describes_itself "$source_dir/$script"
	done
	describes_itself "$source_dir/dev" test
	describes_itself "$build/bench/peer-cost"
	refused "$source_dir/dev" tset
	has "no command 'tset'" "$err"
}

links_hold() {
	quietly "$source_dir/tests/links" "$source_dir"
	mkdir -p planted/docs
	printf '%s\n' '# A *b*, c' '[good](#a-b-c) [bad](#a-b) [gone](x.md)' \
		'```' '# Code' '```' '[code](../README.md#code)' >planted/docs/lost.md
	: >planted/README.md
	refused "$source_dir/tests/links" planted
	lines 4 . "$err"
	lines 2 'no such heading' "$err"
	has 'x.md: no such file' "$err"
	has 'lost.md: README.md does not link' "$err"
}

# The diagram leaves out loops, and the two events that end every state.
diagram_is_the_machine() {
	sed -nE 's/^\s*EDGE\((\w+), (\w+), (\w+),.*/\1 \3 \2/p' "$source_dir/cm/machine.c" |
		awk '$1 != $2 && !($2 == "IDLE" && $3 ~ /BROKEN|ABORT/)' | sort >coded
	has '^IDLE CONNECTING CONNECT$' coded
	awk '/^## / { here = $2 == "Connections" }
		here && $2 == "-->" && sub(/:/, "") { gsub(/,/, "")
		for (i = 4; i <= NF; i++) print $1, $3, $i }' \
		"$source_dir/docs/architecture.md" | sort | diff coded -
	has "wire version is \*\*$(sed -n 's/^#define WEFT_WIRE_VERSION //p' \
		"$source_dir/cm/address.h")\*\*" "$source_dir/docs/architecture.md"
}

# Both ways: no state is missing from the diagrams, and none is made up.
diagrams_have_the_states() {
	sed -n '/^## Operations/,/^## Connections/p' "$source_dir/docs/architecture.md" |
		awk '$2 == "-->" { sub(/:/, "", $3); print $1; print $3 }' |
		grep '^[A-Z]' | sort -u >drawn
	has '^WAIT_ANSWER$' drawn
	sed -nE -e 's/^\t\[WEFT_RNDV_([A-Z_]+)\] = \{ ".*/\1/p' \
		-e 's/.*struct weft_op_state (weft_rma_)?([a-z_]+)(\[2\])? = .*/\U\2/p' \
		"$source_dir"/net/{rndv/rndv,rma/{direct,order,origin,update}}.c |
		grep -v FLUSHING | sort | diff - drawn
}

suite_manual() {
	check 'manual: scripts have --help and --version' scripts_describe_themselves
	check 'manual: links and anchors hold' links_hold
	check 'manual: the state diagram and the wire version are true' diagram_is_the_machine
	check 'manual: the diagrams of operations have their states' diagrams_have_the_states
}
