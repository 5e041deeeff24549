// SPDX-License-Identifier: BSD-3-Clause
/* Passive-target synchronisation: MPI's calls that lock, flush and unlock. */
#include "mpi/osc/osc.h"

static int refuse_unlocked(const struct weft_osc_window *window, int rank)
{
	if (rank < 0 || rank >= window->size)
		return weft_osc_refuse(window, MPI_ERR_RANK,
				       "a window of %d ranks has no rank %d",
				       window->size, rank);
	return weft_osc_refuse(window, MPI_ERR_RMA_SYNC,
			       "cannot flush or unlock rank %d, which "
			       "MPI_Win_lock has not locked",
			       rank);
}

/* Return: the target, if MPI_Win_lock has locked it. */
static struct weft_osc_target *
locked_target(const struct weft_osc_window *window, int rank)
{
	struct weft_osc_target *target;

	if (window->epoch != WEFT_OSC_LOCK || rank < 0 || rank >= window->size)
		return NULL;
	target = weft_osc_known_target(window, rank);
	return target && target->state == WEFT_OSC_OPEN ? target : NULL;
}

static int lock_target(struct weft_osc_window *window, int lock_type, int rank,
		       int asserts)
{
	struct weft_osc_target *target;
	int err = weft_osc_target(window, rank, &target);

	if (err)
		return err;
	if (!weft_osc_move(target, WEFT_OSC_CLOSED, WEFT_OSC_OPENING))
		return weft_osc_refuse(window, MPI_ERR_RMA_SYNC,
				       "this process has locked rank %d "
				       "already; unlock it first",
				       rank);
	if (!(asserts & MPI_MODE_NOCHECK))
		err = weft_osc_acquire(window, target, lock_type);
	weft_osc_move(target, WEFT_OSC_OPENING,
		      err ? WEFT_OSC_CLOSED : WEFT_OSC_OPEN);
	return err;
}

WEFT_MPI_HOT int weft_osc_lock(int lock_type, int rank, int asserts,
			       ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	int err;

	if (rank == MPI_PROC_NULL)
		return MPI_SUCCESS;
	err = weft_osc_begin_epoch(window, WEFT_OSC_LOCK);
	if (err)
		return err;
	err = lock_target(window, lock_type, rank, asserts);
	if (err)
		weft_osc_end_epoch(window);
	return err;
}

/* The epoch ends even after a failure, so that the program can go on. */
WEFT_MPI_HOT int weft_osc_unlock(int rank, ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	struct weft_osc_target *target = locked_target(window, rank);
	int err, late;

	if (!target)
		return rank == MPI_PROC_NULL ? MPI_SUCCESS
					     : refuse_unlocked(window, rank);
	err = weft_osc_flush_target(window, target, 0);
	late = weft_osc_release(window, target);
	weft_osc_move(target, WEFT_OSC_OPEN, WEFT_OSC_CLOSED);
	weft_osc_end_epoch(window);
	return err ? err : late;
}

/* Memory that the program may load from and store to is locked at once. */
int weft_osc_lock_all(int asserts, ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	const int first = window->shared ? 0 : window->rank;
	const int last = window->shared ? window->size - 1 : window->rank;
	struct weft_osc_target *target;
	int err = weft_osc_begin_epoch(window, WEFT_OSC_LOCK_ALL);

	if (err)
		return err;
	window->unchecked = asserts & MPI_MODE_NOCHECK;
	for (int rank = first; !err && !window->unchecked && rank <= last;
	     rank++)
		err = weft_osc_open_target(window, rank, &target);
	if (err)
		weft_osc_unlock_all(win);
	return err;
}

int weft_osc_unlock_all(ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	struct weft_osc_batch batch = WEFT_OSC_BATCH;
	struct weft_osc_target *target;
	int err, late;

	if (window->epoch != WEFT_OSC_LOCK_ALL)
		return weft_osc_refuse(window, MPI_ERR_RMA_SYNC,
				       "MPI_Win_unlock_all needs an "
				       "MPI_Win_lock_all before it");
	err = weft_osc_flush_window(window, 0);
	SLIST_FOREACH(target, &window->locked, locked_link)
		weft_osc_release_begin(window, target, &batch);
	late = weft_osc_batch_wait(&batch);
	SLIST_FOREACH(target, &window->locked, locked_link) {
		err = err ? err : late;
		late = weft_osc_release_end(window, target);
		weft_osc_move(target, WEFT_OSC_OPEN, WEFT_OSC_CLOSED);
	}
	SLIST_INIT(&window->locked);
	weft_osc_end_epoch(window);
	return err ? err : late;
}

int weft_osc_sync(ompi_win_t *win)
{
	weft_osc_idle_call(WEFT_OSC_WINDOW(win));
	atomic_thread_fence(memory_order_seq_cst);
	return MPI_SUCCESS;
}

static inline int flush_rank(struct weft_osc_window *window, int rank,
			     uint64_t flags)
{
	struct weft_osc_target *target;

	if (window->epoch == WEFT_OSC_LOCK_ALL && rank >= 0 &&
	    rank < window->size) {
		target = weft_osc_known_target(window, rank);
	} else {
		target = locked_target(window, rank);
		if (!target)
			return rank == MPI_PROC_NULL
				       ? MPI_SUCCESS
				       : refuse_unlocked(window, rank);
	}
	return weft_osc_flush_target(window, target, flags);
}

static int flush_ranks(struct weft_osc_window *window, uint64_t flags)
{
	const enum weft_osc_epoch epoch = window->epoch;

	if (epoch == WEFT_OSC_LOCK || epoch == WEFT_OSC_LOCK_ALL)
		return weft_osc_flush_window(window, flags);
	return weft_osc_refuse(
		window, MPI_ERR_RMA_SYNC,
		"a flush needs an MPI_Win_lock or MPI_Win_lock_all before it");
}

WEFT_MPI_HOT int weft_osc_flush(int rank, ompi_win_t *win)
{
	return flush_rank(WEFT_OSC_WINDOW(win), rank, 0);
}

WEFT_MPI_HOT int weft_osc_flush_local(int rank, ompi_win_t *win)
{
	return flush_rank(WEFT_OSC_WINDOW(win), rank, WEFT_FLUSH_LOCAL);
}

int weft_osc_flush_all(ompi_win_t *win)
{
	return flush_ranks(WEFT_OSC_WINDOW(win), 0);
}

int weft_osc_flush_local_all(ompi_win_t *win)
{
	return flush_ranks(WEFT_OSC_WINDOW(win), WEFT_FLUSH_LOCAL);
}
