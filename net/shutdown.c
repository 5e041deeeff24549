// SPDX-License-Identifier: BSD-3-Clause
/* Shutting down: drain with a deadline, join the thread, close the paths. */
#include "net/link.h"
#include "net/stage.h"
#include "net/worker.h"

static struct weft_conn *conn_at(const struct weft_worker *worker,
				 uint32_t index)
{
	const struct weft_peer *peer = weft_pool_at(&worker->peers, index);

	return peer ? peer->conn : NULL;
}

void weft_shutdown_begin(struct weft_worker *worker)
{
	struct weft_list posted;

	worker->phase = WEFT_DRAINING;
	weft_match_withdraw(&worker->match, NULL, &posted);
	weft_op_fail_all(worker, &posted, -ESHUTDOWN);
	for (uint32_t i = 0; i < worker->peers.capacity; i++) {
		struct weft_conn *conn = conn_at(worker, i);

		if (!conn)
			continue;
		conn->peer->leaving = true;
		weft_conn_wake(conn);
		/* No receive can come for what we sent to ourselves. */
		if (conn->peer->by_id.key == worker->ctx.id)
			weft_link_abort(conn, -ESHUTDOWN, "it is shut down");
	}
}

/* Return: how many peers may lack something that we accepted for them. */
static size_t count_unsettled(const struct weft_worker *worker)
{
	size_t count = 0;

	for (uint32_t i = 0; i < worker->peers.capacity; i++) {
		const struct weft_conn *conn = conn_at(worker, i);

		count += conn && (conn->link || weft_conn_has_work(conn));
	}
	return count;
}

bool weft_shutdown_drained(const struct weft_worker *worker)
{
	return !worker->links && !worker->copies && !count_unsettled(worker);
}

/* Reads that are still out end with their path, before anyone can collect. */
static void abandon_stalled(struct weft_worker *worker)
{
	weft_list_for_each(node, &worker->stalled)
		weft_op_at(node)->reads = 0;
	while (worker->copies)
		weft_stage_poll(worker);
	weft_op_fail_all(worker, &worker->stalled, 0);
}

int weft_shutdown_finish(struct weft_worker *worker)
{
	const size_t unsettled = count_unsettled(worker);

	for (uint32_t i = 0; i < worker->peers.capacity; i++)
		if (conn_at(worker, i))
			weft_link_abort(conn_at(worker, i), -ESHUTDOWN,
					"our worker is shut down");
	abandon_stalled(worker);
	weft_undo_to(&worker->ctx.undo, worker->undo_before_paths);
	worker->path_count = 0;
	worker->phase = WEFT_STOPPED;
	worker->dormant = false;
	if (!unsettled)
		return 0;
	return weft_fail(-ETIMEDOUT,
			 "shutdown timed out, and %zu peer(s) may lack "
			 "messages that were sent to them; they are stopped, "
			 "cut off, or never posted the receives",
			 unsettled);
}

/* Holds the guard except while it sleeps, so other threads can collect. */
static void drain(struct weft_worker *worker, int timeout_ms)
{
	const uint64_t deadline =
		timeout_ms < 0 ? WEFT_NEVER
			       : weft_worker_now(worker) +
					 (uint64_t)timeout_ms * WEFT_MS;

	for (;;) {
		const uint64_t nap =
			worker->threadless ? 0 : weft_wait_prepare(worker);
		const uint64_t left =
			weft_until(deadline, weft_worker_now(worker));

		if (!left || weft_shutdown_drained(worker))
			return;
		weft_guard_leave(&worker->guard);
		weft_wait_sleep(worker, weft_min(nap, left));
		weft_worker_enter(worker);
	}
}

int weft_worker_shutdown(struct weft_worker *worker, int timeout_ms)
{
	int err = weft_worker_enter(worker);

	if (err)
		return err;
	if (worker->phase == WEFT_RUNNING)
		weft_shutdown_begin(worker);
	/* Of several threads, the first to stop draining ends it for all. */
	if (worker->phase == WEFT_DRAINING)
		drain(worker, timeout_ms);
	if (worker->phase == WEFT_DRAINING) {
		/* It never waits for the guard, so holding that is safe. */
		weft_service_stop(&worker->service);
		err = weft_shutdown_finish(worker);
		worker->awaited = !worker->threadless;
		worker->ctx.wake_sleepers = true;
	}
	weft_worker_leave(worker);
	return err;
}
