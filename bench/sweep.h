// SPDX-License-Identifier: BSD-3-Clause
/* Time one exchange between pairs of ranks over a range of message sizes. */
#ifndef BENCH_SWEEP_H
#define BENCH_SWEEP_H

#include "bench/options.h"
#include "bench/table.h"

#include <stddef.h>
#include <stdint.h>

/* A window's worth of messages in one direction. */
struct lane {
	char *memory; /* NULL if this rank does not use the direction */
	size_t bytes;
	size_t stride; /* 0 if all messages share one buffer */
	MPI_Request *requests;
};

/* One rank's end of a pair, at one message size. */
struct link {
	MPI_Comm comm;
	int rank, peer;
	int pairs;  /* or, in a collective test, the number of ranks */
	bool leads; /* this end sends first and keeps the time */
	int size;
	int window;
	double alone; /* in a second pass: seconds per iteration of the first */
	double pause; /* seconds of computing in an iteration, or 0 */
	double median;	   /* with a pause: of the iterations' seconds */
	MPI_Datatype type; /* if the contents have one */
	struct lane out, in;
	MPI_Win win; /* RMA tests: exposes the other end's lane; locked */
};

enum flow {
	ONE_WAY,   /* the leading end sends */
	BACKWARDS, /* it receives */
	BOTH_WAYS,

	/* One-sided: the other end takes no part in an exchange. */
	PUTS,
	GETS,
	ADDS, /* a fetch-and-add of one word for each slot */
};

/* What the lanes hold, where that is not a window of messages. */
struct contents {
	size_t (*bytes)(const struct link *link);
	MPI_Datatype (*type)(const struct link *link); /* may be NULL */
	/* All ranks get the same @seed. */
	void (*fill)(const struct link *link, uint64_t seed);
	/* Return how many bytes are right, up to the first wrong one. */
	size_t (*verify)(const struct link *link, uint64_t seed);
};

struct sweep {
	enum flow flow;
	const char *columns[MAX_COLUMNS];
	const struct contents *contents; /* NULL for a window of messages */
	bool locks; /* one-sided: an exchange takes the lock itself */
	bool twice; /* measure again, with @alone set in the link */

	/* With a pause: the untimed start of an iteration. May be NULL. */
	void (*lead_in)(const struct link *link);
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

/* Figures for a window of messages: MB/s, and messages per second. */
void sweep_throughput(const struct link *link, double seconds,
		      double figures[MAX_COLUMNS]);

/* Print the table. Stops, returning false, at a size that fails validation. */
bool sweep_run(const struct sweep *sweep, const struct options *options,
	       MPI_Comm comm);

/* The same for an operation of all ranks, with their mean time as figure. */
bool sweep_run_group(void (*exchange)(const struct link *link),
		     const struct contents *contents,
		     const struct options *options, MPI_Comm comm);

/* The one figure is the time for each message of the window. */
void sweep_microseconds(const struct link *link, double seconds,
			double figures[MAX_COLUMNS]);

/* The figures of a test with a pause. */
#define MEDIAN_AND_MEAN                            \
	.columns = { "Median (us)", "Mean (us)" }, \
	.figures = sweep_median_and_mean
void sweep_median_and_mean(const struct link *link, double seconds,
			   double figures[MAX_COLUMNS]);

#endif
