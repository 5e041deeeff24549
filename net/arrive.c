// SPDX-License-Identifier: BSD-3-Clause
/* Checking the records that arrive, and acting on them. */
#include "net/arrive.h"

#include <errno.h>

#include "net/access.h"
#include "net/link.h"
#include "net/pieces.h"
#include "net/recv.h"
#include "net/serve.h"
#include "net/worker.h"

bool weft_arrive_decode_offer(const struct weft_conn *conn, uint8_t flags,
			      struct weft_bytes body,
			      struct weft_message *message)
{
	const size_t rest = body.len - sizeof(message->offer);
	const char *behind;

	*message = (struct weft_message){ .peer = conn->peer, .flags = flags };
	if (body.len < sizeof(message->offer))
		return false;
	memcpy(&message->offer, body.data, sizeof(message->offer));
	behind = (const char *)body.data + sizeof(message->offer);
	if (!message->offer.send)
		return false;
	if (flags == WEFT_RTS_INLINE) {
		message->payload = behind;
		return rest == message->offer.len;
	}
	if (flags == WEFT_RTS_RKEY) {
		message->keyed_for = conn->link->path;
		if (body.len == WEFT_RTS_MAX)
			memcpy(&message->more_rkeys, behind, rest);
		return !rest || body.len == WEFT_RTS_MAX;
	}
	if (flags == WEFT_RTS_IPC) {
		message->keyed_for = conn->link->path;
		message->ipc_handle = behind;
		return rest == sizeof(struct weft_gpu_ipc_handle);
	}
	return !rest && (!flags || (flags == WEFT_RTS_HELD &&
				    message->offer.len <= UINT16_MAX));
}

static int on_offer(struct weft_conn *conn, const struct weft_header *header,
		    const char *body)
{
	struct weft_message message;

	if (!weft_arrive_decode_offer(conn, header->flags,
				      (struct weft_bytes){ body, header->len },
				      &message))
		return -EPROTO;
	message.tag = header->tag;
	message.data = header->data;
	if (message.payload)
		conn->link->path->counters[WEFT_BYTES_RECEIVED] +=
			message.offer.len;
	return weft_recv_offer(conn->worker, &message);
}

/* The operation that @header names, if the peer may name it now. */
static struct weft_op *named_op(const struct weft_conn *conn,
				const struct weft_header *header,
				enum weft_op_state state)
{
	struct weft_op *op = weft_pool_find(&conn->worker->ops, header->tag);

	return op && op->state == state && op->peer == conn->peer ? op : NULL;
}

static int on_pull(struct weft_conn *conn, const struct weft_header *header,
		   const char *body)
{
	struct weft_op *op = named_op(conn, header, WEFT_OP_OFFERED);
	struct weft_cts pull;

	if (!op || header->len != sizeof(pull))
		return -EPROTO;
	memcpy(&pull, body, sizeof(pull));
	op->remote_op = pull.recv;
	if (!pull.len && op->stage && op->stage->shared) {
		weft_conn_park(conn, op, WEFT_OP_TO_ANSWER);
		return 0;
	}
	if (!pull.len || pull.len > op->result.len)
		return -EPROTO;
	if (!(header->flags & WEFT_CTS_FRAGMENTS))
		op->flags &= ~WEFT_OP_IN_PIECES;
	op->result.len = pull.len;
	op->moved = 0;
	weft_conn_park(conn, op, WEFT_OP_TO_STREAM);
	if (op->stage)
		weft_stage_prefetch(op);
	return 0;
}

static int on_data(struct weft_conn *conn, const struct weft_header *header,
		   const char *body)
{
	struct weft_op *op = named_op(conn, header, WEFT_OP_FILLING);

	if (!op || header->len > op->result.len - op->moved)
		return -EPROTO;
	/* After a failed unpack the rest still comes, and is dropped. */
	if (op->result.status != -EIO &&
	    weft_buffer_unpack(&op->buffer, op->moved, body, header->len))
		op->result.status = -EIO;
	conn->link->path->counters[WEFT_BYTES_RECEIVED] += header->len;
	op->moved += header->len;
	if (op->moved < op->result.len)
		return 0;
	if (op->flags & WEFT_OP_SERVED)
		weft_conn_park(conn, op, WEFT_OP_TO_REPLY);
	else
		weft_op_finish(conn->worker, op, 0);
	return 0;
}

static int on_piece(struct weft_conn *conn, const struct weft_header *header,
		    const char *body)
{
	struct weft_op *op = named_op(conn, header, WEFT_OP_FILLING);
	struct weft_message offer;

	if (!op || header->flags & ~WEFT_RTS_RKEY ||
	    !weft_arrive_decode_offer(conn, header->flags,
				      (struct weft_bytes){ body, header->len },
				      &offer))
		return -EPROTO;
	return weft_pieces_take(conn, op, &offer);
}

