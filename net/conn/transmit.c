// SPDX-License-Identifier: BSD-3-Clause
/* Filling packets from the outbox, and giving the bulk queue its turn. */
#include "net/conn/transmit.h"

#include "net/conn/demand.h"
#include "net/conn/record.h"

enum {
	/* For each call, so that a long message cannot keep us from polling. */
	MAX_PACKETS = 16,
	/* After these, the outbox is long enough to fill whole packets. */
	SMALL_PACKETS = 4,
};

bool weft_transmit_disconnect(struct weft_conn *conn)
{
	const bool final = conn->transport->phase != WEFT_RUNNING &&
			   !weft_conn_has_work(conn);
	const struct weft_header header = {
		.type = WEFT_RECORD_DISCONNECT,
		.flags = final ? WEFT_DISCONNECT_FINAL : 0,
	};
	struct weft_link *link = conn->link;
	size_t room = WEFT_HEADER;
	char *to = link->path->ops->reserve(link, &room);

	if (to)
		link->path->ops->commit(
			link, weft_record_put(to, header, NULL, 0, 0), true);
	/* A peer must be awake to make room for it, too. */
	if (to || !conn->demand.blocked)
		weft_demand_note_record(conn, header.type);
	conn->demand.blocked = !to;
	return to;
}

static bool send_urgent(struct weft_conn *conn)
{
	struct weft_link *link = conn->link;
	size_t room = WEFT_URGENT_MAX;
	char *to = link->path->ops->reserve(link, &room);
	size_t written;

	if (!to)
		return false;
	written = conn->urgent(conn, to);
	weft_demand_note_record(conn, (uint8_t)*to);
	link->path->ops->commit(link, written, false);
	conn->urgent = NULL;
	return true;
}

/* Return: the size of the outbox's first record, or 0 if none is ready. */
static size_t next_record(struct weft_conn *conn, struct weft_op **op)
{
	*op = weft_conn_first(conn, WEFT_QUEUE_OUTBOX);
	return *op ? (*op)->state->size(conn, *op) : 0;
}

/* Fill one packet with as many records as fit, asking for @least bytes. */
static bool send_outbox(struct weft_conn *conn, size_t least)
{
	struct weft_link *link = conn->link;
	struct weft_op *op;
	size_t size = next_record(conn, &op), used = 0;
	size_t room = weft_max(size, least);
	char *to = size ? link->path->ops->reserve(link, &room) : NULL;
	bool stuck;

	if (!to)
		return false;
	do {
		const struct weft_op *current = op;
		const size_t written =
			op->state->write(conn, op, to + used, size <= room);

		if (written)
			weft_demand_note_record(conn, (uint8_t)to[used]);
		used += written;
		size = next_record(conn, &op);
		/* It is short of memory, and may do better in a later pass. */
		stuck = !written && op == current;
	} while (size && size <= room - used && !stuck);
	if (used)
		link->path->ops->commit(link, used, false);
	return used || !stuck;
}

static bool advance_bulk(struct weft_conn *conn)
{
	struct weft_op *op = weft_conn_first(conn, WEFT_QUEUE_BULK);

	return op && op->state->advance(conn, op);
}

bool weft_transmit(struct weft_conn *conn)
{
	unsigned int packets = 0;

	conn->coalesced = 0;
	if (conn->urgent)
		packets += send_urgent(conn);
	for (; packets < MAX_PACKETS; packets++) {
		const size_t least =
			packets < SMALL_PACKETS ? 0 : conn->eager_limit;

		if (!send_outbox(conn, least) && !advance_bulk(conn))
			break;
	}
	weft_demand_note_transmit(conn, packets);
	return packets;
}
