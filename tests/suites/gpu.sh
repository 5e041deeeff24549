# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# GPU buffers, against the double of the CUDA driver.

# with_cuda_double SETTINGS COMMAND...
with_cuda_double() {
	local folder=$build/tests/doubles/cuda/.libs
	[[ -e $folder/libcuda.so.1 ]] ||
		skip 'this needs cuda.h of CUDA 12.1 or later; set CUDA_HOME'
	export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
	export CUDA_DOUBLE=$1
	"${@:2}"
}

suite_gpu() {
	local table
	for table in truths strictness; do
		check "gpu: the double's $table" with_cuda_double '' \
			cmocka "$build/tests/gpu/driver" $table
	done
}
