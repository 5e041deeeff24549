// SPDX-License-Identifier: BSD-3-Clause
/* Tending connections: what each one does next, until it has nothing to do. */
#include "net/conn.h"

#include "net/link.h"
#include "net/transmit.h"
#include "net/worker.h"

static void recall_session(struct weft_conn *conn)
{
	const struct weft_departed *departed = &conn->worker->departed;
	const size_t size = WEFT_COUNT(departed->recent);

	/* Oldest first, so that the newest entry stands. */
	for (size_t i = 0; i < size; i++) {
		const size_t at = (departed->count + i) % size;

		if (departed->recent[at].id == conn->peer->by_id.key)
			conn->cm.peer_session = departed->recent[at].session;
	}
}

static void remember_session(const struct weft_conn *conn)
{
	struct weft_departed *departed = &conn->worker->departed;
	size_t at;

	if (!conn->announced || conn->cm.unconfirmed)
		return;
	at = departed->count++ % WEFT_COUNT(departed->recent);
	departed->recent[at].id = conn->peer->by_id.key;
	departed->recent[at].session = conn->cm.peer_session;
}

struct weft_conn *weft_conn_of(struct weft_worker *worker,
			       struct weft_peer *peer)
{
	struct weft_conn *conn = peer->conn;

	if (conn)
		return conn;
	conn = weft_zalloc(worker->ctx.env, sizeof(*conn));
	if (!conn)
		return NULL;
	conn->worker = worker;
	conn->peer = peer;
	weft_cm_init(&conn->cm);
	recall_session(conn);
	weft_list_init(&conn->outbox);
	weft_list_init(&conn->streams);
	weft_list_init(&conn->awaiting);
	weft_list_init(&conn->accesses);
	weft_list_init(&conn->queued);
	weft_list_init(&conn->holding);
	weft_list_init(&conn->busy);
	weft_list_init(&conn->timed);
	peer->conn = conn;
	return conn;
}

void weft_conn_free(struct weft_conn *conn)
{
	const struct weft_env *env = conn->worker->ctx.env;

	remember_session(conn);
	weft_list_remove(&conn->holding);
	weft_list_remove(&conn->busy);
	env->free(conn->reason);
	env->free(conn);
}

void weft_conn_wake(struct weft_conn *conn)
{
	conn->worker->ctx.wake_sleepers = true;
	if (!weft_list_linked(&conn->busy))
		weft_list_append(&conn->worker->busy, &conn->busy);
}

void weft_conn_park(struct weft_conn *conn, struct weft_op *op,
		    enum weft_op_state state)
{
	op->state = state;
	if (state >= WEFT_OP_OFFERED) {
		weft_list_move(&conn->awaiting, &op->node);
		return;
	}
	weft_list_move(state >= WEFT_OP_TO_STREAM ? &conn->streams
						  : &conn->outbox,
		       &op->node);
	weft_conn_wake(conn);
}

bool weft_conn_resumes(const struct weft_conn *conn)
{
	if (!conn->announced)
		return false;
	if (!weft_list_empty(&conn->streams) ||
	    !weft_list_empty(&conn->awaiting))
		return true;
	weft_list_for_each(node, &conn->outbox)
		if (weft_op_at(node)->state >= WEFT_OP_TO_PULL)
			return true;
	return weft_flow_owes(conn->worker, conn->peer);
}

static bool wants_goodbye(const struct weft_conn *conn)
{
	/* Closing the link would break our reads from the peer's memory. */
	if (conn->cm.state == WEFT_CM_ANSWERING)
		return !conn->reads;
	return conn->open && conn->peer->leaving && !weft_conn_has_work(conn);
}

/* Whether the link, in its present state, is of no more use to us. */
static bool wants_abort(const struct weft_conn *conn)
{
	const bool closing = conn->worker->phase != WEFT_RUNNING;

	if (!conn->peer->leaving || weft_conn_has_work(conn))
		return false;
	return conn->cm.state == WEFT_CM_CONNECTING ||
	       (closing && (conn->cm.state == WEFT_CM_ACCEPTING ||
			    conn->cm.state == WEFT_CM_LEFT));
}

static bool tend(struct weft_conn *conn)
{
	const enum weft_cm_state before = conn->cm.state;
	bool moved = conn->doubt;

	if (conn->doubt)
		weft_link_judge(conn);
	if (wants_abort(conn))
		weft_link_step(conn, WEFT_CM_ABORT);
	if (conn->cm.state == WEFT_CM_IDLE && weft_conn_has_output(conn))
		weft_link_dial(conn);
	if (conn->open)
		moved |= weft_transmit(conn);
	if (wants_goodbye(conn) && weft_transmit_goodbye(conn))
		weft_link_step(conn, WEFT_CM_SENT_DISCONNECT);
	return moved || conn->cm.state != before;
}

static bool needs_tending(const struct weft_conn *conn)
{
	if (conn->doubt || wants_goodbye(conn))
		return true;
	if (conn->cm.state == WEFT_CM_IDLE)
		return weft_conn_has_output(conn);
	return conn->open && weft_transmit_pending(conn);
}

static void rest(struct weft_conn *conn)
{
	struct weft_peer *peer = conn->peer;

	weft_list_remove(&conn->busy);
	if (conn->cm.state != WEFT_CM_IDLE || weft_conn_has_work(conn))
		return;
	/* The goodbye is over; if the peer dials again it may stay. */
	if (conn->worker->phase == WEFT_RUNNING)
		peer->leaving = false;
	if (!peer->refs)
		weft_peer_free(conn->worker, peer);
}

WEFT_APART bool weft_conn_tend_all(struct weft_worker *worker)
{
	struct weft_list round;
	bool moved = false;

	atomic_store_explicit(&worker->bursting, false, memory_order_relaxed);
	weft_list_take(&round, &worker->busy);
	while (!weft_list_empty(&round)) {
		struct weft_conn *conn =
			weft_container(round.next, struct weft_conn, busy);

		weft_list_move(&worker->busy, &conn->busy);
		moved |= tend(conn);
		if (!needs_tending(conn))
			rest(conn);
	}
	return moved;
}
