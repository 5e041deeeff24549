# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# The linters, and proof that the check of includes can fail.

# A file, what it includes, and why it may not.
planted_includes() {
	cat <<-'EOF'
		include/a.h "core/util.h" point down
		core/b.c "gpu/gpu.h" point down
		gpu/c.c <mem/cache.h> point down
		mem/d.h "../cm/codec.h" point down
		cm/e.c "net/path/path.h" point down
		net/path/f.c "net/conn/conn.h" point down
		net/path/shm/g.c "net/conn/wire.h" point down
		net/worker/h.c "bench/pattern.h" point down
		net/conn/r.c "net/gpu/stage.h" point down
		net/gpu/s.c "net/rndv/rndv.h" point down
		net/rndv/t.c "net/rma/wire.h" point down
		net/rma/u.c "net/tag/tag.h" point down
		net/tag/v.c "net/worker/worker.h" point down
		ibv/w.c "cm/ud.h" point down
		tools/i.c "mpi/common/common.h" point down
		net/path/ofi/j.c "net/path/verbs/verbs.h" through path.h
		net/path/k.c "shm/ring.h" through path.h
		net/conn/l.c "net/path/shm/shm.h" through path.h
		mpi/pml/m.c "core/util.h" only weft.h
		tools/n.c "net/worker/worker.h" only weft.h
		bench/o.c "core/list.h" only weft.h
		examples/p.c "../cm/codec.h" only weft.h
		net/conn/q.c "tests/double.h" no part of the product
	EOF
}

copy_sources() {
	rm -rf tree
	mkdir tree tree/tests
	cp -r "$source_dir"/{include,core,gpu,mem,ibv,cm,net,mpi,tools,bench,examples} tree
}

catches_planted_includes() {
	local file name reason
	copy_sources
	: >tree/tests/double.h
	while read -r file name reason; do
		echo "#include $name" >"tree/$file"
	done < <(planted_includes)
	refused "$source_dir/tests/includes" tree
	lines "$(planted_includes | wc -l)" . "$err"
	while read -r file name reason; do
		has "^$file:1: includes .*$reason" "$err"
	done < <(planted_includes)
}

# plant_call FILE NAME CALLEE: it needs no include.
plant_call() {
	printf 'void %s(void)\n{\n\t%s();\n}\n' "$2" "$3" >"tree/$1"
}

plant_ring() {
	local i
	for ((i = 0; i < $1; i++)); do
		plant_call "net/rma/ring$i.c" "weft_ring$i" "weft_ring$(((i + 1) % $1))"
	done
}

catches_planted_calls() {
	copy_sources
	plant_ring 5
	quietly "$source_dir/tests/includes" tree
	plant_ring 6
	plant_call net/conn/up.c weft_up weft_tag_cancel
	: >tree/net/stray.c
	refused "$source_dir/tests/includes" tree
	lines 3 . "$err"
	has '^a ring of 6 files .*: net/rma/ring0.c .* net/rma/ring5.c$' "$err"
	has '^net/conn/up.c: calls into net/tag/cancel.c, but .*point down' "$err"
	has '^net/stray.c: is in no folder' "$err"
}

suite_lint() {
	check 'lint: planted includes are caught' catches_planted_includes
	check 'lint: planted calls and rings are caught' catches_planted_calls
	check 'format and lint' capture "$source_dir/tests/lint" "$build"
}
