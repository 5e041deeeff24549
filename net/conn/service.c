// SPDX-License-Identifier: BSD-3-Clause
/* What each active connection does next, until it has nothing to do. */
#include "net/conn/service.h"

#include "net/conn/link.h"
#include "net/conn/transmit.h"

static bool should_disconnect(const struct weft_conn *conn)
{
	/* Our answer lets the peer close, which would break our RDMA reads. */
	if (conn->cm.state == WEFT_CM_ANSWERING)
		return !conn->reads;
	return conn->open && conn->peer->leaving && !weft_conn_has_work(conn);
}

/* Whether the link has nothing to deliver and may be dropped unannounced. */
static bool should_abort(const struct weft_conn *conn)
{
	const bool closing = conn->transport->phase != WEFT_RUNNING;

	if (!conn->peer->leaving || weft_conn_has_work(conn))
		return false;
	return conn->cm.state == WEFT_CM_CONNECTING ||
	       (closing && (conn->cm.state == WEFT_CM_ACCEPTING ||
			    conn->cm.state == WEFT_CM_LEFT));
}

/* *@deferred remembers a refusal, so that a pass asks the paths only once. */
static bool service(struct weft_conn *conn, bool *deferred)
{
	const enum weft_cm_state before = conn->cm.state;
	bool moved = conn->suspect.status;

	if (conn->suspect.status)
		weft_link_break_if_drained(conn);
	if (should_abort(conn))
		weft_link_step(conn, WEFT_CM_ABORT);
	if (conn->cm.state == WEFT_CM_IDLE && weft_conn_has_output(conn) &&
	    (!*deferred || weft_conn_is_to_self(conn)))
		*deferred |= !weft_link_connect(conn);
	if (conn->open)
		moved |= weft_transmit(conn);
	if (should_disconnect(conn) && weft_transmit_disconnect(conn))
		weft_link_step(conn, WEFT_CM_SENT_DISCONNECT);
	if (conn->transport->phase != WEFT_RUNNING && conn->link)
		conn->link->dispensable = !weft_conn_has_work(conn);
	return moved || conn->cm.state != before;
}

static bool stays_active(const struct weft_conn *conn)
{
	if (conn->suspect.status || should_disconnect(conn))
		return true;
	if (conn->cm.state == WEFT_CM_IDLE)
		return weft_conn_has_output(conn);
	return conn->open && (weft_conn_has_output(conn) || conn->urgent);
}

static void deactivate(struct weft_conn *conn)
{
	struct weft_peer *peer = conn->peer;

	weft_list_remove(&conn->in_active);
	if (conn->cm.state != WEFT_CM_IDLE || weft_conn_has_work(conn))
		return;
	/* The disconnect is over, so a link that the peer opens may stay. */
	if (conn->transport->phase == WEFT_RUNNING)
		peer->leaving = false;
	if (!peer->refs && !weft_conn_has(conn, WEFT_QUEUE_PASSIVE))
		weft_peer_free(conn->transport, peer);
}

WEFT_NOINLINE bool weft_conn_service_all(struct weft_transport *transport)
{
	struct weft_list round;
	bool moved = false, deferred = false;

	transport->coalescing = false;
	weft_list_take(&round, &transport->active);
	while (!weft_list_empty(&round)) {
		struct weft_conn *conn =
			weft_container(round.next, struct weft_conn, in_active);

		weft_list_move(&transport->active, &conn->in_active);
		moved |= service(conn, &deferred);
		if (!stays_active(conn))
			deactivate(conn);
	}
	return moved;
}

size_t weft_conn_count_busy(const struct weft_transport *transport)
{
	size_t count = 0;

	for (uint32_t i = 0; i < transport->peers.capacity; i++) {
		const struct weft_conn *conn = weft_peer_conn_at(transport, i);

		count += conn && (conn->link || weft_conn_has_work(conn));
	}
	return count;
}
