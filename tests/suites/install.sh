# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# Building as a user would, from a copy of the source that is then deleted.

# install_copy PREFIX CONFIGURE_OPTION...
install_copy() {
	rm -rf copy
	mkdir copy
	tar -C "$source_dir" --exclude-vcs --exclude=./build \
		--exclude=./autom4te.cache -cf - . | tar -C copy -xf -
	(
		cd copy || exit
		autoreconf -i
		./configure --prefix="$1" --enable-werror --disable-lto CFLAGS=-O0 \
			"${@:2}" >../configured 2>&1
		make -j"$(nproc)" install
	)
	rm -rf copy
	lines 0 '^rm: ' configured
}

works_without_the_source() {
	local prefix=$scratch/whole
	install_copy "$prefix"
	has 'Open MPI component and weftrun +yes' configured
	quietly "$prefix/bin/weftrun" -np 2 "$prefix/bin/weft-bench" latency -c -i 2
	lines 24 'Pass$' "$out"
	quietly "$prefix/bin/weftrun" -np 1 "$prefix/bin/weft-bench" spawn -i 3
	quietly "$prefix/bin/weft-compare" --list
	has '^latency-8 ' "$out"
}

builds_with_nothing_optional() {
	local prefix=$scratch/bare
	install_copy "$prefix" --without-verbs --without-ofi --without-ompi \
		--without-hwloc --without-cuda
	lines 5 ' no +left out' configured
	quietly "$prefix/bin/weft-info"
	has '^  shm: in use' "$out"
	has 'not built in; configure weft with --with-cuda' "$out"
	WEFT_PATHS=verbs refused "$prefix/bin/weft-info"
	has 'built without it' "$err"
}

# The version script and the header must name the same functions.
exports_its_header() {
	diff <(grep -oE '^(const )?[a-z_]+ \*?weft_[a-z_]+\(' \
		"$source_dir/include/weft.h" | grep -oP 'weft_\w+(?=\()' | sort) \
		<(nm -D --defined-only "$build/.libs/libweft.so" |
			grep -oE 'weft_[a-z_]+' | sort)
}

suite_install() {
	check 'the library exports what its header declares' exports_its_header
	check 'an installed weft works without the source' works_without_the_source
	check_examples "$scratch/whole"
	check 'it builds with nothing optional' builds_with_nothing_optional
}
