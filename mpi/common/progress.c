// SPDX-License-Identifier: BSD-3-Clause
/* Dispatching completions, and sleeping in a wait. */
#include "mpi/common/common.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "opal/runtime/opal_progress.h"

enum {
	BATCH = 32,
	/* A peer that shares our core cannot answer while we spin. */
	YIELD_AFTER_NS = 20000,
	/* Long beside a wake-up, so that sleeping costs little. */
	SLEEP_AFTER_NS = 2000000,
	/* How long other components' callbacks may have to wait. */
	SLEEP_MS = 10,
	FOREIGN_SLEEP_MS = 1,
};

struct batch {
	const struct weft_completion *next, *end;
	struct weft_completion completions[BATCH];
};

/* A request's callback may wait, perhaps for the next one of its own batch. */
static _Thread_local struct batch *unfinished
	__attribute__((tls_model("initial-exec")));

/* One sleeper waits in weft, and the others wait for it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t news = PTHREAD_COND_INITIALIZER;
static atomic_uint sleepers;
static bool has_leader;

static void wake_sleepers(void)
{
	/* A sleeper counts itself in, then looks at its request. */
	atomic_thread_fence(memory_order_seq_cst);
	if (!atomic_load_explicit(&sleepers, memory_order_relaxed))
		return;
	pthread_mutex_lock(&lock);
	pthread_cond_broadcast(&news);
	if (has_leader)
		weft_wake(weft_mpi_worker);
	pthread_mutex_unlock(&lock);
}

/* Return: how many were left of @batch. */
static int dispatch(struct batch *batch)
{
	struct batch *const outer = unfinished;
	const struct weft_completion *const end = batch->end;
	const int count = (int)(end - batch->next);

	unfinished = batch;
	do {
		const struct weft_completion *completion = batch->next++;
		struct weft_mpi_op *op = completion->context;

		if (OPAL_LIKELY(op))
			op->done(op, completion);
	} while (batch->next < end);
	unfinished = outer;
	if (opal_using_threads())
		wake_sleepers();
	return count;
}

/* @count is what weft answered as it filled @batch. */
static int dispatch_new(struct batch *batch, int count)
{
	if (count <= 0)
		return 0;
	batch->next = batch->completions;
	batch->end = batch->completions + count;
	return dispatch(batch);
}

WEFT_MPI_HOT int weft_mpi_progress(void)
{
	struct batch batch;

	if (OPAL_UNLIKELY(unfinished) && unfinished->next < unfinished->end)
		return dispatch(unfinished);
	return dispatch_new(
		&batch, weft_poll(weft_mpi_worker, batch.completions, BATCH));
}

static void follow(int timeout_ms)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_nsec += timeout_ms * 1000000L;
	until.tv_sec += until.tv_nsec / 1000000000L;
	until.tv_nsec %= 1000000000L;
	pthread_cond_clockwait(&news, &lock, CLOCK_MONOTONIC, &until);
}

static int lead(struct batch *batch, int timeout_ms)
{
	int count;

	has_leader = true;
	pthread_mutex_unlock(&lock);
	count = weft_wait(weft_mpi_worker, batch->completions, BATCH,
			  timeout_ms);
	pthread_mutex_lock(&lock);
	has_leader = false;
	pthread_cond_signal(&news);
	return count;
}

/* Return: whether it dispatched anything. */
static bool sleep_once(const struct weft_mpi_wait *wait)
{
	const int timeout_ms = wait->foreign ? FOREIGN_SLEEP_MS : SLEEP_MS;
	struct batch batch;
	int count = 0;

	pthread_mutex_lock(&lock);
	atomic_fetch_add(&sleepers, 1);
	if (!wait->is_over(wait->arg)) {
		if (has_leader)
			follow(timeout_ms);
		else
			count = lead(&batch, timeout_ms);
	}
	atomic_fetch_sub(&sleepers, 1);
	pthread_mutex_unlock(&lock);
	return dispatch_new(&batch, count);
}

/* Serving a window completes nothing here, yet more is likely to follow. */
static bool has_served(struct weft_mpi_wait *wait)
{
	const uint64_t before = wait->served;

	if (weft_mpi_regions)
		wait->served = weft_mpi_accesses_served();
	return wait->served != before;
}

void weft_mpi_idle(struct weft_mpi_wait *wait)
{
	struct timespec clock;
	uint64_t now;

	opal_progress();
	if (wait->is_over(wait->arg))
		return;
	clock_gettime(CLOCK_MONOTONIC, &clock);
	now = (uint64_t)clock.tv_sec * 1000000000u + (uint64_t)clock.tv_nsec;
	if (has_served(wait) || !wait->idle_since)
		wait->idle_since = now;
	wait->sleeping = now - wait->idle_since > SLEEP_AFTER_NS &&
			 !weft_mpi_windows_need_spinning();
	if (wait->sleeping && sleep_once(wait)) {
		wait->idle_since = 0;
		wait->sleeping = false;
	} else if (!wait->sleeping && now - wait->idle_since > YIELD_AFTER_NS) {
		sched_yield();
	}
}
