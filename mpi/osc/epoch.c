// SPDX-License-Identifier: BSD-3-Clause
/*
 * Access epochs. MPI_Win_lock_all and MPI_Win_start wait for nobody: the first
 * operation on each target takes its lock, or waits for its post.
 */
#include "mpi/osc/osc.h"

static const char *const begun_by[] = {
	[WEFT_OSC_FENCE] = "MPI_Win_fence",
	[WEFT_OSC_START] = "MPI_Win_start",
	[WEFT_OSC_LOCK] = "MPI_Win_lock",
	[WEFT_OSC_LOCK_ALL] = "MPI_Win_lock_all",
};

static void set_epoch(struct weft_osc_window *window, enum weft_osc_epoch epoch)
{
	atomic_store_explicit(&window->epoch, epoch, memory_order_release);
}

/* A fence begins an epoch only if an operation follows it. */
int weft_osc_begin_epoch(struct weft_osc_window *window,
			 enum weft_osc_epoch epoch)
{
	enum weft_osc_epoch open;
	bool allowed;

	OPAL_THREAD_LOCK(&window->mutex);
	open = window->epoch;
	if (open == WEFT_OSC_FENCE)
		allowed = epoch == open || !window->fence_used;
	else
		allowed = !open || (open == WEFT_OSC_LOCK && epoch == open);
	if (allowed) {
		set_epoch(window, epoch);
		window->locks += epoch == WEFT_OSC_LOCK;
	}
	OPAL_THREAD_UNLOCK(&window->mutex);
	if (OPAL_LIKELY(allowed))
		return MPI_SUCCESS;
	return weft_osc_refuse(
		window, MPI_ERR_RMA_SYNC,
		"%s was called within an epoch that %s began; end that first",
		begun_by[epoch], begun_by[open]);
}

void weft_osc_end_epoch(struct weft_osc_window *window)
{
	OPAL_THREAD_LOCK(&window->mutex);
	if (window->epoch != WEFT_OSC_LOCK || !--window->locks)
		set_epoch(window,
			  window->fenced ? WEFT_OSC_FENCE : WEFT_OSC_NO_EPOCH);
	OPAL_THREAD_UNLOCK(&window->mutex);
}

bool weft_osc_move(struct weft_osc_target *target, enum weft_osc_state from,
		   enum weft_osc_state to)
{
	if (opal_using_threads())
		return atomic_compare_exchange_strong(&target->state, &from,
						      to);
	if (target->state != from)
		return false;
	atomic_store_explicit(&target->state, to, memory_order_relaxed);
	return true;
}

static int lock_as_one_of_all(struct weft_osc_window *window,
			      struct weft_osc_target *target)
{
	const int err = window->unchecked ? MPI_SUCCESS
					  : weft_osc_acquire(window, target,
							     MPI_LOCK_SHARED);

	if (err)
		return err;
	OPAL_THREAD_LOCK(&window->mutex);
	SLIST_INSERT_HEAD(&window->locked, target, locked_link);
	OPAL_THREAD_UNLOCK(&window->mutex);
	return MPI_SUCCESS;
}

static int receive_post(const struct weft_osc_window *window,
			const struct weft_osc_target *target)
{
	struct weft_osc_batch batch = WEFT_OSC_BATCH;

	weft_osc_expect(window, target->peer, WEFT_OSC_POSTED, 0, &batch);
	return weft_osc_batch_wait(&batch);
}

static bool is_settled(const void *target)
{
	return ((const struct weft_osc_target *)target)->state !=
	       WEFT_OSC_OPENING;
}

static int refuse_access(const struct weft_osc_window *window, int rank)
{
	return weft_osc_refuse(
		window, MPI_ERR_RMA_SYNC,
		"an RMA operation names rank %d outside an epoch for it; call "
		"MPI_Win_fence, MPI_Win_start or MPI_Win_lock first",
		rank);
}

WEFT_MPI_NOINLINE int weft_osc_open_target(struct weft_osc_window *window,
					   int rank,
					   struct weft_osc_target **out)
{
	const enum weft_osc_epoch epoch = window->epoch;
	const enum weft_osc_state before =
		epoch == WEFT_OSC_START ? WEFT_OSC_STARTED : WEFT_OSC_CLOSED;
	struct weft_osc_target *target;
	int err = epoch ? weft_osc_target(window, rank, out)
			: refuse_access(window, rank);

	if (err)
		return err;
	target = *out;
	if (epoch == WEFT_OSC_FENCE) {
		window->fence_used = true;
		return MPI_SUCCESS;
	}
	while (epoch == WEFT_OSC_LOCK ||
	       !weft_osc_move(target, before, WEFT_OSC_OPENING)) {
		weft_mpi_wait(is_settled, target, WEFT_MPI_BY_WEFT);
		if (target->state == WEFT_OSC_OPEN)
			return MPI_SUCCESS;
		if (epoch != WEFT_OSC_LOCK_ALL &&
		    target->state == WEFT_OSC_CLOSED)
			return refuse_access(window, rank);
	}
	err = epoch == WEFT_OSC_START ? receive_post(window, target)
				      : lock_as_one_of_all(window, target);
	weft_osc_move(target, WEFT_OSC_OPENING, err ? before : WEFT_OSC_OPEN);
	return err;
}
