// SPDX-License-Identifier: BSD-3-Clause
/* Which record each step of an operation takes, and where that leaves it. */
#include "net/record.h"

#include "net/direct.h"
#include "net/pieces.h"
#include "net/read.h"
#include "net/worker.h"

static bool is_short(const struct weft_conn *conn, const struct weft_op *op)
{
	return op->result.len <= conn->eager_limit;
}

/* An atomic's old value must be in its RESULT, whatever the eager limit. */
static bool is_short_access(const struct weft_conn *conn,
			    const struct weft_op *op)
{
	return is_short(conn, op) || op->result.len <= sizeof(uint64_t);
}

/* For any record but a message's first. */
WEFT_APART static size_t step_size(const struct weft_conn *conn,
				   const struct weft_op *op)
{
	const size_t bytes =
		is_short_access(conn, op) ? op->result.len : WEFT_RTS_MAX;

	if (op->state == WEFT_OP_TO_ANSWER)
		return WEFT_HEADER;
	if (op->state == WEFT_OP_TO_PULL)
		return WEFT_HEADER + sizeof(struct weft_cts);
	if (op->state == WEFT_OP_TO_REPLY)
		return WEFT_HEADER + (op->flags & WEFT_OP_SEND ? bytes : 0);
	if (op->access.request.type == WEFT_RECORD_ATOMIC)
		return WEFT_REQUEST + sizeof(struct weft_operands);
	return WEFT_REQUEST +
	       (op->flags & WEFT_OP_SEND ? bytes : sizeof(uint64_t));
}

size_t weft_record_size(const struct weft_conn *conn, const struct weft_op *op)
{
	if (op->state != WEFT_OP_TO_SEND)
		return step_size(conn, op);
	if (!is_short(conn, op))
		return op->stage ? WEFT_ENVELOPE +
					   sizeof(struct weft_gpu_ipc_handle)
				 : WEFT_HEADER + WEFT_RTS_MAX;
	if (conn->held)
		return WEFT_ENVELOPE;
	return op->result.len +
	       (op->flags & WEFT_SEND_SYNC ? WEFT_ENVELOPE : WEFT_HEADER);
}

size_t weft_record_offer(struct weft_conn *conn, struct weft_op *op, char *to,
			 struct weft_header *header)
{
	struct weft_rts offer = { .len = op->result.len, .send = op->slot.id };
	size_t size = sizeof(offer);

	if (weft_pieces_fit(conn, op) &&
	    !weft_cache_works(conn->link->path->cache)) {
		op->flags |= WEFT_OP_IN_PIECES;
	} else if (weft_read_prepare(conn, op, WEFT_MR_SOURCE)) {
		const struct weft_mr *mr = op->mr;

		header->flags = WEFT_RTS_RKEY;
		offer.address =
			(uintptr_t)op->buffer.base - (mr ? mr->origin : 0);
		offer.key = mr ? mr->key : 0;
		if (mr && mr->more_rkeys) {
			memcpy(to + size, &mr->more_rkeys,
			       sizeof(mr->more_rkeys));
			size = WEFT_RTS_MAX;
		}
	} else if (op->stage && weft_direct_share(conn, op, to + size)) {
		header->flags = WEFT_RTS_IPC;
		offer.address = (uintptr_t)op->buffer.base;
		size += sizeof(struct weft_gpu_ipc_handle);
	}
	memcpy(to, &offer, sizeof(offer));
	return size;
}

static inline bool pack_whole(struct weft_conn *conn, struct weft_op *op,
			      char *to)
{
	for (size_t done = 0; done < op->result.len;) {
		const ssize_t packed =
			weft_record_pack(conn->link, &op->buffer, done,
					 to + done, op->result.len - done);

		if (packed < 0) {
			weft_op_finish(conn->worker, op, (int)packed);
			return false;
		}
		done += (size_t)packed;
	}
	conn->link->path->counters[WEFT_BYTES_SENT] += op->result.len;
	return true;
}

static size_t put_message(struct weft_conn *conn, struct weft_op *op, char *to,
			  bool whole)
{
	const bool sync = op->flags & WEFT_SEND_SYNC;
	struct weft_header header = {
		.type = WEFT_RECORD_RTS,
		.data = op->result.data,
		.tag = op->result.tag,
	};
	struct weft_rts offer = { .len = op->result.len, .send = op->slot.id };

	if (whole &&
	    !pack_whole(conn, op, to + (sync ? WEFT_ENVELOPE : WEFT_HEADER)))
		return 0;
	if (whole && !sync) {
		header.type = WEFT_RECORD_EAGER;
		weft_op_finish(conn->worker, op, 0);
		return weft_record_put(to, header, NULL, 0, offer.len);
	}
	weft_conn_park(conn, op, WEFT_OP_OFFERED);
	if (!is_short(conn, op)) {
		const size_t len =
			weft_record_offer(conn, op, to + WEFT_HEADER, &header);

		return weft_record_put(to, header, NULL, 0, len);
	}
	if (whole)
		header.flags = WEFT_RTS_INLINE;
	else if (!sync)
		header.flags = WEFT_RTS_HELD;
	return weft_record_put(to, header, &offer, sizeof(offer),
			       whole ? offer.len : 0);
}

