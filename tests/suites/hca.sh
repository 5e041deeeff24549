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

# The same seed loses the same datagrams, and another seed loses others.
hca_repeats_a_seed() {
	local seed program=$build/tests/doubles/verbs/selftest/behaviour
	for seed in 1 1 2; do
		HCA_SEED=$seed cmocka "$program" some_datagrams_are_lost
		grep '^arrived' "$out"
	done >patterns
	[[ $(uniq -c patterns | awk '{ printf $1 }') == 21 ]] || fail "$(<patterns)"
}

hca_reports() {
	rm -f hca.log
	# shellcheck disable=SC2016 # for the inner shell
	HCA_LOG=$PWD/hca.log capture bash -c '"$0" two_connections_over_a_bond &&
		"$1" -c lag' "$build/tests/doubles/verbs/selftest/behaviour" "$hca_run"
	has ' peak_queue_pairs=1 .* connects=2 requests=2 ' "$out"
	lines 2 ' lag:1 connect .* tclass=106 ' hca.log
	has ' lag:1 disconnect .* member=0 bytes=100$' hca.log
	has ' lag:1 disconnect .* member=1 bytes=200$' hca.log
	refused "$hca_run" -e cutt lag:1
	has '^EVENT is ' "$err"
}

# Two ranks on each of three nodes, which have an adapter and a LID each.
hca_spans_nodes() {
	local node
	on_nodes 3 true
	rm -f hca.log
	WEFT_PATHS=shm,verbs HCA_LOG=$PWD/hca.log quietly "${job[@]}" -np 6 \
		"$build/tests/mpi/collectives"
	has '^all [1-9][0-9]* cases passed' "$out"
	for node in 1 2 3; do
		has "^counters mlx5_0@$node queue_pairs=0 .* requests=[1-9]" hca.log
	done
	grep -o 'dlid=[0-9]*' hca.log | sort -u >lids
	lines 3 . lids
}

# Each rank's share is its two UD queue pairs, and RC to one peer.
all_to_all_on_a_small_adapter() {
	rm -f hca.log
	HCA_DEVICES='mlx5_0 adapter_qp=256' HCA_LOG=$PWD/hca.log \
		program 64 endurance all_to_all
	has '^counters .* refused_queue_pairs=0 connects=[1-9]' hca.log
}

# Start a checked exchange of two ranks, with these options of the launcher.
start_exchange() {
	need "$build/weftrun"
	rm -f enough
	background "$build/weftrun" "$@" -np 2 "$build/tests/mpi/endurance" \
		exchange_until "$PWD/enough"
	exchange_goes_on
}

exchange_goes_on() {
	eventually grep -q "^round $(($(grep -c ^round "$out") + 3))$" "$out"
}

end_exchange() {
	exchange_goes_on
	touch enough
	wait "$job"
	has '^all 1 cases passed' "$out"
}

a_job_waits_for_its_link() {
	start_exchange
	"$hca_run" -e cut :1
	eventually grep -q 'warning: nothing gets through' "$err"
	"$hca_run" -e restore :1
	end_exchange
	lines 1 . "$err"
}

# a_job_gives_up OPTION...: before the notice, which comes after 5 s.
a_job_gives_up() {
	start_exchange "$@"
	"$hca_run" -e cut :1
	eventually grep -q 'error: lost rank' "$err"
	lines 0 'nothing gets through' "$err"
}

# hca_beside PATH PROGRAM...: library tests that mostly sleep, waiting for retries.
hca_beside() (
	isolate
	HCA_DEVICES=$hca_cluster library_tests "$1" "$build" "$1: library" "${@:2}"
)

suite_hca() {
	local -x HCA_DEVICES=$hca_cluster
	local lanes=()
	hca_beside hca failure stopped &
	lanes+=($!)
	hca_beside hca teardown contract unload threads memory access &
	lanes+=($!)
	check 'hca double: behaves as an adapter' on hca hca_behaves
	check 'hca double: catches each breach' on hca hca_catches_breaches
	check 'hca double: a seed repeats its losses' on hca hca_repeats_a_seed
	check 'hca double: reports counters and connections' on hca hca_reports
	check 'hca: a job on three nodes' on hca hca_spans_nodes
	check 'hca: windows on three nodes' on hca windows_on_three_nodes verbs
	path_suite hca 10 1048576 200
	check 'hca: parent killed' on hca parent_killed
	endings hca
	OMPI_MCA_pml_weft_memory_hooks=1 check 'hca: memory hooks feed the cache' \
		on hca program 2 guarantees hooks_feed_the_cache
	HCA_OLD_KERNEL=1 check 'hca: a fork before Linux 5.12' \
		on hca cmocka "$build/tests/api/teardown" a_fork_sees_buffers_that_were_sent
	HCA_OLD_KERNEL=1 check 'hca: the same with direct regions' \
		on hca cmocka "$build/tests/api/rdma" a_fork_leaves_regions_whole
	library_tests hca "$build" 'hca: library' limits connections rdma
	HCA_DEVICES='irdma0 max_srq_wr=0' library_tests hca "$build" \
		'hca without SRQs: library' contract teardown
	HCA_DEVICES='eth link=roce' library_tests hca "$build" \
		'hca on RoCE: library' teardown unload
	WEFT_RC_PEERS=0 conformance hca 'hca on UD alone'
	HCA_DEVICES='mlx5_0 max_qp=6' check 'hca: 8 ranks with 6 queue pairs each' \
		on hca program 8 endurance all_to_all
	check 'hca: 64 ranks on 256 queue pairs' on hca all_to_all_on_a_small_adapter
	HCA_DEVICES=hca0 check 'hca: a job waits for its link' \
		on hca a_job_waits_for_its_link
	HCA_DEVICES=hca0 WEFT_RC_PEERS=0 check 'hca: the same on UD' \
		on hca a_job_waits_for_its_link
	HCA_DEVICES=hca0 check 'hca: under recovery it gives up soon' \
		on hca a_job_gives_up --enable-recovery
	HCA_DEVICES=hca0 check 'hca: and with a short WEFT_PEER_TIMEOUT' \
		on hca a_job_gives_up -x WEFT_PEER_TIMEOUT=4s
	library_spawns hca 200
	wait "${lanes[@]}"
}

# The real libibverbs and libmlx5, with the double as their kernel and adapter.
suite_mlx5() {
	local -x HCA_DEVICES=$hca_cluster
	local lane
	hca_beside mlx5 failure stopped &
	lane=$!
	check 'mlx5 double: behaves as an adapter' on mlx5 hca_behaves
	TEST_EXTENDED=1 check 'mlx5 double: the same by the extended verbs' \
		on mlx5 hca_behaves
	check 'mlx5 double: catches each breach' on mlx5 hca_catches_breaches
	library_tests mlx5 "$build" 'mlx5: library' \
		contract teardown unload threads memory access limits connections rdma
	semantics mlx5
	window_basics mlx5 mlx5
	check 'mlx5: random programs' on mlx5 random_programs 3 2
	HCA_DEVICES='mlx5_0 link=roce' check 'mlx5: p2p on RoCE' on mlx5 program 2 p2p
	check 'mlx5: a job on three nodes' on mlx5 hca_spans_nodes
	wait "$lane"
}
