// SPDX-License-Identifier: BSD-3-Clause
/* The busy-sender test: a receive whose sender has gone on to compute. */
#include "bench/sweep.h"
#include "bench/timing.h"

#define TAG 1

static void receive_from_busy(const struct link *link)
{
	MPI_Request request;

	if (link->leads) {
		MPI_Recv(link->in.memory, link->size, MPI_CHAR, link->peer, TAG,
			 link->comm, MPI_STATUS_IGNORE);
		return;
	}
	MPI_Isend(link->out.memory, link->size, MPI_CHAR, link->peer, TAG,
		  link->comm, &request);
	timing_compute(link->pause);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static bool run_busy_sender(const struct options *options, MPI_Comm comm)
{
	static const struct sweep sweep = {
		.flow = BACKWARDS,
		.exchange = receive_from_busy,
		MEDIAN_AND_MEAN,
	};

	return sweep_run(&sweep, options, comm);
}

const struct test busy_sender_test = {
	.name = "busy-sender",
	.summary = "time of a receive while its sender computes (2 ranks)",
	.title = "Busy Sender",
	.ranks = TWO_RANKS,
	ONE_SIZE(256 << 10),
	PAUSED_DEFAULTS(5),
	.run = run_busy_sender,
};