static size_t put_request(struct weft_conn *conn, struct weft_op *op, char *to,
			  bool whole)
{
	const struct weft_request *request = &op->access.request;
	struct weft_header header = {
		.type = request->type,
		.flags = request->flags,
		.data = request->mr,
		.tag = op->slot.id,
	};
	const uint64_t bytes = op->result.len;
	enum weft_op_state next = WEFT_OP_ASKED;
	char *tail = to + WEFT_REQUEST;
	size_t len = bytes;

	if (header.type == WEFT_RECORD_ATOMIC) {
		len = sizeof(request->operands);
		memcpy(tail, &request->operands, len);
	} else if (header.type == WEFT_RECORD_GET) {
		next = WEFT_OP_FILLING;
		len = sizeof(bytes);
		memcpy(tail, &bytes, len);
	} else if (!whole) {
		next = WEFT_OP_OFFERED;
		len = weft_record_offer(conn, op, tail, &header);
	} else if (pack_whole(conn, op, tail)) {
		header.flags = WEFT_RTS_INLINE;
	} else {
		return 0;
	}
	weft_conn_park(conn, op, next);
	return weft_record_put(to, header, &request->place,
			       sizeof(request->place), len);
}

static size_t put_result(struct weft_conn *conn, struct weft_op *op, char *to,
			 bool whole)
{
	struct weft_header header = {
		.type = WEFT_RECORD_RESULT,
		.data = op->served.refusal,
		.tag = op->remote_op,
	};
	size_t len = op->flags & WEFT_OP_SEND ? op->result.len : 0;

	if (whole || !len) {
		/* A region is contiguous, so this cannot fail. */
		if (len)
			pack_whole(conn, op, to + WEFT_HEADER);
		weft_op_finish(conn->worker, op, 0);
		return weft_record_put(to, header, NULL, 0, len);
	}
	len = weft_record_offer(conn, op, to + WEFT_HEADER, &header);
	/* If it cannot be read, the GET has said all that a PULL would. */
	weft_conn_park(conn, op,
		       header.flags ? WEFT_OP_OFFERED : WEFT_OP_TO_STREAM);
	return header.flags ? weft_record_put(to, header, NULL, 0, len) : 0;
}

WEFT_APART static size_t put_step(struct weft_conn *conn, struct weft_op *op,
				  char *to, bool fits)
{
	struct weft_header header = { .type = WEFT_RECORD_FIN };
	struct weft_cts pull = { .recv = op->slot.id };
	const bool whole = fits && is_short_access(conn, op);

	if (op->state == WEFT_OP_TO_ASK)
		return put_request(conn, op, to, whole);
	if (op->state == WEFT_OP_TO_REPLY)
		return put_result(conn, op, to, whole);
	header.tag = op->remote_op;
	if (op->state == WEFT_OP_TO_ANSWER) {
		weft_op_finish(conn->worker, op, 0);
		return weft_record_put(to, header, NULL, 0, 0);
	}
	header.type = WEFT_RECORD_CTS;
	pull.len = op->result.len - op->moved;
	if (weft_pieces_fit(conn, op)) {
		op->flags |= WEFT_OP_IN_PIECES;
		header.flags = WEFT_CTS_FRAGMENTS;
	}
	weft_conn_park(conn, op, WEFT_OP_FILLING);
	return weft_record_put(to, header, &pull, sizeof(pull), 0);
}

size_t weft_record_write(struct weft_conn *conn, struct weft_op *op, char *to,
			 bool fits)
{
	if (op->state != WEFT_OP_TO_SEND)
		return put_step(conn, op, to, fits);
	return put_message(conn, op, to,
			   fits && !conn->held && is_short(conn, op));
}

struct weft_op *weft_record_next(struct weft_conn *conn)
{
	struct weft_op *op;

	if (weft_list_empty(&conn->outbox))
		return NULL;
	op = weft_op_at(conn->outbox.next);
	if (weft_unlikely(op->stage) && op->flags & WEFT_OP_SEND &&
	    is_short_access(conn, op) && !weft_stage_ready(op))
		return NULL;
	return op;
}
