# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# A sample of the other suites that reaches every path. It must stay under
# 3 minutes on two cores, and need only the plain build and its packages.

# quick_path PATH: through weft.h and through MPI.
quick_path() {
	local entry
	library_tests "$1" "$build" "$1: library" contract access teardown threads
	check "$1: library: a peer is killed" on "$1" \
		cmocka "$build/tests/api/failure" killed_while_sending
	for entry in p2p:2 matching:3 datatypes:2 windows:2; do
		check "$1: ${entry%:*}" on "$1" program "${entry#*:}" "${entry%:*}"
	done
	check "$1: spawn loop of 3" on "$1" program 1 spawn loop 3
}

# The doubles spend much of their time asleep, so they run beside the others.
quick_doubles() (
	local -x HCA_DEVICES=$hca_cluster
	isolate
	quick_path hca
	quick_path cxi
)

suite_quick() {
	local entry doubles sim=$build/tests/sim/sim
	quick_doubles &
	doubles=$!
	suite_unit
	check 'sim: seeds 0 1000' simulate "$sim" seeds 0 1000
	check 'weft-info lists paths and settings' info_lists_paths_and_settings
	check 'self: MPI' on shm program 2 p2p sizes_to_self
	quick_path shm
	library_tests shm "$build" 'shm: library' failure
	for entry in modes:2 probe:2 cancel:2 truncation:2 requests:2 collectives:4 \
		threads:2 guarantees:2; do
		check "shm: ${entry%:*}" on shm program "${entry#*:}" "${entry%:*}"
	done
	check 'shm: peer killed' on shm peer_killed
	quick_path ofi
	check 'gpu: ipc: messages' by ipc gpu_program api route,messages
	check 'gpu: ipc: MPI' by ipc gpu_mpi
	wait "$doubles"
}
