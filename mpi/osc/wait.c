// SPDX-License-Identifier: BSD-3-Clause
/* Waiting for operations, and agreeing on an outcome. */
#include "mpi/osc/osc.h"

#include "opal/runtime/opal_progress.h"

/* A poll costs more than a put to mapped memory and its flush together. */
enum {
	IDLE_CALLS_PER_POLL = 16,
	IDLE_CALLS_PER_PROGRESS = 128,
};

/* Only the program's threads dispatch completions. */
void weft_osc_batch_count(struct weft_osc_batch *batch, int change)
{
	if (opal_using_threads())
		batch->pending += change;
	else
		atomic_store_explicit(&batch->pending, batch->pending + change,
				      memory_order_relaxed);
}

static void count_outcome(struct weft_osc_batch *batch, int status,
			  weft_peer_t peer)
{
	if (!batch->status) {
		atomic_store_explicit(&batch->peer, peer, memory_order_relaxed);
		if (status)
			batch->status = status;
	}
	/* Last, since the waiter may then free @batch. */
	weft_osc_batch_count(batch, -1);
}

void weft_osc_batch_done(struct weft_mpi_op *op,
			 const struct weft_completion *completion)
{
	count_outcome((struct weft_osc_batch *)op, completion->status,
		      completion->peer);
}

void *weft_osc_batch_add(struct weft_osc_batch *batch)
{
	weft_osc_batch_count(batch, 1);
	return &batch->op;
}

void weft_osc_batch_posted(struct weft_osc_batch *batch, int result,
			   weft_peer_t peer)
{
	if (result != WEFT_PENDING)
		count_outcome(batch, result, peer);
}

bool weft_osc_batch_is_over(const void *batch)
{
	return !((const struct weft_osc_batch *)batch)->pending;
}

int weft_osc_batch_outcome(struct weft_osc_batch *batch)
{
	const int status =
		batch->status ? atomic_exchange(&batch->status, 0) : 0;

	return status ? weft_osc_error(status, batch->peer) : MPI_SUCCESS;
}

int weft_osc_batch_wait(struct weft_osc_batch *batch)
{
	weft_mpi_wait(weft_osc_batch_is_over, batch, WEFT_MPI_BY_WEFT);
	return weft_osc_batch_outcome(batch);
}

/*
 * Open MPI's progress yields on an oversubscribed node, where the rank that the
 * program waits for may need this core. Threads may lose a count, harmlessly.
 */
void weft_osc_idle_call(struct weft_osc_window *window)
{
	const unsigned int calls = atomic_load_explicit(&window->idle_calls,
							memory_order_relaxed) +
				   1;

	atomic_store_explicit(&window->idle_calls, calls, memory_order_relaxed);
	if (!(calls % IDLE_CALLS_PER_PROGRESS))
		opal_progress();
	else if (!(calls % IDLE_CALLS_PER_POLL))
		weft_mpi_progress();
}

int weft_osc_agree(ompi_communicator_t *comm, int err)
{
	int greatest = err < 0 ? MPI_ERR_INTERN : err;

	err = comm->c_coll->coll_allreduce(MPI_IN_PLACE, &greatest, 1, MPI_INT,
					   MPI_MAX, comm,
					   comm->c_coll->coll_allreduce_module);
	return err ? err : greatest;
}
