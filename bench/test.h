// SPDX-License-Identifier: BSD-3-Clause
/* What a test is. To add one, define it and list it in options.c. */
#ifndef BENCH_TEST_H
#define BENCH_TEST_H

#include <mpi.h>
#include <stdbool.h>

#define PROGRAM "weft-bench"

struct options;

enum ranks {
	ONE_RANK,
	TWO_RANKS,
	RANK_PAIRS,
};

struct repeats {
	int warmup;
	int timed;
};

struct test {
	const char *name;
	const char *summary; /* one line of --help */
	const char *title;   /* the first line of the results */
	enum ranks ranks;
	bool sized;    /* takes -m */
	bool windowed; /* takes -W */

	/* Defaults. */
	int min_size;
	struct repeats small, large;

	/* Collective over @comm. Returns false if any data arrived wrong. */
	bool (*run)(const struct options *options, MPI_Comm comm);
};

extern const struct test latency_test, bw_test, bibw_test, rate_test;
extern const struct test spawn_test;

#endif
