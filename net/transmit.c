// SPDX-License-Identifier: BSD-3-Clause
/* The sending half of the protocol. */
#include "net/transmit.h"

#include <errno.h>

#include "net/direct.h"
#include "net/link.h"
#include "net/pieces.h"
#include "net/worker.h"

/* Per turn, so that one long message cannot keep us from polling. */
enum {
	MAX_PACKETS = 16,
	MAX_READS = 8
};

/* Write a record. Return: its size. */
static size_t put(char *to, struct weft_header header, const void *body,
		  size_t body_len, size_t payload_len)
{
	header.len = (uint16_t)(body_len + payload_len);
	memcpy(to, &header, WEFT_HEADER);
	weft_copy(to + WEFT_HEADER, body, body_len);
	return WEFT_HEADER + header.len;
}

static ssize_t pack(struct weft_link *link, struct weft_buffer *buffer,
		    size_t offset, void *to, size_t len)
{
	if (buffer->layout)
		return weft_layout_pack(buffer, offset, to, len);
	weft_link_fill(link, to, buffer->base + offset, len);
	return (ssize_t)len;
}

static bool send_header(struct weft_conn *conn, struct weft_header header)
{
	struct weft_link *link = conn->link;
	size_t room = WEFT_HEADER;
	char *to = link->path->ops->reserve(link, &room);

	if (to)
		link->path->ops->commit(link, put(to, header, NULL, 0, 0),
					header.type == WEFT_RECORD_BYE);
	return to;
}

bool weft_transmit_goodbye(struct weft_conn *conn)
{
	const bool final = conn->worker->phase != WEFT_RUNNING &&
			   !weft_conn_has_work(conn);

	return send_header(conn, (struct weft_header){
					 .type = WEFT_RECORD_BYE,
					 .flags = final ? WEFT_BYE_FINAL : 0,
				 });
}

static bool send_flow(struct weft_conn *conn)
{
	const uint8_t type =
		conn->told_to_hold ? WEFT_RECORD_RESUME : WEFT_RECORD_HOLD;

	if (!send_header(conn, (struct weft_header){ .type = type }))
		return false;
	conn->told_to_hold = !conn->told_to_hold;
	return true;
}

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
		is_short_access(conn, op) ? op->result.len : WEFT_OFFER_MAX;

	if (op->state == WEFT_OP_TO_ANSWER)
		return WEFT_HEADER;
	if (op->state == WEFT_OP_TO_PULL)
		return WEFT_HEADER + sizeof(struct weft_pull);
	if (op->state == WEFT_OP_TO_REPLY)
		return WEFT_HEADER + (op->flags & WEFT_OP_SEND ? bytes : 0);
	if (op->access.request.type == WEFT_RECORD_ATOMIC)
		return WEFT_REQUEST + sizeof(struct weft_operands);
	return WEFT_REQUEST +
	       (op->flags & WEFT_OP_SEND ? bytes : sizeof(uint64_t));
}

/* The size of the record that @op would like to send next. */
static size_t record_size(const struct weft_conn *conn,
			  const struct weft_op *op)
{
	if (op->state != WEFT_OP_TO_SEND)
		return step_size(conn, op);
	if (!is_short(conn, op))
		return op->stage
			       ? WEFT_ENVELOPE + sizeof(struct weft_gpu_ticket)
			       : WEFT_HEADER + WEFT_OFFER_MAX;
	if (conn->held)
		return WEFT_ENVELOPE;
	return op->result.len +
	       (op->flags & WEFT_SEND_SYNC ? WEFT_ENVELOPE : WEFT_HEADER);
}

/* Return: whether the path can read into or out of @op's buffer. */
static bool prepare_read(struct weft_conn *conn, struct weft_op *op,
			 enum weft_access access)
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
		op->region = weft_cache_get(path->cache, op->buffer.base,
					    op->result.len, access);
		path->host->counters[WEFT_COUNTER_COPY_FALLBACKS] +=
			!op->region;
	}
	return op->region;
}

/* Offer a long @op, with keys if the peer can read it. Return: the size. */
static size_t put_offer(struct weft_conn *conn, struct weft_op *op, char *to,
			struct weft_header *header)
{
	struct weft_offer offer = { .len = op->result.len,
				    .send = op->slot.id };
	size_t size = sizeof(offer);

