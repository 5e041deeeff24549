// SPDX-License-Identifier: BSD-3-Clause
/* Sleeping until there is work, in weft_wait() or in the caller's own loop. */
#include <poll.h>
#include <sched.h>

#include "net/worker.h"

/* About what a sleep and a wake-up would cost. */
#define SPIN (50 * WEFT_US)
#define DEVICE_NAP (20 * WEFT_US)

/* Empty polls in a row, after which one more spin is unlikely to pay. */
enum {
	LONG_IDLE = 4096
};

uint64_t weft_wait_arm(struct weft_worker *worker)
{
	uint64_t nap = WEFT_NEVER;

	for (unsigned int i = 0; i < worker->path_count; i++)
		nap = weft_min(nap,
			       worker->paths[i]->ops->arm(worker->paths[i]));
	if (weft_progress(worker, true))
		return 0;
	worker->ctx.wake_sleepers = false;
	return worker->copies ? weft_min(nap, DEVICE_NAP) : nap;
}

void weft_wait_sleep(struct weft_worker *worker, uint64_t duration)
{
	struct pollfd fd = { worker->ctx.watcher.caller_fd, POLLIN, 0 };
	const struct timespec timeout = {
		.tv_sec = (time_t)(duration / WEFT_SECOND),
		.tv_nsec = (long)(duration % WEFT_SECOND),
	};

	if (!duration)
		return;
	atomic_fetch_add(&worker->sleepers, 1);
	ppoll(&fd, 1, &timeout, NULL);
	atomic_fetch_sub(&worker->sleepers, 1);
}

/* One sleeper can hush the bell before another wakes, so these ring anew. */
static bool has_lasting_news(const struct weft_worker *worker)
{
	return (worker->wakes && worker->waiters) ||
	       !weft_list_empty(&worker->completions) ||
	       worker->phase == WEFT_STOPPED ||
	       (worker->phase == WEFT_DRAINING &&
		weft_shutdown_drained(worker));
}

/*
 * Whoever moved anything may have used up the event that a sleeper armed, so
 * the sleeper has to look for itself.
 */
void weft_wait_notify(struct weft_worker *worker)
{
	if (!worker->ctx.wake_sleepers && !has_lasting_news(worker))
		return;
	worker->awaited = false;
	worker->rung = true;
	weft_eventfd_signal(worker->ctx.watcher.wake_fd);
}

uint64_t weft_wait_prepare(struct weft_worker *worker)
{
	if (worker->rung)
		weft_eventfd_drain(worker->ctx.watcher.wake_fd);
	worker->rung = false;
	worker->looked = true;
	/* Set even if we stay awake: the hush may have robbed a sleeper. */
	worker->awaited = true;
	return weft_wait_arm(worker);
}

int weft_wait(struct weft_worker *worker, struct weft_completion *completions,
	      int max, int timeout_ms)
{
	uint64_t now = weft_system_now();
	const uint64_t deadline =
		timeout_ms < 0 ? WEFT_NEVER
			       : now + (uint64_t)timeout_ms * WEFT_MS;
	uint64_t busy_at = now;

	if (max <= 0)
		return weft_fail(-EINVAL, "weft_wait() needs room for at least "
					  "one completion");
	for (bool first = true;; first = false, now = weft_system_now()) {
		int count = weft_worker_enter(worker);
		uint64_t nap = 0;
		bool over;

		if (count)
			return count;
		worker->waiters += first;
		if (weft_progress_for_caller(worker)) {
			busy_at = now;
		} else if ((now - busy_at > SPIN ||
			    worker->idle_polls > LONG_IDLE) &&
			   !worker->wakes && now < deadline &&
			   weft_list_empty(&worker->completions)) {
			nap = weft_wait_prepare(worker);
			if (!nap) {
				busy_at = now;
				worker->idle_polls = 0;
			}
		}
		count = weft_progress_collect(worker, completions, max);
		if (!count && worker->phase == WEFT_STOPPED)
			count = weft_worker_refuse();
		over = count || worker->wakes || now >= deadline;
		worker->wakes -= !count && worker->wakes;
		worker->waiters -= over;
		weft_worker_leave(worker);
		if (over)
			return count;
		if (nap)
			weft_wait_sleep(worker, weft_min(nap, deadline - now));
		else if (busy_at != now)
			sched_yield();
	}
}

int weft_wake(struct weft_worker *worker)
{
	const int err = weft_worker_enter(worker);

	if (err)
		return err;
	worker->wakes += worker->wakes < weft_max(worker->waiters, 1);
	weft_worker_leave(worker);
	return 0;
}

int weft_worker_fd(struct weft_worker *worker)
{
	const int err = weft_worker_enter(worker);

	if (err)
		return err;
	weft_worker_leave(worker);
	return worker->ctx.watcher.caller_fd;
}

int weft_arm(struct weft_worker *worker)
{
	const int err = weft_worker_enter(worker);

	if (err)
		return err;
	/* Limits on the sleep fall to the service thread, which takes over. */
	if (!weft_wait_prepare(worker))
		worker->ctx.wake_sleepers = true;
	weft_worker_leave(worker);
	return 0;
}
