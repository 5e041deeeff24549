// SPDX-License-Identifier: BSD-3-Clause
/* Shutting down: drain with a deadline, join the thread, close the paths. */
#include "net/conn/link.h"
#include "net/conn/park.h"
#include "net/conn/service.h"
#include "net/rma/region.h"
#include "net/worker/enter.h"

void weft_shutdown_begin(struct weft_worker *worker)
{
	struct weft_transport *transport = &worker->transport;

	transport->phase = WEFT_DRAINING;
	weft_regions_revoke(&worker->rma);
	weft_tag_end_receives_from_any(&worker->tag, -ESHUTDOWN);
	for (uint32_t i = 0; i < transport->peers.capacity; i++) {
		struct weft_peer *peer = weft_pool_at(&transport->peers, i);
		struct weft_conn *conn =
			peer ? weft_park_revive(transport, peer) : NULL;

		if (!conn)
			continue;
		weft_tag_end_receives(conn, -ESHUTDOWN);
		conn->peer->leaving = true;
		conn->peer->checked = false;
		weft_tag_on_leaving(conn);
		weft_conn_activate(conn);
		/* No receive can come for what we sent to ourselves. */
		if (conn->peer->by_id.key == transport->ctx.id)
			weft_link_abort(conn, -ESHUTDOWN, "it is shut down");
	}
}

/*
 * Complete the operations whose buffers are still in use. RDMA reads need no
 * wait: they stop when their path closes, which is before any caller can
 * collect the completion. A GPU's copies cannot be stopped.
 */
static void complete_draining(struct weft_worker *worker)
{
	struct weft_transport *transport = &worker->transport;

	weft_list_for_each(node, &transport->draining)
		weft_op_at(node)->reads = 0;
	while (worker->staging.copies)
		weft_staging_poll(&worker->staging);
	weft_op_finish_all(transport, &transport->draining, 0);
}

int weft_shutdown_finish(struct weft_worker *worker)
{
	struct weft_transport *transport = &worker->transport;
	const size_t busy = weft_conn_count_busy(transport);
	const bool copying = !weft_list_empty(&worker->rma.revoked);

	for (uint32_t i = 0; i < transport->peers.capacity; i++)
		if (weft_peer_conn_at(transport, i))
			weft_link_abort(weft_peer_conn_at(transport, i),
					-ESHUTDOWN, "our worker is shut down");
	complete_draining(worker);
	weft_regions_retry(&worker->rma, true);
	weft_undo_to(&transport->ctx.undo, worker->undo_before_paths);
	transport->path_count = 0;
	transport->phase = WEFT_STOPPED;
	atomic_store(&worker->background.dormant, false);
	if (copying)
		return weft_fail(-ETIMEDOUT,
				 "shutdown timed out while a stopped process "
				 "was accessing a direct region; that may end "
				 "later, so do not reuse the region's memory");
	if (!busy)
		return 0;
	return weft_fail(-ETIMEDOUT,
			 "shutdown timed out, and %zu peer(s) may lack "
			 "messages that were sent to them; they are stopped, "
			 "cut off, or never posted the receives",
			 busy);
}

static uint64_t deadline_in(const struct weft_transport *transport, int ms)
{
	return ms < 0 ? WEFT_NEVER
		      : weft_transport_now(transport) + (uint64_t)ms * WEFT_MS;
}

/* Releases the guard while it sleeps, so that other threads can collect. */
static void drain(struct weft_worker *worker, int timeout_ms)
{
	const struct weft_transport *transport = &worker->transport;
	uint64_t deadline = deadline_in(transport, timeout_ms);
	size_t buffered = worker->tag.buffering.used;

	for (;;) {
		const uint64_t nap =
			worker->threadless ? 0 : weft_wait_prepare(worker);
		uint64_t left;

		/*
		 * Buffered sends have completed, so the caller cannot know how
		 * long they need. While they move, the timeout starts anew.
		 */
		if (worker->tag.buffering.used < buffered) {
			buffered = worker->tag.buffering.used;
			deadline = deadline_in(transport, timeout_ms);
		}
		left = weft_until(deadline, weft_transport_now(transport));
		if (!left || weft_worker_drained(worker))
			return;
		/* The service thread takes our passes for polls, which set it.
		 */
		weft_alarm_after_poll(worker);
		weft_guard_leave(&worker->guard);
		weft_wait_sleep(worker, weft_min(nap, left));
		weft_worker_enter(worker);
	}
}

int weft_worker_shutdown(struct weft_worker *worker, int timeout_ms)
{
	struct weft_transport *transport;
	int err = weft_worker_enter(worker);

	if (err)
		return err;
	transport = &worker->transport;
	if (transport->phase == WEFT_RUNNING)
		weft_shutdown_begin(worker);
	/* Of several threads, the first to stop draining ends it for all. */
	if (transport->phase == WEFT_DRAINING)
		drain(worker, timeout_ms);
	if (transport->phase == WEFT_DRAINING) {
		/* The thread only ever tries the guard, so it can be joined. */
		weft_service_stop(&worker->background.service);
		err = weft_shutdown_finish(worker);
		if (!worker->threadless)
			weft_transport_flag(transport, WEFT_NOTIFY);
		transport->ctx.wake_sleepers = true;
	}
	weft_worker_leave(worker);
	return err;
}
