// SPDX-License-Identifier: BSD-3-Clause
/*
 * Rendezvous by fetch: the receiver's processor copies from the buffer of a
 * sender on this node that is not polling. Copying with both cores is faster,
 * so a sender that returns meanwhile gets a CTS for the rest. A CTS can only
 * ask for a message's first bytes, so the fetch goes from back to front.
 */
#include "net/rndv/steps.h"

#include "net/gpu/stage.h"

/* A sender that goes from its send straight to a wait has polled by then. */
#define GRACE (3 * WEFT_US)
#define STEP (256 * WEFT_KIB)

bool weft_rndv_is_fetchable(const struct weft_conn *conn,
			    const struct weft_op *op)
{
	return conn->link->path->ops->fetch && !op->buffer.layout &&
	       !weft_stage_of(op);
}

static bool should_fetch(const struct weft_conn *conn, const struct weft_op *op,
			 uint64_t now)
{
	const struct weft_path *path = weft_rndv_op(op)->remote.path;

	/* The RTS may have come over an earlier link, on another path. */
	return conn->open && conn->link->path == path &&
	       weft_rndv_is_fetchable(conn, op) &&
	       !path->ops->is_polling(conn->link, now);
}

void weft_rndv_begin_fetch(struct weft_op *op)
{
	const struct weft_conn *conn = op->peer->conn;
	const uint64_t now = weft_transport_now(conn->transport);

	weft_rndv_op(op)->remote.fetch_at = now + GRACE;
	weft_rndv_enter(op, should_fetch(conn, op, now) ? WEFT_RNDV_FETCH
							: WEFT_RNDV_SEND_CTS);
}

/* The grace counts as a step, since no descriptor would end a sleep in it. */
bool weft_rndv_fetch(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_rndv_op *rndv = weft_rndv_op(op);
	struct weft_link *link = conn->link;
	const uint64_t now = weft_transport_now(conn->transport);
	const size_t end = op->result.len - rndv->fetched;
	const size_t len = weft_min(end, STEP);
	const bool away = should_fetch(conn, op, now);

	if (away && now < rndv->remote.fetch_at)
		return true;
	if (!away ||
	    !link->path->ops->fetch(link, op->buffer.base + end - len,
				    rndv->remote.address + end - len, len)) {
		weft_rndv_enter(op, WEFT_RNDV_SEND_CTS);
		return true;
	}
	link->path->counters[WEFT_BYTES_READ] += len;
	rndv->fetched += len;
	if (rndv->fetched == op->result.len)
		weft_rndv_enter(op, WEFT_RNDV_SEND_FIN);
	return true;
}
