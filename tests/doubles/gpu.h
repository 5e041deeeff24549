/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A GPU whose memory faults when the CPU touches it, and whose copies happen
 * only when they are reported: late, in any order, or not at all.
 */
#ifndef WEFT_TESTS_DOUBLES_GPU_H
#define WEFT_TESTS_DOUBLES_GPU_H

#include "gpu/gpu.h"

#define FAKE_GPU_BYTES WEFT_MIB
#define FAKE_GPU_COPIES 4096

struct fake_gpu {
	struct weft_gpu gpu;
	char *memory; /* PROT_NONE */
	char *mirror; /* the same bytes, for the test to fill and check */

	/* The test sets these. Copies are counted from one; zero is none. */
	size_t allowed; /* copies that may still finish */
	bool newest_first;
	size_t refused_copy; /* does not start, with -ENOSPC */
	size_t failed_copy;  /* ends with -EIO, and moves nothing */

	const void *last_asked;
	size_t started;
	size_t in_flight;
	struct fake_gpu_copy {
		struct weft_gpu_copy copy;
		int status;
	} copies[FAKE_GPU_COPIES];
};

/* Return: whether it could get its memory. */
bool fake_gpu_open(struct fake_gpu *gpu);
void fake_gpu_close(struct fake_gpu *gpu);

#endif
