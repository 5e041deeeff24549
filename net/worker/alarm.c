// SPDX-License-Identifier: BSD-3-Clause
/*
 * The alarm, which starts the service thread if the caller stays away.
 *
 * Each wake-up of that thread preempts a rank that is bound to a core, so it
 * has no tick. Instead, a caller that leaves work behind sets a timer, and each
 * poll moves that timer on before it fires. So a caller that polls, or that
 * computes with nothing pending, keeps its core.
 */
#include "net/conn/demand.h"
#include "net/conn/record.h"
#include "net/worker/worker.h"

/* How long WEFT_NEEDS_SOON may go unattended. */
#define SOON (2 * WEFT_MS)
/*
 * In place of SOON, for a program that has lately been away for that long. It
 * would cost the others a few percent, in system calls to move the timer.
 */
#define PROMPTLY (250 * WEFT_US)
#define PROMPT_MEMORY (100 * WEFT_MS)

/* A caller that polls has this long to run the timer task itself. */
#define TIMER_SLACK WEFT_MS

/*
 * Moving the alarm early saves a wake-up if the caller then leaves, and costs
 * two system calls if it starts more work. So it is rationed.
 */
#define MOVE_INTERVAL (500 * WEFT_US)
#define MOVE_BURST (16 * MOVE_INTERVAL)

/* Without a service thread, how often polls look for connection requests. */
#define CONTROL_INTERVAL (50 * WEFT_US)

static bool expects_rts(struct weft_worker *worker)
{
	worker->alarm.expects_rts &= weft_posted_any(&worker->tag.posted);
	return worker->alarm.expects_rts;
}

/*
 * On a node, the service thread would only take processor time from the
 * program, so it is left to a peer that is really waiting to wake it. A network
 * can move data meanwhile, once the thread has started the transfer.
 */
enum weft_need weft_alarm_need(struct weft_worker *worker)
{
	const struct weft_transport *transport = &worker->transport;
	enum weft_need need = weft_list_empty(&transport->active)
				      ? WEFT_NEEDS_NOTHING
				      : WEFT_NEEDS_LATER;

	if (transport->coalescing || !weft_list_empty(&transport->draining) ||
	    worker->staging.copies || expects_rts(worker))
		return WEFT_NEEDS_SOON;
	for (unsigned int i = 0; i < transport->path_count; i++) {
		struct weft_path *path = transport->paths[i];

		if (!weft_demand_is_open(path))
			continue;
		if (weft_path_is_network(path))
			return WEFT_NEEDS_SOON;
		need = WEFT_NEEDS_LATER;
	}
	return need;
}

static uint64_t soon(const struct weft_alarm *alarm, uint64_t now)
{
	return now < alarm->prompt_until ? PROMPTLY : SOON;
}

static void set(struct weft_worker *worker, uint64_t when)
{
	worker->alarm.at = when;
	weft_watcher_set_alarm(&worker->transport.ctx.watcher, when);
}

static bool may_move(struct weft_alarm *alarm, uint64_t now)
{
	const uint64_t spent =
		weft_max(alarm->moves_until, now - weft_min(now, MOVE_BURST));

	if (spent + MOVE_INTERVAL > now)
		return false;
	alarm->moves_until = spent + MOVE_INTERVAL;
	return true;
}

static uint64_t timer_due(const struct weft_worker *worker)
{
	return atomic_load(&worker->transport.deadline) + TIMER_SLACK;
}

/* Return: when the service thread must start, if no call comes before. */
static uint64_t wanted(const struct weft_worker *worker, uint64_t now)
{
	const struct weft_alarm *alarm = &worker->alarm;
	uint64_t when = timer_due(worker);

	/* A thread that waits sees to everything. */
	if (!worker->background.enabled || worker->waiting.attendants)
		return when;
	if (alarm->need == WEFT_NEEDS_SOON)
		when = weft_min(when, now + soon(alarm, now));
	else if (alarm->need == WEFT_NEEDS_LATER || alarm->has_deaf_path)
		when = weft_min(when, now + WEFT_NO_HURRY);
	return when;
}

/* Tell peers on this node whether we would answer a CTS without delay. */
static void publish_poll(struct weft_worker *worker, uint64_t when)
{
	struct weft_activity *activity = worker->transport.ctx.activity;

	if (activity)
		atomic_store_explicit(&activity->polled_at, when,
				      memory_order_relaxed);
}

static void keep_attentive(struct weft_worker *worker, bool attentive)
{
	weft_transport_unflag(&worker->transport,
			      WEFT_CHANGED | WEFT_ATTENTIVE);
	if (attentive || worker->alarm.need || worker->alarm.has_deaf_path ||
	    !worker->background.enabled)
		weft_transport_flag(&worker->transport, WEFT_ATTENTIVE);
}

/* Return: whether the alarm is earlier than it need be. */
static bool move_after_poll(struct weft_worker *worker, uint64_t now)
{
	struct weft_alarm *alarm = &worker->alarm;
	const uint64_t when = wanted(worker, now);
	const uint64_t left = weft_until(alarm->at, now);

	if (when > alarm->at && left &&
	    (left > weft_until(when, now) / 2 ||
	     (left > soon(alarm, now) / 2 && !may_move(alarm, now))))
		return true;
	if (when != alarm->at)
		set(worker, when);
	return false;
}

