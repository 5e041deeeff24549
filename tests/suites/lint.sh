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
		net/path/f.c "net/worker.h" point down
		net/path/shm/g.c "net/wire.h" point down
		net/h.c "bench/pattern.h" point down
		tools/i.c "mpi/common/common.h" point down
		net/path/ofi/j.c "net/path/verbs/verbs.h" through path.h
		net/path/k.c "shm/ring.h" through path.h
		net/l.c "net/path/shm/shm.h" through path.h
		mpi/pml/m.c "core/util.h" only weft.h
		tools/n.c "net/worker.h" only weft.h
		bench/o.c "core/list.h" only weft.h
		examples/p.c "../cm/codec.h" only weft.h
		net/q.c "tests/double.h" no part of the product
	EOF
}

catches_planted_includes() {
	local file name reason
	mkdir tree tree/tests
	cp -r "$source_dir"/{include,core,gpu,mem,ibv,cm,net,mpi,tools,bench,examples} tree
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

suite_lint() {
	check 'lint: planted includes are caught' catches_planted_includes
	check 'format and lint' capture "$source_dir/tests/lint" "$build"
}
