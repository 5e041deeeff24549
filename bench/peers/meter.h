// SPDX-License-Identifier: BSD-3-Clause
/* What a process uses: heap, system calls and shared memory. */
#ifndef BENCH_METER_H
#define BENCH_METER_H

#include <stddef.h>

/* Bytes that malloc() has given out, with its own overhead, on all threads. */
long meter_heap(void);

/*
 * Fork, and return in the child. The parent traces the child's main thread to
 * count its system calls, and exits with its status. Call it before any thread
 * starts.
 */
void meter_trace(void);
void meter_calls_begin(void);
long meter_calls_end(void);

/* One shared mapping of one process. */
struct mapping {
	unsigned long device, inode;
	unsigned long bytes;
	unsigned long resident; /* this process's share of the touched pages */
};

/* Store up to @max of them, apart from the anonymous ones; return how many. */
size_t meter_mappings(struct mapping *mappings, size_t max);

#endif
