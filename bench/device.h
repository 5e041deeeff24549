// SPDX-License-Identifier: BSD-3-Clause
/* Buffers on a GPU. The CUDA driver is opened only when they are asked for. */
#ifndef BENCH_DEVICE_H
#define BENCH_DEVICE_H

#include <stddef.h>

/* The letters are those of the command line. */
enum place {
	ON_HOST = 'H',
	ON_DEVICE = 'D',
	MANAGED = 'M',
};

/*
 * Take this rank's GPU, before MPI_Init(), where some libraries look for one. A
 * failure is kept for device_alloc(), since a rank on the host needs no GPU.
 */
void device_start(void);

/* These end the job if they fail. A copy has arrived when it returns. */
void *device_alloc(enum place place, size_t size);
void device_free(void *memory);
void device_copy(void *to, const void *from, size_t size);

#endif
