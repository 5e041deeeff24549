/* SPDX-License-Identifier: BSD-3-Clause */
/* What the sender's files share: its states, and how a short message leaves. */
#ifndef WEFT_NET_TAG_SEND_H
#define WEFT_NET_TAG_SEND_H

#include "net/tag/state.h"

/* A payload of this size costs the receiver no more than an RTS does. */
#define WEFT_TINY_PAYLOAD \
	(sizeof(struct weft_rts_message) - sizeof(struct weft_message))

/* What an XOFF has set up: see backlog.h. */
struct weft_backlog {
	struct weft_conn *conn;
	struct weft_wants wants;
	uint64_t released; /* sends of a lower order may leave */
	uint64_t examined; /* those of a lower one are buffered, if they can be
			    */

	unsigned int ticks; /* that are left of the wait for an XON */
	bool buffering;	    /* the wait for an XON has been given up */
	size_t full_at; /* the bytes buffered when there was no room for more */
	struct weft_list in_timers;
	uint64_t due;
};

/* A caller's send. Once its RTS is out, it has the states of rndv/. */
extern const struct weft_rndv_kind weft_send_kind;
extern const struct weft_op_state weft_send_backlogged;
extern const struct weft_op_state weft_send_unsent;

static inline bool weft_send_is_unsent(const struct weft_op *op)
{
	return op->state == &weft_send_unsent ||
	       op->state == &weft_send_backlogged;
}

/*
 * Return: the XOFF that we obey, or NULL. Before a disconnect we obey none,
 * since sends that have completed must arrive.
 */
static inline struct weft_backlog *
weft_backlog_in_force(const struct weft_conn *conn)
{
	return conn->peer->leaving ? NULL : weft_tag_conn(conn)->backlog;
}

/* Write the RTS of a short @op whose payload stays. Return: its size. */
size_t weft_send_write_held(struct weft_conn *conn, struct weft_op *op,
			    char *to);

#endif
