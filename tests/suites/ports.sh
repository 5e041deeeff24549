# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# Choosing verbs ports, and striping over several.

# transfer quietly|capture|refused STEP...: see tests/api/transfer.c.
transfer() {
	need "$build/tests/api/transfer"
	WEFT_PATHS=${WEFT_PATHS:-verbs} "$1" "$build/tests/api/transfer" "${@:2}"
}

# printed LINE...: exactly these.
printed() {
	diff <(printf '%s\n' "$@") "$out"
}

# In a guest with two Soft-RoCE devices.

rails_open_late_and_survive_a_link() {
	local queue_pairs='!rdma resource show qp link rxe1 | grep -w RC | wc -l'
	transfer capture swap=100000 "$queue_pairs" settle=262144 "$queue_pairs" \
		swap=1048577 count post=4194304 '!ip link set eth2 down' finish \
		swap=1048576
	printed 0 2 'striped 524288 524288'
	lines 2 'warning: rxe1:1 went down; long messages go on' "$err"
	lines 2 . "$err"
}

mpi_stripes_by_default() {
	WEFT_PATHS=verbs WEFT_LOG=info capture "$build/weftrun" -np 2 \
		"$build/weft-bench" bw -m 1MiB:1MiB -W 2 -i 3 -x 1
	lines 2 'stripes over rxe1:1' "$err"
	has 'counters:.* striped_bytes=[1-9]' "$err"
}

# It leaves the guest with rxe0 alone.
two_soft_roce_devices() {
	check 'rails: MPI stripes with no settings' mpi_stripes_by_default
	check 'rails: they open late, and one may go down' \
		rails_open_late_and_survive_a_link
	rdma link delete rxe1
}
