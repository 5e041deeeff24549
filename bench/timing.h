// SPDX-License-Identifier: BSD-3-Clause
/* Ways to run a timed loop: for a while, and on several threads. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include <mpi.h>
#include <stddef.h>

/* Run @iterations, and return the seconds spent in their timed parts. */
typedef double timed_loop(void *state, int iterations);

/*
 * Run ever longer batches until one fills about @budget seconds, and return its
 * seconds per iteration. Collective: all ranks run the same batches.
 */
double timing_within(double budget, timed_loop *loop, void *state,
		     MPI_Comm comm);

/* Run @loop at once on @count states of @size bytes; return the mean time. */
double timing_in_threads(timed_loop *loop, void *states, size_t size, int count,
			 int iterations);

/* Sorts @values, of which there must be at least one. */
double timing_median(double *values, int count);

/* Keep the processor busy, with no call that lets MPI make progress. */
void timing_compute(double seconds);

#endif
