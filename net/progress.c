// SPDX-License-Identifier: BSD-3-Clause
/* Progress: the only place where events are acted on. */
#include <sched.h>

#include "net/arrive.h"
#include "net/link.h"
#include "net/read.h"
#include "net/signal.h"
#include "net/worker.h"

enum {
	MAX_EVENTS = 32,
	/* Polling a path can cost a system call; one with no link can wait. */
	UNLINKED_PATH_PERIOD = 64,
	/*
	 * A spinning caller can keep the service thread off its core for a
	 * whole time slice, so now and then it looks for dials itself.
	 */
	CONTROL_PERIOD = 1024,
};

static void dispatch_control(struct weft_task *task)
{
	struct weft_worker *worker =
		weft_container(task, struct weft_worker, on_control);

	weft_watcher_dispatch(&worker->ctx.watcher);
}

void weft_progress_init(struct weft_worker *worker)
{
	worker->on_control.run = dispatch_control;
	/* So that no new connection takes its first send for a burst. */
	weft_bump(&worker->passes);
}

WEFT_APART static void handle_rare(struct weft_worker *worker,
				   struct weft_path *path,
				   const struct weft_event *event)
{
	struct weft_conn *conn = event->link ? event->link->conn : NULL;

	if (event->kind == WEFT_EVENT_READ)
		weft_read_done(worker, event->cookie, event->status);
	else if (event->kind == WEFT_EVENT_CM_MSG)
		weft_signal_arrive(worker, path, event);
	else if (event->kind == WEFT_EVENT_FLUSHED && conn)
		weft_link_step(conn, WEFT_CM_FLUSHED);
	else if (event->kind == WEFT_EVENT_BROKEN && conn)
		weft_link_doubt(conn, event->status, event->bytes.data);
}

static bool poll_path(struct weft_worker *worker, struct weft_path *path)
{
	struct weft_event events[MAX_EVENTS];
	const unsigned int count = path->ops->poll(path, events, MAX_EVENTS);

	path->full_polls += count < MAX_EVENTS;
	if (!count)
		return false;
	for (unsigned int i = 0; i < count; i++) {
		if (weft_unlikely(events[i].kind != WEFT_EVENT_PACKET))
			handle_rare(worker, path, &events[i]);
		else if (events[i].link->conn)
			weft_arrive(worker, events[i].link, events[i].bytes);
	}
	path->ops->release(path);
	return true;
}

WEFT_HOT WEFT_APART bool weft_progress(struct weft_worker *worker,
				       bool all_paths)
{
	bool moved = false, paused = false;

	if (weft_unlikely(worker->phase == WEFT_STOPPED))
		return false;
	weft_bump(&worker->passes);
	all_paths |= !(weft_worker_passes(worker) % UNLINKED_PATH_PERIOD);
	if (weft_unlikely(weft_queue_pending(&worker->queue))) {
		weft_queue_run(&worker->queue);
		all_paths = true;
	}
	if (weft_unlikely(worker->copies)) {
		moved = weft_stage_poll(worker);
		/* Take in no more until the device has caught up. */
		paused = worker->staging.backlog > WEFT_STAGE_BACKLOG;
	}
	for (unsigned int i = 0; !paused && i < worker->path_count; i++)
		if (worker->paths[i]->links || all_paths)
			moved |= poll_path(worker, worker->paths[i]);
	if (!weft_list_empty(&worker->busy))
		moved |= weft_conn_tend_all(worker);
	worker->ctx.wake_sleepers |= moved;
	return moved;
}

bool weft_progress_for_caller(struct weft_worker *worker)
{
	worker->looked = true;
	if (weft_progress(worker, false)) {
		worker->idle_polls = 0;
		return true;
	}
	if (weft_unlikely(!(++worker->idle_polls % CONTROL_PERIOD)) &&
	    !worker->threadless && worker->phase != WEFT_STOPPED)
		weft_watcher_dispatch(&worker->ctx.watcher);
	return false;
}

int weft_progress_collect(struct weft_worker *worker,
			  struct weft_completion *completions, int max)
{
	int count = 0;

	while (count < max && !weft_list_empty(&worker->completions))
		weft_op_collect(worker, weft_op_at(worker->completions.next),
				&completions[count++]);
	return count;
}

WEFT_HOT int weft_poll(struct weft_worker *worker,
		       struct weft_completion *completions, int max)
{
	int count = weft_worker_enter(worker);

	if (weft_unlikely(count))
		return count == -EDEADLK ? 0 : count;
	if (weft_list_empty(&worker->completions) && max > 0) {
		worker->results = completions;
		worker->results_end = completions + max;
		weft_progress_for_caller(worker);
		count = (int)(worker->results - completions);
		worker->results_end = worker->results;
	} else if (!weft_list_empty(&worker->busy) || max <= 0) {
		weft_progress_for_caller(worker);
	}
	if (!weft_list_empty(&worker->completions))
		count += weft_progress_collect(worker, completions + count,
					       max - count);
	weft_worker_leave(worker);
	/* A loop of empty polls must not starve a thread that has work. */
	if (weft_unlikely(!count && weft_guard_wanted(&worker->guard)))
		sched_yield();
	return count;
}
