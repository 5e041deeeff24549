// SPDX-License-Identifier: BSD-3-Clause
/* Sleeping until there is work, in weft_wait() or in the caller's own loop. */
#include <poll.h>
#include <sched.h>

#include "net/conn/demand.h"
#include "net/worker/enter.h"

/* The default for WEFT_SLEEP_AFTER: about what a sleep and a wake-up cost. */
#define SPIN (50 * WEFT_US)
/* A GPU's copy ends without any descriptor turning readable. */
#define DEVICE_NAP (20 * WEFT_US)

/* Return: how long the paths let us sleep, or 0 if there was work after all. */
static uint64_t arm_and_poll(struct weft_worker *worker, bool all)
{
	uint64_t nap = WEFT_NEVER;

	for (unsigned int i = 0; i < worker->transport.path_count; i++) {
		struct weft_path *path = worker->transport.paths[i];

		if (all || !weft_path_hears_wakes(path))
			nap = weft_min(nap, path->ops->arm(path));
	}
	return weft_progress(worker, true) ? 0 : nap;
}

uint64_t weft_wait_arm(struct weft_worker *worker, bool all)
{
	struct weft_transport *transport = &worker->transport;
	uint64_t nap = arm_and_poll(worker, all);

	/*
	 * A path asks to be woken for room only on links that it has found
	 * full, and that pass may have been the first to find one.
	 */
	if (nap && !weft_list_empty(&transport->active))
		nap = arm_and_poll(worker, true);
	if (!nap)
		return 0;
	transport->ctx.wake_sleepers = false;
	return worker->staging.copies ? weft_min(nap, DEVICE_NAP) : nap;
}

uint64_t weft_wait_wake_peers(struct weft_worker *worker, uint64_t slack)
{
	const uint64_t now = weft_transport_now(&worker->transport);
	const uint64_t due = weft_demand_review(&worker->transport, now, slack);

	return due == WEFT_NEVER ? due : weft_until(due + slack, now);
}

void weft_wait_sleep(struct weft_worker *worker, uint64_t duration)
{
	struct pollfd fd = { worker->transport.ctx.watcher.caller_fd, POLLIN,
			     0 };
	const struct timespec timeout = {
		.tv_sec = (time_t)(duration / WEFT_SECOND),
		.tv_nsec = (long)(duration % WEFT_SECOND),
	};

	if (duration)
		ppoll(&fd, 1, &timeout, NULL);
}

uint64_t weft_wait_prepare(struct weft_worker *worker)
{
	uint64_t nap;

	if (worker->waiting.signalled)
		weft_eventfd_drain(worker->transport.ctx.watcher.wake_fd);
	worker->waiting.signalled = false;
	/*
	 * Draining the eventfd may have consumed another thread's wake-up, so
	 * signal again on unlock, even if this thread does not go to sleep.
	 */
	weft_transport_flag(&worker->transport, WEFT_NOTIFY);
	/* Without the thread, its descriptors would end every sleep at once. */
	if (!worker->background.enabled &&
	    worker->transport.phase != WEFT_STOPPED) {
		weft_watcher_dispatch(&worker->transport.ctx.watcher);
		weft_alarm_after_poll(worker);
	}
	nap = weft_wait_arm(worker, true);
	return weft_min(nap, weft_wait_wake_peers(worker, 0));
}

/*
 * Call after an empty poll. The idle time carries over from earlier waits, or
 * a loop of short timeouts would never sleep.
 */
static bool has_spun_enough(struct weft_worker *worker, uint64_t now)
{
	const uint64_t limit = worker->transport.ctx.settings.sleep_after;

	if (!worker->waiting.idle_since)
		worker->waiting.idle_since = now;
	return weft_until(now, worker->waiting.idle_since) >=
	       (limit == WEFT_TIME_AUTO ? SPIN : limit);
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
		if (first)
			weft_alarm_count_attendant(worker, true);
		if (weft_progress_for_caller(worker)) {
			busy_at = now;
		} else if (has_spun_enough(worker, now) &&
			   !worker->waiting.wakes && now < deadline &&
			   weft_list_empty(&worker->transport.completions)) {
			nap = weft_wait_prepare(worker);
			if (!nap) {
				busy_at = now;
				worker->waiting.idle_since = 0;
			}
		}
		count = weft_progress_collect(worker, completions, max);
		if (!count && worker->transport.phase == WEFT_STOPPED)
			count = weft_transport_refuse();
		over = count || worker->waiting.wakes || now >= deadline;
		worker->waiting.wakes -= !count && worker->waiting.wakes;
		worker->waiting.waiters -= over;
		if (over)
			weft_alarm_count_attendant(worker, false);
		weft_worker_leave(worker);
		if (over)
			return count;
		if (nap)
			weft_wait_sleep(worker, weft_min(nap, deadline - now));
		else if (busy_at != now)
			sched_yield();
	}
}

int weft_attend(struct weft_worker *worker, int attends)
{
	int err = weft_worker_enter(worker);

	if (err)
		return err;
	if (attends || worker->waiting.attendants > worker->waiting.waiters)
		weft_alarm_count_attendant(worker, attends);
	else
		err = weft_fail(-EINVAL,
				"no thread attends this worker; call "
				"weft_attend() with 1 before each call with 0");
	weft_worker_leave(worker);
	return err;
}

int weft_sleep_after(struct weft_worker *worker, uint64_t *ns)
{
	const int err = ns ? weft_worker_enter(worker)
			   : weft_fail_null("the place for the time");

	if (err)
		return err;
	if (worker->transport.ctx.settings.sleep_after != WEFT_TIME_AUTO)
		*ns = worker->transport.ctx.settings.sleep_after;
	weft_worker_leave(worker);
	return 0;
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
	uint64_t nap;

	if (err)
		return err;
	nap = weft_wait_prepare(worker);
	/* The caller's loop cannot be told to limit its sleep. */
	if (!nap)
		worker->transport.ctx.wake_sleepers = true;
	else if (nap != WEFT_NEVER)
		weft_alarm_set_by(worker, weft_system_now() + nap);
	weft_worker_leave(worker);
	return 0;
}
