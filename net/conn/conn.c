// SPDX-License-Identifier: BSD-3-Clause
/* Making and freeing connections, and queueing operations on them. */
#include "net/conn/conn.h"

#include "net/conn/park.h"

static void recall_session(struct weft_conn *conn)
{
	const struct weft_past_sessions *past = &conn->transport->past;
	const size_t size = WEFT_COUNT(past->recent);

	/* Oldest first, so that the newest entry stands. */
	for (size_t i = 0; i < size; i++) {
		const size_t at = (past->count + i) % size;

		if (past->recent[at].id == conn->peer->by_id.key)
			conn->cm.peer_session = past->recent[at].session;
	}
}

static void remember_session(const struct weft_conn *conn)
{
	struct weft_past_sessions *past = &conn->transport->past;
	size_t at;

	if (!conn->ever_connected || conn->cm.unconfirmed || conn->link)
		return;
	at = past->count++ % WEFT_COUNT(past->recent);
	past->recent[at].id = conn->peer->by_id.key;
	past->recent[at].session = conn->cm.peer_session;
}

/* Many may be made before the next round of housekeeping. */
static void count(struct weft_conn *conn)
{
	struct weft_transport *transport = conn->transport;

	weft_list_append(&transport->conns, &conn->in_conns);
	if (++transport->conn_count > transport->park_above &&
	    !(transport->conn_count % (transport->park_above / 8 + 1)))
		weft_transport_run_timer_by(transport,
					    weft_transport_now(transport));
}

WEFT_NOINLINE static struct weft_conn *make(struct weft_transport *transport,
					    struct weft_peer *peer)
{
	struct weft_parked *parked =
		weft_parked_find(transport, peer->by_id.key);
	struct weft_conn *conn = weft_zalloc(transport->ctx.env, sizeof(*conn));

	if (!conn)
		return NULL;
	conn->transport = transport;
	conn->peer = peer;
	weft_cm_init(&conn->cm);
	for (unsigned int i = 0; i < WEFT_NQUEUES; i++)
		weft_list_init(&conn->queues[i]);
	weft_list_init(&conn->in_active);
	weft_list_init(&conn->in_engaged);
	weft_list_init(&conn->in_handshakes);
	weft_list_init(&conn->in_watched);
	for (unsigned int i = 0; i < WEFT_PROTOCOL_SLOTS; i++)
		if (weft_conn_hooks(conn, i)->conn_created)
			weft_conn_hooks(conn, i)->conn_created(conn);
	peer->conn = conn;
	count(conn);
	if (parked)
		weft_park_restore(conn, parked);
	else
		recall_session(conn);
	return conn;
}

struct weft_conn *weft_conn_of(struct weft_transport *transport,
			       struct weft_peer *peer)
{
	return peer->conn ? peer->conn : make(transport, peer);
}

void weft_conn_free(struct weft_conn *conn)
{
	const struct weft_env *env = conn->transport->ctx.env;

	for (unsigned int i = 0; i < WEFT_PROTOCOL_SLOTS; i++)
		if (weft_conn_hooks(conn, i)->conn_freed)
			weft_conn_hooks(conn, i)->conn_freed(conn);
	remember_session(conn);
	weft_list_remove(&conn->in_watched);
	weft_list_remove(&conn->in_active);
	weft_list_remove(&conn->in_engaged);
	weft_list_remove(&conn->in_conns);
	conn->transport->conn_count--;
	env->free(conn->reason);
	env->free(conn);
}

void weft_conn_watch(struct weft_conn *conn)
{
	conn->watched = true;
	conn->quiet_since = conn->transport->round;
	if (!conn->suspect.status)
		conn->heard = false;
	weft_list_move(&conn->transport->watched, &conn->in_watched);
}

void weft_conn_activate(struct weft_conn *conn)
{
	if (weft_unlikely(!conn->watched))
		weft_conn_watch(conn);
	conn->transport->ctx.wake_sleepers = true;
	if (weft_list_linked(&conn->in_active))
		return;
	weft_list_append(&conn->transport->active, &conn->in_active);
	weft_transport_flag(conn->transport, WEFT_CHANGED);
}

void weft_conn_engage(struct weft_conn *conn)
{
	weft_transport_flag(conn->transport, WEFT_CHANGED);
	if (conn->link && !weft_list_linked(&conn->in_engaged))
		weft_list_append(&conn->link->path->engaged, &conn->in_engaged);
}

void weft_conn_disengage(struct weft_conn *conn)
{
	weft_list_remove(&conn->in_engaged);
	conn->demand.ask = WEFT_ASKS_NOTHING;
	conn->demand.blocked = false;
}

void weft_conn_enqueue(struct weft_conn *conn, struct weft_op *op,
		       const struct weft_op_state *state)
{
	op->state = state;
	weft_list_move(&conn->queues[state->queue], &op->node);
	if (state->queue == WEFT_QUEUE_OUTBOX ||
	    state->queue == WEFT_QUEUE_BULK)
		weft_conn_activate(conn);
	else if (weft_unlikely(!conn->watched))
		weft_conn_watch(conn);
	if (state->queue == WEFT_QUEUE_AWAITING)
		weft_conn_engage(conn);
}

bool weft_conn_resumes(const struct weft_conn *conn)
{
	if (!conn->ever_connected)
		return false;
	if (weft_conn_has(conn, WEFT_QUEUE_BULK) ||
	    weft_conn_has(conn, WEFT_QUEUE_AWAITING))
		return true;
	weft_list_for_each(node, &conn->queues[WEFT_QUEUE_OUTBOX])
		if (weft_op_at(node)->state->continues)
			return true;
	for (unsigned int i = 0; i < WEFT_PROTOCOL_SLOTS; i++)
		if (weft_conn_hooks(conn, i)->owes_answer &&
		    weft_conn_hooks(conn, i)->owes_answer(conn))
			return true;
	return false;
}
