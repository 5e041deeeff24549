/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a protocol plugs into this folder, which calls upwards only through the
 * tables below. A protocol supplies:
 *
 *  - a kind for each sort of operation that it makes, and the states that its
 *    operations pass through (op.h);
 *  - a handler for each type of record that it receives;
 *  - hooks, if it keeps state of its own for each connection.
 */
#ifndef WEFT_NET_CONN_PROTOCOL_H
#define WEFT_NET_CONN_PROTOCOL_H

#include "core/log.h"
#include "net/conn/wire.h"

struct weft_conn;

/*
 * A record that has arrived. On shared memory the peer can still write to
 * @body, so a handler copies each field before it checks it.
 */
struct weft_record {
	struct weft_header header;
	const char *body;
};

/* What we need of a peer, with the most pressing last: see demand.h. */
enum weft_ask {
	WEFT_ASKS_NOTHING,
	WEFT_ASKS_MATCH,  /* an answer that waits for its program's receive */
	WEFT_ASKS_ROOM,	  /* to take packets off a full link */
	WEFT_ASKS_ANSWER, /* for an operation of ours that awaits it */
	WEFT_ASKS_ACTION, /* for which no operation of ours waits */
};

struct weft_record_type {
	uint8_t type; /* zero ends a list of types */
	enum weft_ask asks;
	const char *name;
	/* Return: 0, or -EPROTO or -ENOMEM, either of which fails the peer. */
	int (*handle)(struct weft_conn *conn, const struct weft_record *record);
	/* Optional: its fields, for the trace. The body may be too short. */
	void (*describe)(const struct weft_record *record,
			 struct weft_text *text);
};

/* How many protocols may have hooks, and the room of each in a connection. */
#define WEFT_PROTOCOL_SLOTS 2
#define WEFT_PROTOCOL_ROOM 48

/* Each is optional. */
struct weft_protocol_hooks {
	void (*conn_created)(struct weft_conn *conn);
	void (*conn_freed)(struct weft_conn *conn);
	void (*link_closed)(struct weft_conn *conn);

	/*
	 * Called before the connection's queues are failed, for operations that
	 * need more than weft_op_finish(). Return: whether it ended any.
	 */
	bool (*peer_failed)(struct weft_conn *conn, int status);

	/* Whether the peer awaits an answer that no operation of ours owes. */
	bool (*owes_answer)(const struct weft_conn *conn);

	/* Whether its part differs from a new one, so that it cannot be parked.
	 */
	bool (*has_state)(const struct weft_conn *conn);
};

static inline struct weft_bytes
weft_record_body(const struct weft_record *record)
{
	return (struct weft_bytes){ record->body, record->header.len };
}

#endif