/* This poll may be long, and a receiver waits only microseconds for us. */
void weft_alarm_before_poll(struct weft_worker *worker)
{
	weft_transport_unflag(&worker->transport, WEFT_SEEMS_AWAY);
	publish_poll(worker, weft_transport_now(&worker->transport));
}

void weft_alarm_after_poll(struct weft_worker *worker)
{
	struct weft_transport *transport = &worker->transport;
	struct weft_alarm *alarm = &worker->alarm;
	const uint64_t now = weft_transport_now(transport);

	if (transport->phase == WEFT_STOPPED)
		return;
	alarm->need = weft_alarm_need(worker);
	if (alarm->need)
		weft_demand_review(transport, now, 0);
	publish_poll(worker, alarm->need ? now : 0);
	if (worker->threadless) {
		keep_attentive(worker, false);
		return;
	}
	if (!worker->background.enabled && now >= alarm->control_at) {
		alarm->control_at = now + CONTROL_INTERVAL;
		weft_watcher_dispatch(&transport->ctx.watcher);
	}
	weft_worker_tick(worker, now);
	keep_attentive(worker, move_after_poll(worker, now));
}

void weft_alarm_set_by(struct weft_worker *worker, uint64_t when)
{
	if (when < worker->alarm.at)
		set(worker, when);
	weft_transport_flag(&worker->transport, WEFT_ATTENTIVE);
}

void weft_alarm_after_call(struct weft_worker *worker)
{
	struct weft_transport *transport = &worker->transport;
	struct weft_alarm *alarm = &worker->alarm;
	const enum weft_need before = alarm->need;

	weft_transport_unflag(transport, WEFT_CHANGED);
	if (worker->threadless || transport->phase == WEFT_STOPPED)
		return;
	publish_poll(worker, 0);
	/*
	 * A receiver cannot know of sends that are queued here. After a poll
	 * they can wait longer, as the caller is likely to be waiting for them
	 * itself.
	 */
	alarm->need = weft_list_empty(&transport->active)
			      ? weft_alarm_need(worker)
			      : WEFT_NEEDS_SOON;
	if (alarm->need)
		weft_transport_flag(transport, WEFT_SEEMS_AWAY);
	/* Most calls in a stream of sends end here, without the clock. */
	if (before == WEFT_NEEDS_SOON && alarm->need == before)
		weft_alarm_set_by(worker, timer_due(worker));
	else
		weft_alarm_set_by(
			worker, wanted(worker, weft_transport_now(transport)));
}

void weft_alarm_count_attendant(struct weft_worker *worker, bool attends)
{
	struct weft_activity *activity = worker->transport.ctx.activity;

	worker->waiting.attendants += attends ? 1 : -1;
	if (activity)
		atomic_store_explicit(&activity->attendants,
				      worker->waiting.attendants,
				      memory_order_relaxed);
	if (attends)
		return;
	/* Meanwhile, the alarm was set for no need. */
	worker->alarm.need = WEFT_NEEDS_NOTHING;
	weft_transport_flag(&worker->transport, WEFT_CHANGED);
}

void weft_alarm_expect_rts(struct weft_worker *worker, weft_peer_t handle)
{
	const struct weft_peer *peer = weft_peer_of(&worker->transport, handle);
	const struct weft_link *link =
		peer && peer->conn ? peer->conn->link : NULL;

	if (link && !weft_path_is_network(link->path))
		return;
	worker->alarm.expects_rts = true;
	weft_transport_flag(&worker->transport, WEFT_CHANGED);
}

void weft_alarm_after_takeover(struct weft_worker *worker, uint64_t now)
{
	struct weft_alarm *alarm = &worker->alarm;

	/* After a poll, the caller may merely have lost its core. */
	if (alarm->need == WEFT_NEEDS_SOON && now >= alarm->at &&
	    worker->transport.flags & WEFT_SEEMS_AWAY)
		alarm->prompt_until = now + PROMPT_MEMORY;
	alarm->need = WEFT_NEEDS_NOTHING;
	alarm->expects_rts = false;
	publish_poll(worker, 0);
	keep_attentive(worker, false);
	if (alarm->at != timer_due(worker))
		set(worker, timer_due(worker));
}

void weft_alarm_start(struct weft_worker *worker)
{
	const struct weft_transport *transport = &worker->transport;
	struct weft_alarm *alarm = &worker->alarm;

	for (unsigned int i = 0; i < transport->path_count; i++) {
		const struct weft_path *path = transport->paths[i];

		if (!weft_path_is_network(path))
			continue;
		alarm->has_deaf_path |= !weft_path_hears_wakes(path);
		alarm->long_receive =
			weft_min(alarm->long_receive,
				 weft_min(transport->ctx.settings.eager_limit,
					  weft_path_max_payload(path)));
	}
	keep_attentive(worker, false);
	set(worker, wanted(worker, weft_transport_now(transport)));
}
