# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# The examples, as installed, built by their own Makefile against that weft.

# make_examples PREFIX MAKE_ARGUMENT...
make_examples() {
	[[ -d examples ]] || cp -R "$1/share/doc/weft/examples" .
	PKG_CONFIG_PATH=$1/lib/pkgconfig quietly make -C examples \
		CFLAGS='-Wall -Wextra -Wno-unused-parameter -Wpedantic -Werror' "${@:2}"
}

example_pingpong() {
	quietly examples/pingpong
	has ' counted to 1000$' "$out"
}

example_server() {
	local out=$scratch/server.out err=$scratch/server.err
	background sh -c 'echo $$ >pid && exec examples/server address'
	out=$scratch/out err=$scratch/err
	eventually test -e address
	[[ $(stat -c %a address) == 600 ]] || fail 'others can read the address'
	# More requests than it has slots, and then a second client.
	quietly examples/client address word{1..40}
	diff <(printf '%s\n' WORD{1..40}) "$out"
	quietly examples/client address again
	has '^AGAIN$' "$out"
	# The time limit's own process would pass a signal on twice.
	kill "$(<pid)"
	wait "$job"
	cat server.err
	[[ ! -s server.err && ! -e address ]] || fail 'the server did not end cleanly'
}

example_pool() {
	quietly "$1/bin/weftrun" -np 1 --oversubscribe examples/pool
	has ' add up to 338350$' "$out"
}

example_gpu() {
	make_examples "$1" gpu LDFLAGS="-L$build/tests/doubles/cuda/.libs"
	WEFT_LOG=info capture "$1/bin/weftrun" -np 2 examples/gpu
	has ' add up to 34359869440$' "$out"
	has 'GPU buffers go by CUDA IPC' "$err"
}

# check_examples PREFIX
check_examples() {
	local path
	check 'installed examples: weft.h is plain C11' quietly cc -std=c11 -Wall \
		-Wextra -Wpedantic -fsyntax-only "$1/include/weft.h"
	check 'installed examples: they build' make_examples "$1"
	for path in shm ofi; do
		check "installed examples: ping-pong on $path" on $path example_pingpong
		check "installed examples: server on $path" on $path example_server
	done
	check 'installed examples: spawn pool' example_pool "$1"
	check 'installed examples: GPU buffer' with_cuda_double example_gpu "$1"
}