	if (weft_pieces_fit(conn, op) &&
	    !weft_cache_works(conn->link->path->cache)) {
		op->flags |= WEFT_OP_IN_PIECES;
	} else if (prepare_read(conn, op, WEFT_ACCESS_SOURCE)) {
		const struct weft_region *region = op->region;

		header->flags = WEFT_OFFER_KEYED;
		offer.address = (uintptr_t)op->buffer.base -
				(region ? region->origin : 0);
		offer.key = region ? region->key : 0;
		if (region && region->more_keys) {
			memcpy(to + size, &region->more_keys,
			       sizeof(region->more_keys));
			size = WEFT_OFFER_MAX;
		}
	} else if (op->stage && weft_direct_share(conn, op, to + size)) {
		header->flags = WEFT_OFFER_SHARED;
		offer.address = (uintptr_t)op->buffer.base;
		size += sizeof(struct weft_gpu_ticket);
	}
	memcpy(to, &offer, sizeof(offer));
	return size;
}

static inline bool pack_whole(struct weft_conn *conn, struct weft_op *op,
			      char *to)
{
	for (size_t done = 0; done < op->result.len;) {
		const ssize_t packed = pack(conn->link, &op->buffer, done,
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
		.type = WEFT_RECORD_OFFER,
		.data = op->result.data,
		.tag = op->result.tag,
	};
	struct weft_offer offer = { .len = op->result.len,
				    .send = op->slot.id };

	if (whole &&
	    !pack_whole(conn, op, to + (sync ? WEFT_ENVELOPE : WEFT_HEADER)))
		return 0;
	if (whole && !sync) {
		header.type = WEFT_RECORD_EAGER;
		weft_op_finish(conn->worker, op, 0);
		return put(to, header, NULL, 0, offer.len);
	}
	weft_conn_park(conn, op, WEFT_OP_OFFERED);
	if (!is_short(conn, op)) {
		const size_t len =
			put_offer(conn, op, to + WEFT_HEADER, &header);

		return put(to, header, NULL, 0, len);
	}
	if (whole)
		header.flags = WEFT_OFFER_WHOLE;
	else if (!sync)
		header.flags = WEFT_OFFER_HELD;
	return put(to, header, &offer, sizeof(offer), whole ? offer.len : 0);
}

static size_t put_request(struct weft_conn *conn, struct weft_op *op, char *to,
			  bool whole)
{
	const struct weft_request *request = &op->access.request;
	struct weft_header header = {
		.type = request->type,
		.flags = request->flags,
		.data = request->region,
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
		len = put_offer(conn, op, tail, &header);
	} else if (pack_whole(conn, op, tail)) {
		header.flags = WEFT_OFFER_WHOLE;
	} else {
		return 0;
	}
	weft_conn_park(conn, op, next);
	return put(to, header, &request->place, sizeof(request->place), len);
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
		return put(to, header, NULL, 0, len);
	}
	len = put_offer(conn, op, to + WEFT_HEADER, &header);
	/* If it cannot be read, the GET has said all that a PULL would. */
	weft_conn_park(conn, op,
		       header.flags ? WEFT_OP_OFFERED : WEFT_OP_TO_STREAM);
	return header.flags ? put(to, header, NULL, 0, len) : 0;
}

WEFT_APART static size_t put_step(struct weft_conn *conn, struct weft_op *op,
				  char *to, bool fits)
{
	struct weft_header header = { .type = WEFT_RECORD_DONE };
	struct weft_pull pull = { .recv = op->slot.id };
	const bool whole = fits && is_short_access(conn, op);

	if (op->state == WEFT_OP_TO_ASK)
		return put_request(conn, op, to, whole);
	if (op->state == WEFT_OP_TO_REPLY)
		return put_result(conn, op, to, whole);
	header.tag = op->remote_op;
	if (op->state == WEFT_OP_TO_ANSWER) {
		weft_op_finish(conn->worker, op, 0);
		return put(to, header, NULL, 0, 0);
	}
	header.type = WEFT_RECORD_PULL;
	pull.len = op->result.len - op->moved;
	if (weft_pieces_fit(conn, op)) {
		op->flags |= WEFT_OP_IN_PIECES;
		header.flags = WEFT_PULL_PIECES;
	}
	weft_conn_park(conn, op, WEFT_OP_FILLING);
	return put(to, header, &pull, sizeof(pull), 0);
}

/* @fits is false only for a record whose payload must stay behind. */
static size_t put_record(struct weft_conn *conn, struct weft_op *op, char *to,
			 bool fits)
{
	if (op->state != WEFT_OP_TO_SEND)
		return put_step(conn, op, to, fits);
	return put_message(conn, op, to,
			   fits && !conn->held && is_short(conn, op));
}

