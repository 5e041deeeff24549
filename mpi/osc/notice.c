// SPDX-License-Identifier: BSD-3-Clause
/*
 * The empty messages by which a window's ranks synchronise. They have the id of
 * its communicator and tags that are not negative, so they match neither the
 * program's receives nor those of collectives.
 */
#include "mpi/osc/osc.h"

/* How long a wait for a notice lasts before it looks for dead ranks. */
enum {
	PATIENCE_NS = 1000000000
};

struct awaited {
	struct weft_osc_batch notice;
	struct weft_osc_batch watches;
	uint64_t deadline;
};

static uint64_t tag_of(const struct weft_osc_window *window,
		       enum weft_osc_notice notice, int about)
{
	return window->context | ((uint64_t)about * WEFT_OSC_NOTICES + notice);
}

int weft_osc_notify(const struct weft_osc_window *window, weft_peer_t to,
		    enum weft_osc_notice notice, int about)
{
	const struct weft_send_args args = {
		.size = sizeof(args),
		.peer = to,
		.tag = tag_of(window, notice, about),
		.flags = WEFT_BLOCKING,
	};
	const int result = weft_send_ex(weft_mpi_worker, &args);

	return result < 0 ? weft_mpi_error(result, to) : MPI_SUCCESS;
}

weft_op_t weft_osc_expect(const struct weft_osc_window *window,
			  weft_peer_t from, enum weft_osc_notice notice,
			  int about, struct weft_osc_batch *batch)
{
	struct weft_completion found;
	weft_op_t handle = 0;
	const struct weft_recv_args args = {
		.size = sizeof(args),
		.peer = from,
		.tag = tag_of(window, notice, about),
		.context = weft_osc_batch_add(batch),
		.op = &handle,
		.result = &found,
	};
	const int result = weft_recv_ex(weft_mpi_worker, &args);

	if (result < 0)
		found = (struct weft_completion){ .status = result,
						  .peer = from };
	if (result != WEFT_PENDING)
		batch->op.done(&batch->op, &found);
	return handle;
}

static bool has_come_or_is_late(const void *arg)
{
	const struct awaited *awaited = arg;

	return !awaited->notice.pending || weft_mpi_now() > awaited->deadline;
}

static bool has_come_or_one_died(const void *arg)
{
	const struct awaited *awaited = arg;

	return !awaited->notice.pending || awaited->watches.status;
}

/* A rank that has left the last barrier before us may finalize. */
static void on_watch_ended(struct weft_mpi_op *op,
			   const struct weft_completion *completion)
{
	struct weft_completion outcome = *completion;

	if (outcome.status == -ESHUTDOWN)
		outcome.status = 0;
	weft_osc_batch_done(op, &outcome);
}

/*
 * A notice may depend on ranks that we cannot name, such as those that share a
 * lock. So post a receive for each rank, which only its death completes.
 */
static int watch_all_ranks(const struct weft_osc_window *window,
			   struct awaited *awaited)
{
	weft_op_t *watches = calloc((size_t)window->size, sizeof(*watches));
	int err = watches ? MPI_SUCCESS : MPI_ERR_NO_MEM;

	awaited->watches.op.done = on_watch_ended;
	for (int rank = 0; !err && rank < window->size; rank++) {
		weft_peer_t peer;

		err = weft_mpi_peer(ompi_comm_peer_lookup(window->comm, rank),
				    &peer);
		if (!err)
			watches[rank] = weft_osc_expect(window, peer,
							WEFT_OSC_NEVER_SENT, 0,
							&awaited->watches);
	}
	if (!err) {
		weft_mpi_wait(has_come_or_one_died, awaited, WEFT_MPI_BY_WEFT);
		err = weft_osc_batch_outcome(&awaited->watches);
	}
	for (int rank = 0; watches && rank < window->size; rank++)
		if (watches[rank])
			weft_cancel(weft_mpi_worker, watches[rank]);
	weft_mpi_wait(weft_osc_batch_is_over, &awaited->watches,
		      WEFT_MPI_BY_WEFT);
	free(watches);
	return err;
}

WEFT_MPI_NOINLINE static int
wait_and_watch(const struct weft_osc_window *window, struct awaited *awaited)
{
	awaited->deadline = weft_mpi_now() + PATIENCE_NS;
	weft_mpi_wait(has_come_or_is_late, awaited, WEFT_MPI_BY_WEFT);
	return awaited->notice.pending ? watch_all_ranks(window, awaited)
				       : MPI_SUCCESS;
}

int weft_osc_await(const struct weft_osc_window *window, weft_peer_t *from,
		   enum weft_osc_notice notice, int about)
{
	struct awaited awaited = { WEFT_OSC_BATCH, WEFT_OSC_BATCH, 0 };
	const weft_op_t receive =
		weft_osc_expect(window, *from, notice, about, &awaited.notice);
	const int err = window->survives_deaths
				? wait_and_watch(window, &awaited)
				: MPI_SUCCESS;

	if (err)
		weft_cancel(weft_mpi_worker, receive);
	weft_mpi_wait(weft_osc_batch_is_over, &awaited.notice,
		      WEFT_MPI_BY_WEFT);
	*from = awaited.notice.peer;
	return awaited.notice.status == -ECANCELED
		       ? err
		       : weft_osc_batch_outcome(&awaited.notice);
}

static int find_partner(const struct weft_osc_window *window, int distance,
			weft_peer_t *peer)
{
	const int rank =
		(window->rank + window->size + distance) % window->size;

	return *peer ? MPI_SUCCESS
		     : weft_mpi_peer(ompi_comm_peer_lookup(window->comm, rank),
				     peer);
}

/* A dissemination barrier. */
int weft_osc_barrier(struct weft_osc_window *window)
{
	int err = window->barrier_error;

	for (int round = 0; !err && 1 << round < window->size; round++) {
		weft_peer_t *to = &window->partners[round].to;
		weft_peer_t *from = &window->partners[round].from;

		err = find_partner(window, 1 << round, to);
		if (!err)
			err = weft_osc_notify(window, *to, WEFT_OSC_ARRIVED,
					      round);
		if (!err)
			err = find_partner(window, -(1 << round), from);
		if (!err)
			err = weft_osc_await(window, from, WEFT_OSC_ARRIVED,
					     round);
	}
	window->barrier_error = err;
	return err;
}
