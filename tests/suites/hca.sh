# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# The verbs path on the strict double of an HCA: tests/doubles/verbs/hca.h.

# From here on, this test's commands share one fabric and use verbs on it.
use_hca() {
	# shellcheck disable=SC2034 # for capture()
	through=("$build/tests/doubles/verbs/hca-run")
	need "${through[0]}"
	export WEFT_PATHS=verbs HCA_FABRIC=test-$BASHPID-$RANDOM
}

suite_hca() {
	path_suite hca 20 10 4194304 200
	library_tests hca "$build" 'hca: library'
}
