// SPDX-License-Identifier: BSD-3-Clause
/*
 * Completing a window's operations. They are numbered as they are posted, and a
 * target stays on the dirty list until a flush that began after its latest one
 * has ended. So threads may post and flush at the same time.
 */
#include "mpi/osc/osc.h"

/*
 * Weft queues what it cannot send yet. These bound that queue for a program
 * that never flushes, at the cost of one round trip for many operations.
 */
enum {
	OPERATIONS_PER_POLL = 256,
	OPERATIONS_PER_FLUSH = 16384,
};

struct flush {
	struct weft_osc_batch batch;
	struct weft_osc_window *window;
	struct weft_osc_target *target; /* NULL for all */
	uint64_t up_to;			/* the last operation that it covers */
	int err;
};

static void post_flush(const struct weft_osc_target *target, uint64_t flags,
		       struct weft_osc_batch *batch)
{
	const struct weft_flush_args args = {
		.size = sizeof(args),
		.peer = target->owner,
		.flags = flags | WEFT_BLOCKING,
		.context = weft_osc_batch_add(batch),
	};

	weft_osc_batch_posted(batch, weft_flush(weft_mpi_worker, &args),
			      args.peer);
}

static void post_flushes(struct weft_osc_window *window, uint64_t flags,
			 struct weft_osc_batch *batch)
{
	const struct weft_osc_target *target;

	OPAL_THREAD_LOCK(&window->mutex);
	LIST_FOREACH(target, &window->dirty, dirty_link) {
		/* Or each local flush would cost all targets of the epoch. */
		if (flags & WEFT_FLUSH_LOCAL &&
		    target->latest <= window->released)
			break;
		post_flush(target, flags, batch);
	}
	OPAL_THREAD_UNLOCK(&window->mutex);
}

/* It leaves failures for the program's own flush to report. */
WEFT_MPI_NOINLINE static void catch_up(struct weft_osc_window *window,
				       uint64_t number)
{
	struct weft_osc_batch batch = WEFT_OSC_BATCH;

	weft_mpi_progress();
	if (number % OPERATIONS_PER_FLUSH)
		return;
	post_flushes(window, 0, &batch);
	weft_mpi_wait(weft_osc_batch_is_over, &batch, WEFT_MPI_BY_WEFT);
	if (batch.status) {
		window->unreported.peer = batch.peer;
		window->unreported.status = batch.status;
	}
}

void weft_osc_posted(struct weft_osc_window *window,
		     struct weft_osc_target *target)
{
	uint64_t number;

	OPAL_THREAD_LOCK(&window->mutex);
	number = window->operations + 1;
	atomic_store_explicit(&window->operations, number,
			      memory_order_relaxed);
	if (target != LIST_FIRST(&window->dirty)) {
		if (target->latest)
			LIST_REMOVE(target, dirty_link);
		LIST_INSERT_HEAD(&window->dirty, target, dirty_link);
	}
	atomic_store_explicit(&target->latest, number, memory_order_relaxed);
	OPAL_THREAD_UNLOCK(&window->mutex);
	if (OPAL_UNLIKELY(!(number % OPERATIONS_PER_POLL)))
		catch_up(window, number);
}

/*
 * Take @target off the dirty list, unless it has later operations.
 *
 * Return: false if completions that @flush covers have yet to be dispatched.
 */
static bool clean(struct flush *flush, struct weft_osc_target *target)
{
	const uint64_t latest = target->latest;

	if (latest && latest <= flush->up_to) {
		if (target->reporting.pending)
			return false;
		LIST_REMOVE(target, dirty_link);
		atomic_store_explicit(&target->latest, 0, memory_order_relaxed);
	}
	if (OPAL_UNLIKELY(target->reporting.status)) {
		const int err = weft_osc_batch_outcome(&target->reporting);

		flush->err = flush->err ? flush->err : err;
	}
	return true;
}

static bool is_clean(const void *arg)
{
	struct flush *flush = (struct flush *)arg;
	struct weft_osc_window *window = flush->window;
	struct weft_osc_target *next;
	bool all = true;

	OPAL_THREAD_LOCK(&window->mutex);
	if (flush->target) {
		all = clean(flush, flush->target);
	} else {
		for (struct weft_osc_target *at = LIST_FIRST(&window->dirty);
		     at; at = next) {
			next = LIST_NEXT(at, dirty_link);
			all &= clean(flush, at);
		}
	}
	OPAL_THREAD_UNLOCK(&window->mutex);
	return all;
}

static void note_released(struct weft_osc_window *window, uint64_t up_to)
{
	OPAL_THREAD_LOCK(&window->mutex);
	if (window->released < up_to)
		window->released = up_to;
	OPAL_THREAD_UNLOCK(&window->mutex);
}

WEFT_MPI_HOT WEFT_MPI_NOINLINE static int
flush_dirty(struct weft_osc_window *window, struct weft_osc_target *target,
	    uint64_t flags)
{
	struct flush flush = { WEFT_OSC_BATCH, window, target,
			       window->operations, MPI_SUCCESS };

	if (target)
		post_flush(target, flags, &flush.batch);
	else
		post_flushes(window, flags, &flush.batch);
	if (!flush.batch.pending)
		weft_osc_idle_call(window);
	flush.err = weft_osc_batch_wait(&flush.batch);
	if (!(flags & WEFT_FLUSH_LOCAL))
		weft_mpi_wait(is_clean, &flush, WEFT_MPI_BY_WEFT);
	else if (!target && !flush.err)
		note_released(window, flush.up_to);
	return flush.err ? flush.err
			 : weft_osc_batch_outcome(&window->unreported);
}

/* Puts to mapped memory are plain stores, which later loads could pass. */
static void order_stores(uint64_t flags)
{
	if (!(flags & WEFT_FLUSH_LOCAL))
		atomic_thread_fence(memory_order_seq_cst);
}

int weft_osc_flush_target(struct weft_osc_window *window,
			  struct weft_osc_target *target, uint64_t flags)
{
	order_stores(flags);
	if (target && target->latest)
		return flush_dirty(window, target, flags);
	weft_osc_idle_call(window);
	return MPI_SUCCESS;
}

int weft_osc_flush_window(struct weft_osc_window *window, uint64_t flags)
{
	bool dirty;

	OPAL_THREAD_LOCK(&window->mutex);
	dirty = !LIST_EMPTY(&window->dirty);
	OPAL_THREAD_UNLOCK(&window->mutex);
	order_stores(flags);
	if (dirty)
		return flush_dirty(window, NULL, flags);
	weft_osc_idle_call(window);
	return MPI_SUCCESS;
}
