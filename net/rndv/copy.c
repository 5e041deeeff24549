// SPDX-License-Identifier: BSD-3-Clause
/*
 * Rendezvous by copy, in DATA records. It works for any buffer on any path, so
 * the other ways fall back to it.
 */
#include "net/rndv/steps.h"

#include "net/conn/record.h"
#include "net/gpu/stage.h"

void weft_rndv_send_data(struct weft_conn *conn, struct weft_op *op,
			 uint64_t remote_op)
{
	weft_rndv_op(op)->remote_op = remote_op;
	weft_rndv_op(op)->moved = 0;
	weft_conn_enqueue(conn, op, &weft_rndv_states[WEFT_RNDV_SEND_DATA]);
}

void weft_rndv_expect_data(struct weft_conn *conn, struct weft_op *op)
{
	weft_rndv_op(op)->moved = 0;
	weft_rndv_op(op)->fetched = 0;
	weft_rndv_op(op)->pipelined = false;
	weft_conn_enqueue(conn, op, &weft_rndv_states[WEFT_RNDV_WAIT_DATA]);
}

bool weft_rndv_awaits_first_data(const struct weft_op *op)
{
	return weft_rndv_is_in(op, WEFT_RNDV_WAIT_DATA) &&
	       !weft_rndv_op(op)->moved;
}

static void end_copy(struct weft_conn *conn, struct weft_op *op)
{
	if (weft_rndv_kind(op)->copied)
		weft_rndv_kind(op)->copied(conn, op);
	else
		weft_op_finish(conn->transport, op, 0);
}

size_t weft_rndv_short_size(const struct weft_conn *conn, struct weft_op *op)
{
	return WEFT_HEADER + weft_min(op->result.len, conn->eager_limit);
}

size_t weft_rndv_write_short(struct weft_conn *conn, struct weft_op *op,
			     char *to, bool fits)
{
	const struct weft_header header = { .type = WEFT_RECORD_DATA,
					    .id = weft_rndv_op(op)->remote_op };
	const size_t len = op->result.len;

	/* A later link may be on a path with a lower eager limit. */
	if (!fits || len > conn->eager_limit) {
		weft_rndv_enter(op, WEFT_RNDV_SEND_DATA);
		return 0;
	}
	weft_link_fill(conn->link, to + WEFT_HEADER, op->buffer.base, len);
	conn->link->path->counters[WEFT_BYTES_SENT] += len;
	op->result.len = op->result.sent_len;
	end_copy(conn, op);
	return weft_record_put(to, header, NULL, 0, len);
}

bool weft_rndv_send_next_data(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_rndv_op *rndv = weft_rndv_op(op);
	struct weft_link *link = conn->link;
	struct weft_header header = { .type = WEFT_RECORD_DATA,
				      .id = rndv->remote_op };
	const size_t most = weft_min(op->result.len - rndv->moved,
				     weft_path_max_payload(link->path));
	size_t room = WEFT_HEADER + most;
	char *to = weft_can_pack(op) ? link->path->ops->reserve(link, &room)
				     : NULL;
	ssize_t packed;

	if (!to)
		return false;
	packed = weft_record_pack(link, &op->buffer, rndv->moved,
				  to + WEFT_HEADER,
				  weft_min(most, room - WEFT_HEADER));
	if (packed < 0) {
		header.type = WEFT_RECORD_ABORT;
		weft_op_finish(conn->transport, op, (int)packed);
		packed = 0;
	} else if ((rndv->moved += (size_t)packed) == op->result.len) {
		/* A send reports its whole length, even if the CTS cut it. */
		op->result.len = op->result.sent_len;
		end_copy(conn, op);
	}
	link->path->counters[WEFT_BYTES_SENT] += (size_t)packed;
	link->path->ops->commit(
		link, weft_record_put(to, header, NULL, 0, (size_t)packed),
		false);
	return true;
}

int weft_rndv_on_data(struct weft_conn *conn, const struct weft_record *record)
{
	struct weft_op *op = weft_rndv_named(conn, record, WEFT_RNDV_WAIT_DATA);
	const size_t len = record->header.len;
	struct weft_rndv_op *rndv;

	if (!op)
		return -EPROTO;
	rndv = weft_rndv_op(op);
	if (len > op->result.len - rndv->fetched - rndv->moved)
		return -EPROTO;
	/* After a failed unpack the rest still comes, and is dropped. */
	if (op->result.status != -EIO &&
	    weft_buffer_unpack(&op->buffer, rndv->moved, record->body, len))
		op->result.status = -EIO;
	conn->link->path->counters[WEFT_BYTES_RECEIVED] += len;
	rndv->moved += len;
	if (rndv->moved + rndv->fetched == op->result.len)
		end_copy(conn, op);
	return 0;
}

int weft_rndv_on_abort(struct weft_conn *conn, const struct weft_record *record)
{
	struct weft_op *op = weft_rndv_named(conn, record, WEFT_RNDV_WAIT_DATA);

	if (!op)
		return -EPROTO;
	weft_op_finish(conn->transport, op, -EIO);
	return 0;
}
