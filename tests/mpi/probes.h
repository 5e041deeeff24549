/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a rank can find out about itself: weft's counters, memory and threads.
 */
#ifndef WEFT_TESTS_MPI_PROBES_H
#define WEFT_TESTS_MPI_PROBES_H

#include "tests/mpi/harness.h"
#include "tests/self.h"
#include "tests/tasks.h"

/* Emulation moves about a hundredth of the bytes in the same time. */
static inline int scaled(int native, int emulated)
{
	return getenv("LAB_NODES") ? emulated : native;
}

/* MPI_T counts from here. */
void counters_start(void);

/* One of weft's counters. */
unsigned long long counter(const char *format, ...)
	__attribute__((format(printf, 1, 2)));

/*
 * Ordering two processes of one node with no MPI call, by a signal. Each
 * release ends one stay. Call releasable_pid() before anyone may release.
 */
pid_t releasable_pid(void);
void stay_outside_mpi(void);
void release(pid_t pid);

#endif
