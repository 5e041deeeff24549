// SPDX-License-Identifier: BSD-3-Clause
/*
 * Both ranks send at once. The exchange test times that, and the overlap test
 * how much of it hides behind computing.
 */
#include "bench/sweep.h"
#include "bench/timing.h"

#define TAG 1

static void exchange_and_compute(const struct link *link)
{
	MPI_Request requests[2];

	MPI_Irecv(link->in.memory, link->size, MPI_CHAR, link->peer, TAG,
		  link->comm, &requests[0]);
	MPI_Isend(link->out.memory, link->size, MPI_CHAR, link->peer, TAG,
		  link->comm, &requests[1]);
	if (link->alone > 0)
		timing_compute(link->alone);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void overlap_figures(const struct link *link, double seconds,
			    double figures[MAX_COLUMNS])
{
	const double hidden = 2 - seconds / link->alone;

	figures[0] = link->alone * 1e6;
	figures[1] = seconds * 1e6;
	figures[2] = hidden > 0 ? 100 * hidden : 0;
}

static bool run_overlap(const struct options *options, MPI_Comm comm)
{
	static const struct sweep sweep = {
		.flow = BOTH_WAYS,
		.twice = true,
		.columns = { "Alone (us)", "Computing (us)", "Overlap (%)" },
		.exchange = exchange_and_compute,
		.figures = overlap_figures,
	};

	return sweep_run(&sweep, options, comm);
}

static bool run_exchange(const struct options *options, MPI_Comm comm)
{
	static const struct sweep sweep = {
		.flow = BOTH_WAYS,
		.columns = { "Latency (us)" },
		.exchange = exchange_and_compute,
		.figures = sweep_microseconds,
	};

	return sweep_run(&sweep, options, comm);
}

const struct test exchange_test = {
	.name = "exchange",
	.summary = "time to send to each other at once (2 ranks)",
	.title = "Exchange",
	.ranks = TWO_RANKS,
	.sized = true,
	.two_sided = true,
	.min_size = 1,
	GROUP_DEFAULTS,
	.run = run_exchange,
};

const struct test overlap_test = {
	.name = "overlap",
	.summary = "share of an exchange hidden by computing (2 ranks)",
	.title = "Overlap",
	.ranks = TWO_RANKS,
	.sized = true,
	.two_sided = true,
	.min_size = 1,
	GROUP_DEFAULTS,
	.run = run_overlap,
};
