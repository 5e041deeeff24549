// SPDX-License-Identifier: BSD-3-Clause
/* Registering for reads, starting them, and acting on their ends. */
#include "net/read.h"

#include "net/direct.h"
#include "net/link.h"
#include "net/worker.h"

/* In flight for one operation, so that others get their turn. */
enum {
	MAX_READS = 8
};

bool weft_read_prepare(struct weft_conn *conn, struct weft_op *op,
		       enum weft_mr_access access)
{
	struct weft_path *path = conn->link->path;

	if (weft_unlikely(op->stage))
		return weft_direct_register(conn, op, access);
	if (!path->max_read || op->buffer.layout)
		return false;
	if (!path->cache)
		return true;
	if (!(op->flags & WEFT_OP_REGISTERED)) {
		op->flags |= WEFT_OP_REGISTERED;
		op->mr = weft_cache_get(path->cache, op->buffer.base,
					op->result.len, access);
		path->ctx->counters[WEFT_COUNTER_COPY_FALLBACKS] += !op->mr;
	}
	return op->mr;
}

bool weft_read_start(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_path *path = conn->link->path;
	struct weft_read read;

	if (op->keyed_for != path ||
	    !weft_read_prepare(conn, op, WEFT_MR_SINK)) {
		op->moved = 0;
		weft_conn_park(conn, op, WEFT_OP_TO_PULL);
		return true;
	}
	read = (struct weft_read){
		.to = op->buffer.base + op->moved,
		.len = weft_min(op->result.len - op->moved, path->max_read),
		.mr = op->mr,
		.address = op->remote_address + op->moved,
		.key = op->remote_key,
		.more_rkeys = op->remote_more_keys,
		.cookie = op,
	};
	if (op->reads == MAX_READS || !path->ops->read(conn->link, &read))
		return false;
	op->reads++;
	conn->reads++;
	path->counters[WEFT_BYTES_READ] += read.len;
	op->moved += read.len;
	if (op->moved == op->result.len)
		weft_conn_park(conn, op, WEFT_OP_READING);
	return true;
}

void weft_read_done(struct weft_worker *worker, struct weft_op *op, int status)
{
	struct weft_conn *conn = op->peer->conn;

	op->reads--;
	conn->reads--;
	weft_conn_wake(conn);
	if (op->state == WEFT_OP_DRAINING) {
		weft_op_finish(worker, op, 0);
	} else if (status) {
		/* It stays where it is until the link's end fails it. */
		op->moved = 0;
		weft_conn_park(conn, op, WEFT_OP_READING);
		weft_link_doubt(conn, status, "reading its memory failed");
	} else if (!op->reads && op->moved == op->result.len) {
		if (op->stage)
			weft_direct_arrived(op);
		weft_conn_park(conn, op, WEFT_OP_TO_ANSWER);
	}
}
