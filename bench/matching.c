// SPDX-License-Identifier: BSD-3-Clause
/* The matching test: many posted receives, the newest matched first. */
#include "bench/sweep.h"

/*
 * A slot's tag is its number. The empty messages that say "all posted" and "all
 * received" use the next tag.
 */
static void last_first(const struct link *link)
{
	const int sync_tag = link->window;

	if (link->leads) {
		MPI_Recv(NULL, 0, MPI_CHAR, link->peer, sync_tag, link->comm,
			 MPI_STATUS_IGNORE);
		for (int slot = link->window - 1; slot >= 0; slot--)
			MPI_Send(lane_slot(&link->out, slot), link->size,
				 MPI_CHAR, link->peer, slot, link->comm);
		MPI_Recv(NULL, 0, MPI_CHAR, link->peer, sync_tag, link->comm,
			 MPI_STATUS_IGNORE);
		return;
	}
	for (int slot = 0; slot < link->window; slot++)
		MPI_Irecv(lane_slot(&link->in, slot), link->size, MPI_CHAR,
			  link->peer, slot, link->comm,
			  &link->in.requests[slot]);
	MPI_Send(NULL, 0, MPI_CHAR, link->peer, sync_tag, link->comm);
	MPI_Waitall(link->window, link->in.requests, MPI_STATUSES_IGNORE);
	MPI_Send(NULL, 0, MPI_CHAR, link->peer, sync_tag, link->comm);
}

static bool run_matching(const struct options *options, MPI_Comm comm)
{
	static const struct sweep sweep = {
		.columns = { "Per message (us)" },
		.exchange = last_first,
		.figures = sweep_microseconds,
	};

	return sweep_run(&sweep, options, comm);
}

const struct test matching_test = {
	.name = "matching",
	.summary = "a window of receives, matched last first (2 ranks)",
	.title = "Matching",
	.ranks = TWO_RANKS,
	.sized = true,
	.windowed = true,
	.two_sided = true,
	.min_size = 8,
	.max_size = 8,
	.window = 20000,
	.small = { .warmup = 1, .timed = 5 },
	.large = { .warmup = 1, .timed = 5 },
	.run = run_matching,
};
