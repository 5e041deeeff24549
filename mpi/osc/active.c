// SPDX-License-Identifier: BSD-3-Clause
/* Active-target synchronisation: fence, and post, start, complete and wait. */
#include "mpi/osc/osc.h"

#include "opal/runtime/opal_progress.h"

int weft_osc_fence(int asserts, ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	int err, late;

	if (window->exposed)
		return weft_osc_refuse(window, MPI_ERR_RMA_SYNC,
				       "MPI_Win_fence was called after "
				       "MPI_Win_post; call MPI_Win_wait first");
	err = weft_osc_begin_epoch(window, WEFT_OSC_FENCE);
	if (err)
		return err;
	/* After a failure the other ranks still wait for this one. */
	err = weft_osc_flush_window(window, 0);
	late = weft_osc_barrier(window);
	window->fenced = !(asserts & MPI_MODE_NOSUCCEED);
	atomic_store_explicit(&window->fence_used, false, memory_order_relaxed);
	weft_osc_end_epoch(window);
	return err ? err : late;
}

void weft_osc_group_free(struct weft_osc_group *group)
{
	if (group->group)
		OBJ_RELEASE(group->group);
	free(group->members);
	*group = (struct weft_osc_group){ 0 };
}

static int add_member(struct weft_osc_window *window, ompi_group_t *group,
		      int index, struct weft_osc_member *member)
{
	int rank;

	ompi_group_translate_ranks(group, 1, &index, window->win->w_group,
				   &rank);
	if (rank != MPI_UNDEFINED)
		return weft_osc_target(window, rank, &member->target);
	return weft_osc_refuse(window, MPI_ERR_GROUP,
			       "rank %d of the group of a post or start is not "
			       "in the window's group",
			       index);
}

static int translate(struct weft_osc_window *window, ompi_group_t *group,
		     struct weft_osc_group *out)
{
	const int count = ompi_group_size(group);
	int err;

	if (out->group == group)
		return MPI_SUCCESS;
	weft_osc_group_free(out);
	out->members = calloc((size_t)count + 1, sizeof(*out->members));
	err = out->members ? MPI_SUCCESS : MPI_ERR_NO_MEM;
	for (int i = 0; !err && i < count; i++)
		err = add_member(window, group, i, &out->members[i]);
	if (err)
		return err;
	OBJ_RETAIN(group);
	out->group = group;
	out->count = count;
	return MPI_SUCCESS;
}

int weft_osc_start(ompi_group_t *group, int asserts, ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	int err = weft_osc_begin_epoch(window, WEFT_OSC_START);

	if (err)
		return err;
	err = translate(window, group, &window->started);
	if (err) {
		weft_osc_end_epoch(window);
		return err;
	}
	for (int i = 0; i < window->started.count; i++)
		weft_osc_move(window->started.members[i].target,
			      WEFT_OSC_CLOSED,
			      asserts & MPI_MODE_NOCHECK ? WEFT_OSC_OPEN
							 : WEFT_OSC_STARTED);
	return MPI_SUCCESS;
}

/*
 * A target that was not accessed has a post to be received, which a later epoch
 * would otherwise take for its own.
 */
int weft_osc_complete(ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	struct weft_osc_batch posts = WEFT_OSC_BATCH;
	int err, late;

	if (window->epoch != WEFT_OSC_START)
		return weft_osc_refuse(
			window, MPI_ERR_RMA_SYNC,
			"MPI_Win_complete needs an MPI_Win_start before it");
	err = weft_osc_flush_window(window, 0);
	for (int i = 0; i < window->started.count; i++) {
		struct weft_osc_target *target =
			window->started.members[i].target;

		if (target->state == WEFT_OSC_STARTED)
			weft_osc_expect(window, target->peer, WEFT_OSC_POSTED,
					0, &posts);
		weft_osc_move(target, target->state, WEFT_OSC_CLOSED);
		late = weft_osc_notify(window, target->peer, WEFT_OSC_COMPLETED,
				       0);
		err = err ? err : late;
	}
	late = weft_osc_batch_wait(&posts);
	weft_osc_end_epoch(window);
	return err ? err : late;
}

int weft_osc_post(ompi_group_t *group, int asserts, ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	int err;

	if (window->exposed)
		return weft_osc_refuse(window, MPI_ERR_RMA_SYNC,
				       "MPI_Win_post was called twice; call "
				       "MPI_Win_wait between");
	err = translate(window, group, &window->posted);
	if (err)
		return err;
	window->exposed = true;
	for (int i = 0; i < window->posted.count; i++) {
		struct weft_osc_member *origin = &window->posted.members[i];
		const weft_peer_t peer = origin->target->peer;

		/* If the origin has failed, so does the receive. */
		if (!(asserts & MPI_MODE_NOCHECK))
			weft_osc_notify(window, peer, WEFT_OSC_POSTED, 0);
		origin->receive =
			weft_osc_expect(window, peer, WEFT_OSC_COMPLETED, 0,
					&window->completes);
	}
	return MPI_SUCCESS;
}

int weft_osc_wait(ompi_win_t *win)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);

	if (!window->exposed)
		return weft_osc_refuse(window, MPI_ERR_RMA_SYNC,
				       "MPI_Win_wait and MPI_Win_test need an "
				       "MPI_Win_post before them");
	window->exposed = false;
	return weft_osc_batch_wait(&window->completes);
}

int weft_osc_test(ompi_win_t *win, int *over)
{
	const struct weft_osc_batch *completes =
		&WEFT_OSC_WINDOW(win)->completes;

	if (completes->pending)
		opal_progress();
	*over = !completes->pending;
	return *over ? weft_osc_wait(win) : MPI_SUCCESS;
}

void weft_osc_abandon_exposure(struct weft_osc_window *window)
{
	for (int i = 0; window->exposed && i < window->posted.count; i++)
		weft_cancel(weft_mpi_worker, window->posted.members[i].receive);
	weft_mpi_wait(weft_osc_batch_is_over, &window->completes,
		      WEFT_MPI_BY_WEFT);
}
