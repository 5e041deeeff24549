// SPDX-License-Identifier: BSD-3-Clause
/*
 * What the service thread does between passes of its loop: it watches the
 * caller, and drives progress in its place while the caller is away.
 */
#include <sched.h>

#include "net/worker/enter.h"

/*
 * How often the thread looks whether the caller is still making calls. Each
 * look preempts a bound rank: one every 1 ms adds 4-8% to the latency on shm,
 * and one every 8 ms nothing that can be measured.
 */
#define TICK (8 * WEFT_MS)
/* While records are being coalesced, and to try a busy guard again. */
#define FAST_TICK WEFT_MS
#define FAST_TICKS_LINGER (64 * WEFT_MS)
/* Once the caller has been asleep in weft for a while. */
#define SLOW_TICK (32 * WEFT_MS)
/* A caller that has slept for longer than this counts as away. */
#define LONG_SLEEP (200 * WEFT_MS)
/* The next packet of a transfer usually comes sooner than a wake-up would. */
#define SPIN (20 * WEFT_US)

/* After so many calls other than polls, a biased guard will pay. */
enum {
	BUSY_CALLS = 2000
};

static uint64_t load(_Atomic uint64_t *counter)
{
	return atomic_load_explicit(counter, memory_order_relaxed);
}

void weft_background_watch_coalescing(struct weft_worker *worker)
{
	worker->background.had_coalescing = true;
	if (weft_likely(atomic_load(&worker->background.fast_ticks)) ||
	    worker->threadless)
		return;
	atomic_store(&worker->background.fast_ticks, true);
	weft_service_kick(&worker->background.service);
}

/* Under the guard. */
static void review_fast_ticks(struct weft_worker *worker, uint64_t now)
{
	struct weft_background *background = &worker->background;

	if (now - background->fast_ticks_reviewed_at < FAST_TICKS_LINGER)
		return;
	background->fast_ticks_reviewed_at = now;
	if (!worker->background.had_coalescing)
		atomic_store(&worker->background.fast_ticks, false);
	worker->background.had_coalescing = false;
}

/* Whether something needs a pass now, although the caller is making calls. */
static bool needs_a_pass(struct weft_worker *worker, uint64_t now)
{
	struct weft_background *background = &worker->background;
	const uint64_t passes = load(&worker->transport.passes);
	const bool polled = passes != background->passes;

	if (polled)
		background->polled_at = now;
	background->passes = passes;
	if (weft_queue_pending(&worker->queue))
		return true;
	if (atomic_load(&worker->background.fast_ticks) &&
	    (atomic_load(&worker->transport.coalescing) && !polled))
		return true;
	if (atomic_load(&worker->background.fast_ticks) &&
	    now - background->fast_ticks_reviewed_at >= FAST_TICKS_LINGER)
		return true;
	/* A caller that only ever sends still needs its completions read. */
	return now - background->polled_at >= TICK;
}

/* Holds the guard on entry. Return: whether it still does, with all quiet. */
static bool run_until_quiet(struct weft_worker *worker)
{
	uint64_t busy_at = 0;

	for (;;) {
		const bool moved = weft_progress(worker, true);
		const uint64_t now = weft_system_now();

		if (moved)
			busy_at = now;
		else if (now - busy_at > SPIN)
			return true;
		weft_worker_leave(worker);
		weft_worker_tick(worker, now);
		if (weft_guard_wanted(&worker->guard) ||
		    load(&worker->calls) != worker->background.calls ||
		    !weft_guard_try(&worker->guard))
			return false;
	}
}

/* Holds the guard on entry, and gives it up. */
static struct weft_service_plan take_over(struct weft_worker *worker)
{
	uint64_t nap;

	if (!run_until_quiet(worker))
		return (struct weft_service_plan){ .timeout = FAST_TICK };
	nap = weft_wait_arm(worker);
	worker->background.dormant = true;
	atomic_store(&worker->background.fast_ticks, false);
	weft_worker_leave(worker);
	return (struct weft_service_plan){
		.timeout = weft_min(
			nap, weft_until(load(&worker->transport.deadline),
					weft_system_now())),
		.watch_data = true,
	};
}

static uint64_t next_tick(struct weft_worker *worker, uint64_t now)
{
	if (atomic_load(&worker->background.fast_ticks))
		return FAST_TICK;
	return now - worker->background.awake_at > 2 * SLOW_TICK ? SLOW_TICK
								 : TICK;
}

/*
 * The bias needs membarrier(), and registering for that can take milliseconds.
 * A short-lived worker would notice, so wait until this one has proved busy.
 */
static void allow_bias_if_busy(struct weft_worker *worker, uint64_t calls)
{
	struct weft_background *background = &worker->background;

	if (background->bias_allowed ||
	    calls < load(&worker->transport.passes) + BUSY_CALLS)
		return;
	background->bias_allowed = true;
	weft_guard_allow_bias(&worker->guard);
}

static struct weft_service_plan between_passes(struct weft_service *service)
{
	struct weft_worker *worker =
		weft_container(service, struct weft_worker, background.service);
	struct weft_background *background = &worker->background;
	const uint64_t now = weft_system_now();
	const uint64_t calls = load(&worker->calls);
	bool asleep, away;

	if (calls != background->calls)
		background->called_at = now;
	background->calls = calls;
	/*
	 * A caller that sleeps in weft_wait() wakes for each event by itself.
	 * Taking over would make every event wake both threads.
	 */
	asleep = atomic_load(&worker->waiting.sleepers) &&
		 now - background->called_at < LONG_SLEEP;
	if (asleep)
		background->polled_at = now;
	else
		background->awake_at = now;
	away = !asleep && now - background->called_at >= TICK;
	weft_worker_tick(worker, now);
	allow_bias_if_busy(worker, calls);

	if (needs_a_pass(worker, now) || away) {
		if (!weft_guard_try(&worker->guard))
			return (struct weft_service_plan){ .timeout =
								   FAST_TICK };
		if (away && load(&worker->calls) == calls)
			return take_over(worker);
		weft_progress(worker, true);
		background->passes = load(&worker->transport.passes);
		background->polled_at = now;
		review_fast_ticks(worker, now);
		weft_worker_leave(worker);
	}
	return (struct weft_service_plan){ .timeout = next_tick(worker, now) };
}

static void dispatch_control(struct weft_task *task)
{
	struct weft_worker *worker =
		weft_container(task, struct weft_worker, background.on_control);

	weft_watcher_dispatch(&worker->transport.ctx.watcher);
}

int weft_background_start(struct weft_worker *worker)
{
	struct weft_service *service = &worker->background.service;

	worker->background.on_control.run = dispatch_control;
	service->between_passes = between_passes;
	service->queue = &worker->queue;
	service->on_control = &worker->background.on_control;
	service->watcher = &worker->transport.ctx.watcher;
	return weft_service_start(service, &worker->transport.ctx.undo);
}
