// SPDX-License-Identifier: BSD-3-Clause
/* Rendezvous by read: the receiver's NIC fetches from the sender's buffer. */
#include "net/rndv/steps.h"

#include "net/conn/link.h"
#include "net/gpu/direct.h"

/* In flight for one operation, so that others get their turn. */
enum {
	MAX_READS = 8
};

bool weft_rndv_register(struct weft_conn *conn, struct weft_op *op,
			enum weft_mr_access access)
{
	struct weft_path *path = conn->link->path;

	if (weft_unlikely(weft_stage_of(op)))
		return weft_direct_register(conn, op, access);
	if (!path->max_read || op->buffer.layout)
		return false;
	if (!path->cache)
		return true;
	if (!(op->flags & WEFT_OP_MR_TRIED)) {
		op->flags |= WEFT_OP_MR_TRIED;
		op->mr = weft_cache_get(path->cache, op->buffer.base,
					op->result.len, access);
		path->ctx->counters[WEFT_COUNTER_COPY_FALLBACKS] += !op->mr;
	}
	return op->mr;
}

/* Return: true, as the operation has moved on. */
static bool copy_instead(struct weft_op *op)
{
	weft_rndv_op(op)->moved = 0;
	weft_rndv_enter(op, WEFT_RNDV_SEND_CTS);
	return true;
}

bool weft_rndv_post_read(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_rndv_op *rndv = weft_rndv_op(op);
	struct weft_path *path = conn->link->path;
	struct weft_read read;

	/* The RTS may have come over an earlier link, on another path. */
	if (rndv->remote.path != path ||
	    !weft_rndv_register(conn, op, WEFT_MR_SINK))
		return copy_instead(op);
	read = (struct weft_read){
		.to = op->buffer.base + rndv->moved,
		.len = weft_min(op->result.len - rndv->moved, path->max_read),
		.mr = op->mr,
		.address = rndv->remote.address + rndv->moved,
		.key = rndv->remote.rkey,
		.more_rkeys = rndv->remote.more_rkeys,
		.cookie = op,
	};
	if (op->reads == MAX_READS)
		return false;
	if (!path->ops->read(conn->link, &read))
		return conn->link->reads_starved && !conn->reads &&
		       copy_instead(op);
	op->reads++;
	conn->reads++;
	path->counters[WEFT_BYTES_READ] += read.len;
	rndv->moved += read.len;
	if (rndv->moved == op->result.len)
		weft_rndv_enter(op, WEFT_RNDV_WAIT_READS);
	return true;
}

void weft_rndv_read_done(struct weft_op *op, int status)
{
	struct weft_rndv_op *rndv = weft_rndv_op(op);
	struct weft_conn *conn = op->peer->conn;

	op->reads--;
	conn->reads--;
	weft_conn_activate(conn);
	if (op->state == &weft_op_draining) {
		weft_op_finish(conn->transport, op, 0);
	} else if (status) {
		/*
		 * Post no more, and keep the other reads from completing it.
		 * It fails with the peer, when the suspect link is broken.
		 */
		rndv->moved = 0;
		weft_rndv_enter(op, WEFT_RNDV_WAIT_READS);
		weft_link_suspect(conn, status, "reading its memory failed");
	} else if (!op->reads && rndv->moved == op->result.len) {
		if (weft_stage_of(op))
			weft_direct_flush(op);
		weft_rndv_enter(op, WEFT_RNDV_SEND_FIN);
	}
}
