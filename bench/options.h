// SPDX-License-Identifier: BSD-3-Clause
/* The command line. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "bench/test.h"

/* Messages longer than this are repeated less often. */
#define LARGE_SIZE 8192

enum action {
	RUN_TEST,
	SHOW_HELP,
	SHOW_VERSION,
};

struct options {
	enum action action;
	const struct test *test;
	int min_size, max_size;
	struct repeats small, large;
	int budget_ms; /* for each size, in place of the counts; or 0 */
	int pause_ms;
	int window;
	int window_bytes; /* the most that a window may hold, or 0 */
	int threads;	  /* 0 without MPI_THREAD_MULTIPLE */
	bool rewrite;
	bool validate;
	bool spawned;
	bool allocate;	 /* the window is from MPI_Win_allocate */
	char places[3];	 /* two of H, D and M, or empty without -d */
	char **args;	 /* without the program's name, for a spawned copy */
	char error[512]; /* cause and remedy, if parsing failed */
};

/* Prints nothing and needs no MPI. Returns false on a bad command line. */
bool options_parse(struct options *options, int argc, char **argv);

void options_print_help(void);

#endif
