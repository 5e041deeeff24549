// SPDX-License-Identifier: BSD-3-Clause
/*
 * The empty messages by which a window's ranks synchronise. They have the id of
 * its communicator and tags that are not negative, so they match neither the
 * program's receives nor those of collectives.
 */
#include "mpi/osc/osc.h"

/* How long a wait for a lock lasts before it looks for dead ranks. */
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

	if (result == WEFT_DONE)
		weft_osc_batch_done(&batch->op, &found);
	else
		weft_osc_batch_posted(batch, result, from);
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

/*
 * The lock word does not say which ranks share the lock or queue for it. So
 * post a receive for each rank of the window, which only its death completes.
 */
static int watch_all_ranks(const struct weft_osc_window *window,
			   struct awaited *awaited)
{
	weft_op_t *watches = calloc((size_t)window->size, sizeof(*watches));
	int err = watches ? MPI_SUCCESS : MPI_ERR_NO_MEM;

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

int weft_osc_await(const struct weft_osc_window *window, weft_peer_t *from,
		   enum weft_osc_notice notice, int about)
{
	struct awaited awaited = { WEFT_OSC_BATCH, WEFT_OSC_BATCH,
				   weft_mpi_now() + PATIENCE_NS };
	const weft_op_t receive =
		weft_osc_expect(window, *from, notice, about, &awaited.notice);
	int err = MPI_SUCCESS;

	weft_mpi_wait(has_come_or_is_late, &awaited, WEFT_MPI_BY_WEFT);
	/* Otherwise a death ends the job. */
	if (awaited.notice.pending && weft_mpi_survives_deaths())
		err = watch_all_ranks(window, &awaited);
	if (err)
		weft_cancel(weft_mpi_worker, receive);
	weft_mpi_wait(weft_osc_batch_is_over, &awaited.notice,
		      WEFT_MPI_BY_WEFT);
	*from = awaited.notice.peer;
	return awaited.notice.status == -ECANCELED
		       ? err
		       : weft_osc_batch_outcome(&awaited.notice);
}
