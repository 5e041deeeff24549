/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A GPU whose memory faults when the CPU touches it, and whose copies happen
 * only when they are reported: late, in any order, or not at all.
 */
#ifndef WEFT_TESTS_DOUBLES_GPU_H
#define WEFT_TESTS_DOUBLES_GPU_H

#include "gpu/gpu.h"

#define FAKE_GPU_BYTES (64 * WEFT_MIB)
#define FAKE_GPU_BATCHES 4096

struct fake_gpu {
	char *memory; /* PROT_NONE */
	char *mirror; /* the same bytes, for the test to fill and check */

	/* The test sets these. Batches are counted from one; zero is none. */
	size_t allowed; /* batches that may still finish */
	bool newest_first;
	size_t refused_batch; /* does not start, with -ENOSPC */
	size_t failed_batch;  /* ends with -EIO, and moves nothing */

	const void *last_asked;
	size_t questions;
	size_t started;
	size_t copies;
	size_t in_flight;
	struct fake_gpu_batch {
		struct weft_gpu_copy *copies;
		size_t count;
		struct weft_gpu_result result;
	} batches[FAKE_GPU_BATCHES];
};

extern struct fake_gpu fake_gpu;

/* Closing the worker undoes it. */
weft_gpu_backend fake_gpu_open;

#endif
