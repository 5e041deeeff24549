/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link is a connection's channel on one path. The state machine in cm/ says
 * when to open and close one and what to send; this carries that out.
 */
#ifndef WEFT_NET_CONN_LINK_H
#define WEFT_NET_CONN_LINK_H

#include "net/conn/cm_msg.h"

static inline bool weft_conn_is_to_self(const struct weft_conn *conn)
{
	return conn->peer->by_id.key == conn->transport->ctx.id;
}

/* Return: false if a path asks for new links to wait, so nothing was done. */
bool weft_link_connect(struct weft_conn *conn);

/* Each of these feeds the state machine an event. */
void weft_link_step(struct weft_conn *conn,
		    enum weft_cm_event event) WEFT_NOINLINE;
void weft_link_receive(struct weft_conn *conn, const struct weft_cm_msg *msg);

/* Send the handshake retries that are due. Return: when the next one is. */
uint64_t weft_link_expire(struct weft_transport *transport, uint64_t now);

/*
 * Note evidence that the link is broken. Such evidence can overtake the peer's
 * last packets, among them the DISCONNECT of an orderly close, so the link
 * stays until they have been read. @why must be a constant string.
 */
void weft_link_suspect(struct weft_conn *conn, int status, const char *why);

/* Break a suspect link, once a poll has found no further packet on it. */
void weft_link_break_if_drained(struct weft_conn *conn);

/* Close the link now and fail the peer. */
void weft_link_abort(struct weft_conn *conn, int status, const char *why);

#endif
