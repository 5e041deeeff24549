// SPDX-License-Identifier: BSD-3-Clause
/* Buffers on a GPU. The CUDA driver is opened only when they are asked for. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include <stddef.h>

/* The letters are those of the command line. */
enum place {
	ON_HOST = 'H',
	ON_DEVICE = 'D',
	MANAGED = 'M',
};

/*
 * Make this rank's GPU current. Call it before MPI_Init(), where some libraries
 * look for a context. A failure is reported only by gpu_alloc(), since a rank
 * with host buffers needs no GPU.
 */
void gpu_start(void);

/* These end the job if they fail. A copy has arrived when it returns. */
void *gpu_alloc(enum place place, size_t size);
void gpu_free(void *memory);
void gpu_copy(void *to, const void *from, size_t size);

#endif
