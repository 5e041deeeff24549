# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# The verbs path on the strict double of an HCA: tests/doubles/verbs/hca.h.

# The first port is down, and index 0 is a partition of limited members.
hca_cluster='mlx5_0 state=down port pkeys=0x7fff,0,0x8012'

# From here on, this test's commands share one fabric and use verbs on it.
use_hca() {
	hca_run=$build/tests/doubles/verbs/hca-run
	need "$hca_run"
	through+=("$hca_run")
	export WEFT_PATHS=verbs HCA_FABRIC=test-$BASHPID-$RANDOM
}

hca_behaves() {
	HCA_RUN=$hca_run cmocka "$build/tests/doubles/verbs/selftest/behaviour"
}

hca_catches_breaches() {
	local program=$build/tests/doubles/verbs/selftest/breaches
	local name message status
	need "$program"
	ulimit -c 0
	"$program" >breaches
	[[ -s breaches ]]
	while read -r name message; do
		echo "$name"
		status=0
		capture "$program" "$name" || status=$?
		((status == 134)) || fail "it ended with status $status"
		lines 1 "^hca: breach in process [0-9]+: .*$message" "$err"
	done <breaches
}

# hca_beside PROGRAM...: library tests that mostly sleep, waiting for retries.
hca_beside() (
	isolate
	HCA_DEVICES=$hca_cluster library_tests hca "$build" 'hca: library' "$@"
)

suite_hca() {
	local -x HCA_DEVICES=$hca_cluster
	local lanes=()
	hca_beside failure stopped &
	lanes+=($!)
	hca_beside teardown contract unload threads memory access &
	lanes+=($!)
	check 'hca double: behaves as an adapter' on hca hca_behaves
	check 'hca double: catches each breach' on hca hca_catches_breaches
	path_suite hca 10 1048576 200
	check 'hca: parent killed' on hca parent_killed
	endings hca
	OMPI_MCA_pml_weft_memory_hooks=1 check 'hca: memory hooks feed the cache' \
		on hca program 2 guarantees hooks_feed_the_cache
	HCA_OLD_KERNEL=1 check 'hca: a fork before Linux 5.12' \
		on hca cmocka "$build/tests/api/teardown" a_fork_sees_buffers_that_were_sent
	library_tests hca "$build" 'hca: library' limits
	library_spawns hca 200
	wait "${lanes[@]}"
}
