// SPDX-License-Identifier: BSD-3-Clause
/* Time one exchange between pairs of ranks over a range of message sizes. */
#ifndef BENCH_SWEEP_H
#define BENCH_SWEEP_H

#include "bench/options.h"

#include <stddef.h>

#define MAX_COLUMNS 2

/* A window's worth of messages in one direction. */
struct lane {
	char *memory;  /* NULL if this rank does not use the direction */
	size_t stride; /* 0 if all messages share one buffer */
	MPI_Request *requests;
};

/* One rank's end of a pair, at one message size. */
struct link {
	MPI_Comm comm;
	int rank, peer;
	int pairs;
	bool leads; /* this end sends first and keeps the time */
	int size;
	int window;
	struct lane out, in;
};

struct sweep {
	bool both_ways; /* or only the leading end sends data */
	const char *columns[MAX_COLUMNS];

	/* One iteration: move a window of messages. */
	void (*exchange)(const struct link *link);
	/* Work out the columns from the mean time of one iteration. */
	void (*figures)(const struct link *link, double seconds,
			double figures[MAX_COLUMNS]);
};

static inline void *lane_slot(const struct lane *lane, int slot)
{
	return lane->memory + slot * lane->stride;
}

/* Print the table. Stops, returning false, at a size that fails validation. */
bool sweep_run(const struct sweep *sweep, const struct options *options,
	       MPI_Comm comm);

#endif