static int on_end(struct weft_conn *conn, const struct weft_header *header,
		  enum weft_op_state state, int status)
{
	struct weft_op *op = named_op(conn, header, state);

	if (!op)
		return -EPROTO;
	weft_op_finish(conn->worker, op, status);
	return 0;
}

static int on_done(struct weft_conn *conn, const struct weft_header *header)
{
	const struct weft_op *op = named_op(conn, header, WEFT_OP_FILLING);
	const bool has_all = op && op->stage && op->moved == op->result.len;

	return on_end(conn, header, has_all ? WEFT_OP_FILLING : WEFT_OP_OFFERED,
		      0);
}

static void on_bye(struct weft_conn *conn, const struct weft_header *header)
{
	if (header->flags & WEFT_DISCONNECT_FINAL)
		weft_link_abort(conn, -ESHUTDOWN, "it has closed its worker");
	else
		weft_link_step(conn, WEFT_CM_GOT_DISCONNECT);
}

static int on_record(struct weft_conn *conn, const struct weft_header *header,
		     const char *body)
{
	switch (header->type) {
	case WEFT_RECORD_EAGER:
		conn->link->path->counters[WEFT_BYTES_RECEIVED] += header->len;
		return weft_recv_eager(conn->worker, conn->peer, *header, body);
	case WEFT_RECORD_RTS:
		return on_offer(conn, header, body);
	case WEFT_RECORD_CTS:
		return on_pull(conn, header, body);
	case WEFT_RECORD_DATA:
		return on_data(conn, header, body);
	case WEFT_RECORD_FRAGMENT:
		return on_piece(conn, header, body);
	case WEFT_RECORD_ABORT:
		return on_end(conn, header, WEFT_OP_FILLING, -EIO);
	case WEFT_RECORD_FIN:
		return on_done(conn, header);
	case WEFT_RECORD_XOFF:
	case WEFT_RECORD_XON:
		conn->held = header->type == WEFT_RECORD_XOFF;
		return 0;
	case WEFT_RECORD_DISCONNECT:
		on_bye(conn, header);
		return 0;
	case WEFT_RECORD_PUT:
	case WEFT_RECORD_GET:
	case WEFT_RECORD_ATOMIC:
		return weft_serve(conn, header, body);
	case WEFT_RECORD_RESULT:
		return weft_access_result(conn, header, body);
	default:
		return -EPROTO;
	}
}

WEFT_APART static void drop_link(struct weft_conn *conn, int err)
{
	conn->worker->ctx.counters[WEFT_COUNTER_BAD_PACKETS] += err == -EPROTO;
	weft_link_abort(conn, err,
			err == -EPROTO
				? "it sent a malformed packet"
				: "there is no memory to store its message");
}

/* The fast path. Return: the size of the record at @at if it took it, or 0. */
static inline size_t take_quickly(struct weft_worker *worker,
				  const struct weft_link *link, const char *at,
				  size_t left)
{
	struct weft_header header;

	if (weft_unlikely(left < WEFT_HEADER))
		return 0;
	/* A copy, since a peer could change shared memory under us. */
	memcpy(&header, at, WEFT_HEADER);
	if (weft_unlikely(header.type != WEFT_RECORD_EAGER ||
			  header.len > left - WEFT_HEADER ||
			  !weft_recv_quickly(worker, link->conn->peer, header,
					     at + WEFT_HEADER)))
		return 0;
	link->path->counters[WEFT_BYTES_RECEIVED] += header.len;
	return WEFT_HEADER + header.len;
}

/* The same for any record. Return: 0 once the link is gone. */
WEFT_APART static size_t take(const struct weft_link *link, const char *at,
			      size_t left)
{
	struct weft_conn *conn = link->conn;
	struct weft_header header = { 0 };
	int err = -EPROTO;

	if (left >= WEFT_HEADER) {
		memcpy(&header, at, WEFT_HEADER);
		if (header.len <= left - WEFT_HEADER)
			err = on_record(conn, &header, at + WEFT_HEADER);
	}
	if (err)
		drop_link(conn, err);
	return link->conn ? WEFT_HEADER + header.len : 0;
}

/* Data stands in for a CONFIRM that was lost or overtaken. */
WEFT_APART static bool confirm(const struct weft_link *link)
{
	weft_link_step(link->conn, WEFT_CM_CONFIRMED);
	if (link->conn && !link->conn->connected)
		drop_link(link->conn, -EPROTO);
	return link->conn;
}

void weft_arrive(struct weft_worker *worker, const struct weft_link *link,
		 struct weft_bytes packet)
{
	const char *at = packet.data;

	if (weft_unlikely(!link->conn->connected) && !confirm(link))
		return;
	link->conn->heard = true;
	for (size_t left = packet.len, size; left; left -= size, at += size) {
		size = take_quickly(worker, link, at, left);
		if (weft_unlikely(!size) && !(size = take(link, at, left)))
			return;
	}
}
