// SPDX-License-Identifier: BSD-3-Clause
/* Sleeping until there is work, in weft_wait() or in the caller's own loop. */
#include <poll.h>
#include <sched.h>

#include "net/worker/enter.h"

/* About what a sleep and a wake-up would cost. */
#define SPIN (50 * WEFT_US)
/* A GPU's copy ends without any descriptor turning readable. */
#define DEVICE_NAP (20 * WEFT_US)

/* Empty polls in a row, after which one more spin is unlikely to pay. */
enum {
	LONG_IDLE = 4096
};

/* Return: how long the paths let us sleep, or 0 if there was work after all. */
static uint64_t arm_and_poll(struct weft_worker *worker)
{
	uint64_t nap = WEFT_NEVER;

	for (unsigned int i = 0; i < worker->transport.path_count; i++)
		nap = weft_min(nap, worker->transport.paths[i]->ops->arm(
					    worker->transport.paths[i]));
	return weft_progress(worker, true) ? 0 : nap;
}

uint64_t weft_wait_arm(struct weft_worker *worker)
{
	uint64_t nap = arm_and_poll(worker);

	/*
	 * A path asks to be woken for room only on links that it has found
	 * full, and that pass may have been the first to find one.
	 */
	if (nap && !weft_list_empty(&worker->transport.active))
		nap = arm_and_poll(worker);
	if (!nap)
		return 0;
	worker->transport.ctx.wake_sleepers = false;
	return worker->staging.copies ? weft_min(nap, DEVICE_NAP) : nap;
}

void weft_wait_sleep(struct weft_worker *worker, uint64_t duration)
{
	struct pollfd fd = { worker->transport.ctx.watcher.caller_fd, POLLIN,
			     0 };
	const struct timespec timeout = {
		.tv_sec = (time_t)(duration / WEFT_SECOND),
		.tv_nsec = (long)(duration % WEFT_SECOND),
	};

	if (!duration)
		return;
	atomic_fetch_add(&worker->waiting.sleepers, 1);
	ppoll(&fd, 1, &timeout, NULL);
	atomic_fetch_sub(&worker->waiting.sleepers, 1);
}

uint64_t weft_wait_prepare(struct weft_worker *worker)
{
	if (worker->waiting.signalled)
		weft_eventfd_drain(worker->transport.ctx.watcher.wake_fd);
	worker->waiting.signalled = false;
	/*
	 * Draining the eventfd may have consumed another thread's wake-up, so
	 * signal again on unlock, even if this thread does not go to sleep.
	 */
	worker->waiting.notify_on_unlock = true;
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

	if (!completions || max <= 0)
		return weft_fail(-EINVAL, "weft_wait() needs room for at least "
					  "one completion");
	for (bool first = true;; first = false, now = weft_system_now()) {
		int count = weft_worker_enter(worker);
		uint64_t nap = 0;
		bool over;

		if (count)
			return count;
		worker->waiting.waiters += first;
		if (weft_progress_for_caller(worker)) {
			busy_at = now;
		} else if ((now - busy_at > SPIN ||
			    worker->waiting.idle_polls > LONG_IDLE) &&
			   !worker->waiting.wakes && now < deadline &&
			   weft_list_empty(&worker->transport.completions)) {
			nap = weft_wait_prepare(worker);
			if (!nap) {
				busy_at = now;
				worker->waiting.idle_polls = 0;
			}
		}
		count = weft_progress_collect(worker, completions, max);
		if (!count && worker->transport.phase == WEFT_STOPPED)
			count = weft_transport_refuse();
		over = count || worker->waiting.wakes || now >= deadline;
		worker->waiting.wakes -= !count && worker->waiting.wakes;
		worker->waiting.waiters -= over;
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
	worker->waiting.wakes +=
		worker->waiting.wakes < weft_max(worker->waiting.waiters, 1);
	weft_worker_leave(worker);
	return 0;
}

int weft_worker_fd(struct weft_worker *worker)
{
	const int err = weft_worker_enter(worker);

	if (err)
		return err;
	weft_worker_leave(worker);
	return worker->transport.ctx.watcher.caller_fd;
}

int weft_arm(struct weft_worker *worker)
{
	const int err = weft_worker_enter(worker);

	if (err)
		return err;
	/*
	 * The caller's loop cannot be told to limit its sleep. That is safe,
	 * since the service thread takes over while the caller is away.
	 */
	if (!weft_wait_prepare(worker))
		worker->transport.ctx.wake_sleepers = true;
	weft_worker_leave(worker);
	return 0;
}
