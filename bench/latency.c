// SPDX-License-Identifier: BSD-3-Clause
/* The latency test: half the round trip of a blocking ping-pong. */
#include "bench/sweep.h"

#define TAG 1

static void ping_pong(const struct link *link)
{
	if (link->leads)
		MPI_Send(link->out.memory, link->size, MPI_CHAR, link->peer,
			 TAG, link->comm);
	MPI_Recv(link->in.memory, link->size, MPI_CHAR, link->peer, TAG,
		 link->comm, MPI_STATUS_IGNORE);
	if (!link->leads)
		MPI_Send(link->out.memory, link->size, MPI_CHAR, link->peer,
			 TAG, link->comm);
}

static void one_way_time(const struct link *link, double seconds,
			 double figures[MAX_COLUMNS])
{
	(void)link;
	figures[0] = seconds / 2 * 1e6;
}

static bool run_latency(const struct options *options, MPI_Comm comm)
{
	static const struct sweep sweep = {
		.flow = BOTH_WAYS,
		.columns = { "Latency (us)" },
		.exchange = ping_pong,
		.figures = one_way_time,
	};

	return sweep_run(&sweep, options, comm);
}

const struct test multi_latency_test = {
	.name = "multi-latency",
	.summary = "mean latency of all pairs at once (2, 4, ... ranks)",
	.title = "Multiple Latency",
	.ranks = RANK_PAIRS,
	.sized = true,
	.two_sided = true,
	GROUP_DEFAULTS,
	.run = run_latency,
};

const struct test latency_test = {
	.name = "latency",
	.two_sided = true,
	.summary = "one-way time of a ping-pong (2 ranks)",
	.title = "Latency",
	.ranks = TWO_RANKS,
	.sized = true,
	.min_size = 0,
	LATENCY_DEFAULTS,
	.run = run_latency,
};
