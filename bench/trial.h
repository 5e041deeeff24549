// SPDX-License-Identifier: BSD-3-Clause
/* One run of a sweep at one size, and its test data. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "bench/sweep.h"

/* One for each thread, in an array. */
struct trial {
	const struct sweep *sweep;
	const struct options *options;
	struct link link;
	long iteration; /* counts the warm-up too */
	int thread;
	int passed;
};

/* Write what this iteration sends. */
void trial_fill(const struct trial *trial);

/* Check what it received, and print the first fault. */
bool trial_verify(const struct trial *trial);

#endif
