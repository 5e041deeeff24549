// SPDX-License-Identifier: BSD-3-Clause
/* Filling packets: with records from the outbox, and with the data of streams.
 */
#include "net/transmit.h"

#include "net/pieces.h"
#include "net/read.h"
#include "net/record.h"
#include "net/worker.h"

/* Per turn, so that one long message cannot keep us from polling. */
enum {
	MAX_PACKETS = 16
};

static bool send_header(struct weft_conn *conn, struct weft_header header)
{
	struct weft_link *link = conn->link;
	size_t room = WEFT_HEADER;
	char *to = link->path->ops->reserve(link, &room);

	if (to)
		link->path->ops->commit(link,
					weft_record_put(to, header, NULL, 0, 0),
					header.type == WEFT_RECORD_DISCONNECT);
	return to;
}

bool weft_transmit_goodbye(struct weft_conn *conn)
{
	const bool final = conn->worker->phase != WEFT_RUNNING &&
			   !weft_conn_has_work(conn);

	return send_header(conn,
			   (struct weft_header){
				   .type = WEFT_RECORD_DISCONNECT,
				   .flags = final ? WEFT_DISCONNECT_FINAL : 0,
			   });
}

static bool send_flow(struct weft_conn *conn)
{
	const uint8_t type =
		conn->told_to_hold ? WEFT_RECORD_XON : WEFT_RECORD_XOFF;

	if (!send_header(conn, (struct weft_header){ .type = type }))
		return false;
	conn->told_to_hold = !conn->told_to_hold;
	return true;
}

/* Fill one packet from the outbox. */
static bool send_records(struct weft_conn *conn)
{
	struct weft_link *link = conn->link;
	struct weft_op *op = weft_record_next(conn);
	size_t size, room, used = 0;
	char *to;

	if (!op)
		return false;
	room = size = weft_record_size(conn, op);
	to = link->path->ops->reserve(link, &room);
	if (!to)
		return false;
	do {
		used += weft_record_write(conn, op, to + used, size <= room);
		op = weft_record_next(conn);
		size = op ? weft_record_size(conn, op) : 0;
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
	packed = weft_record_pack(conn->link, &op->buffer, op->moved,
				  to + WEFT_HEADER,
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
	link->path->ops->commit(
		link, weft_record_put(to, header, NULL, 0, (size_t)packed),
		false);
	return true;
}

static bool send_piece(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_link *link = conn->link;
	struct weft_header header = { .type = WEFT_RECORD_FRAGMENT,
				      .tag = op->remote_op };
	size_t room = WEFT_HEADER + WEFT_RTS_MAX;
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
	len = weft_record_offer(conn, piece, to + WEFT_HEADER, &header);
	link->path->ops->commit(link, weft_record_put(to, header, NULL, 0, len),
				false);
	return true;
}

static bool send_stream(struct weft_conn *conn)
{
	struct weft_op *op;

	if (weft_list_empty(&conn->streams))
		return false;
	op = weft_op_at(conn->streams.next);
	if (op->state == WEFT_OP_TO_READ)
		return weft_read_start(conn, op);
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
