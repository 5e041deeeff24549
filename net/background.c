// SPDX-License-Identifier: BSD-3-Clause
/*
 * What the service thread does between passes of its loop: it watches the
 * caller, and drives progress in its place while the caller is away.
 */
#include <sched.h>

#include "net/worker.h"

/* A 1 ms tick costs 4-8% of shared-memory latency, and this one nothing. */
#define TICK (8 * WEFT_MS)
/* While sends are held for bursts, and to try a busy guard again. */
#define FAST_TICK WEFT_MS
#define FAST_TICKS_LINGER (64 * WEFT_MS)
/* Once a caller has done nothing but nap for a while. */
#define SLOW_TICK (32 * WEFT_MS)
#define LONG_NAP (200 * WEFT_MS)
/* The next packet of a transfer is usually nearer than a wake-up. */
#define SPIN (20 * WEFT_US)

/* Calls other than polls. */
enum {
	BUSY_CALLS = 2000
};

static uint64_t load(_Atomic uint64_t *counter)
{
	return atomic_load_explicit(counter, memory_order_relaxed);
}

void weft_background_burst(struct weft_worker *worker)
{
	atomic_store_explicit(&worker->bursting, true, memory_order_relaxed);
	worker->had_burst = true;
	if (weft_likely(atomic_load(&worker->fast_ticks)) || worker->threadless)
		return;
	atomic_store(&worker->fast_ticks, true);
	weft_service_kick(&worker->service);
}

/* Under the guard. */
static void review_fast_ticks(struct weft_worker *worker, uint64_t now)
{
	struct weft_background *background = &worker->background;

	if (now - background->bursts_reviewed_at < FAST_TICKS_LINGER)
		return;
	background->bursts_reviewed_at = now;
	if (!worker->had_burst)
		atomic_store(&worker->fast_ticks, false);
	worker->had_burst = false;
}

/* Whether something cannot wait for the caller, who is around. */
static bool must_step_in(struct weft_worker *worker, uint64_t now)
{
	struct weft_background *background = &worker->background;
	const uint64_t passes = load(&worker->passes);
	const bool polled = passes != background->passes;

	if (polled)
		background->polled_at = now;
	background->passes = passes;
	if (weft_queue_pending(&worker->queue))
		return true;
	if (atomic_load(&worker->fast_ticks) &&
	    (atomic_load(&worker->bursting) && !polled))
		return true;
	if (atomic_load(&worker->fast_ticks) &&
	    now - background->bursts_reviewed_at >= FAST_TICKS_LINGER)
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
static struct weft_service_plan stand_in(struct weft_worker *worker)
{
	uint64_t nap;

	if (!run_until_quiet(worker))
		return (struct weft_service_plan){ .timeout = FAST_TICK };
	nap = weft_wait_arm(worker);
	worker->dormant = true;
	atomic_store(&worker->fast_ticks, false);
	weft_worker_leave(worker);
	return (struct weft_service_plan){
		.timeout = weft_min(nap, weft_until(load(&worker->deadline),
						    weft_system_now())),
		.watch_data = true,
	};
}

static uint64_t next_tick(struct weft_worker *worker, uint64_t now)
{
	if (atomic_load(&worker->fast_ticks))
		return FAST_TICK;
	return now - worker->background.awake_at > 2 * SLOW_TICK ? SLOW_TICK
								 : TICK;
}

/* Asking the kernel takes so long that a short-lived worker would notice. */
static void review_favour(struct weft_worker *worker, uint64_t calls)
{
	struct weft_background *background = &worker->background;

	if (background->asked_favour ||
	    calls < load(&worker->passes) + BUSY_CALLS)
		return;
	background->asked_favour = true;
	weft_guard_allow_bias(&worker->guard);
}

static struct weft_service_plan between_passes(struct weft_service *service)
{
	struct weft_worker *worker =
		weft_container(service, struct weft_worker, service);
	struct weft_background *background = &worker->background;
	const uint64_t now = weft_system_now();
	const uint64_t calls = load(&worker->calls);
	bool napping, away;

	if (calls != background->calls)
		background->called_at = now;
	background->calls = calls;
	/* Standing in for a caller that only naps would double the wake-ups. */
	napping = atomic_load(&worker->sleepers) &&
		  now - background->called_at < LONG_NAP;
	if (napping)
		background->polled_at = now;
	else
		background->awake_at = now;
	away = !napping && now - background->called_at >= TICK;
	weft_worker_tick(worker, now);
	review_favour(worker, calls);

	if (must_step_in(worker, now) || away) {
		if (!weft_guard_try(&worker->guard))
			return (struct weft_service_plan){ .timeout =
								   FAST_TICK };
		if (away && load(&worker->calls) == calls)
			return stand_in(worker);
		weft_progress(worker, true);
		background->passes = load(&worker->passes);
		background->polled_at = now;
		review_fast_ticks(worker, now);
		weft_worker_leave(worker);
	}
	return (struct weft_service_plan){ .timeout = next_tick(worker, now) };
}

int weft_background_start(struct weft_worker *worker)
{
	struct weft_service *service = &worker->service;

	service->between_passes = between_passes;
	service->queue = &worker->queue;
	service->on_control = &worker->on_control;
	service->watcher = &worker->ctx.watcher;
	return weft_service_start(service, &worker->ctx.undo);
}