/* The head of the outbox, unless it still waits for the device. */
static struct weft_op *next_record(struct weft_conn *conn)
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

/* Fill one packet from the outbox. */
static bool send_records(struct weft_conn *conn)
{
	struct weft_link *link = conn->link;
	struct weft_op *op = next_record(conn);
	size_t size, room, used = 0;
	char *to;

	if (!op)
		return false;
	room = size = record_size(conn, op);
	to = link->path->ops->reserve(link, &room);
	if (!to)
		return false;
	do {
		used += put_record(conn, op, to + used, size <= room);
		op = next_record(conn);
		size = op ? record_size(conn, op) : 0;
	} while (op && size <= room - used);
	if (used)
		link->path->ops->commit(link, used, false);
	return true;
}

static bool send_data(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_link *link = conn->link;
	struct weft_header header = { .type = WEFT_RECORD_DATA,
				      .tag = op->remote_op };
	const size_t most = weft_min(op->result.len - op->moved,
				     link->path->max_packet - WEFT_ENVELOPE);
	size_t room = WEFT_HEADER + most;
	char *to = link->path->ops->reserve(link, &room);
	ssize_t packed;

	if (!to)
		return false;
	packed = pack(conn->link, &op->buffer, op->moved, to + WEFT_HEADER,
		      weft_min(most, room - WEFT_HEADER));
	if (packed < 0) {
		header.type = WEFT_RECORD_ABORT;
		weft_op_finish(conn->worker, op, (int)packed);
		packed = 0;
	} else if ((op->moved += (size_t)packed) == op->result.len) {
		op->result.len = op->result.sent_len;
		if (op->flags & WEFT_OP_ACCESS)
			weft_conn_park(conn, op, WEFT_OP_ASKED);
		else
			weft_op_finish(conn->worker, op, 0);
	}
	link->path->counters[WEFT_BYTES_SENT] += (size_t)packed;
	link->path->ops->commit(link, put(to, header, NULL, 0, (size_t)packed),
				false);
	return true;
}

static bool send_piece(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_link *link = conn->link;
	struct weft_header header = { .type = WEFT_RECORD_PIECE,
				      .tag = op->remote_op };
	size_t room = WEFT_HEADER + WEFT_OFFER_MAX;
	char *to = link->path->ops->reserve(link, &room);
	struct weft_op *piece;
	size_t len;

	if (!to)
		return false;
	piece = weft_pieces_cut(conn, op);
	if (!piece) {
		op->flags &= ~WEFT_OP_IN_PIECES;
		return true;
	}
	weft_conn_park(conn, piece, WEFT_OP_OFFERED);
	len = put_offer(conn, piece, to + WEFT_HEADER, &header);
	link->path->ops->commit(link, put(to, header, NULL, 0, len), false);
	return true;
}

static bool start_read(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_path *path = conn->link->path;
	struct weft_read read;

	if (op->keyed_for != path ||
	    !prepare_read(conn, op, WEFT_ACCESS_SINK)) {
		op->moved = 0;
		weft_conn_park(conn, op, WEFT_OP_TO_PULL);
		return true;
	}
	read = (struct weft_read){
		.to = op->buffer.base + op->moved,
		.len = weft_min(op->result.len - op->moved, path->max_read),
		.region = op->region,
		.address = op->remote_address + op->moved,
		.key = op->remote_key,
		.more_keys = op->remote_more_keys,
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

void weft_transmit_read_done(struct weft_worker *worker, struct weft_op *op,
			     int status)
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

static bool send_stream(struct weft_conn *conn)
{
	struct weft_op *op;

	if (weft_list_empty(&conn->streams))
		return false;
	op = weft_op_at(conn->streams.next);
	if (op->state == WEFT_OP_TO_READ)
		return start_read(conn, op);
	if (op->flags & WEFT_OP_IN_PIECES)
		return send_piece(conn, op);
	return (!op->stage || weft_stage_ready(op)) && send_data(conn, op);
}

bool weft_transmit(struct weft_conn *conn)
{
	unsigned int packets = 0;

	conn->burst_bytes = 0;
	if (weft_transmit_flow_due(conn))
		packets += send_flow(conn);
	while (packets < MAX_PACKETS &&
	       (send_records(conn) || send_stream(conn)))
		packets++;
	return packets;
}
