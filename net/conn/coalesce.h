/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Coalescing, on paths where each packet costs a system call or a doorbell.
 *
 * The first short record after a pass of progress leaves at once, so latency
 * does not suffer. Those that follow it without a pass in between are held in
 * the outbox until they fill a packet, or until the next pass. If the caller
 * makes none, the service thread does.
 *
 * A longer message has more to gain from travelling while the caller computes,
 * as in a halo exchange. Its record is held only once a burst has shown itself
 * to be a stream.
 */
#ifndef WEFT_NET_CONN_COALESCE_H
#define WEFT_NET_CONN_COALESCE_H

#include "net/conn/service.h"
#include "net/conn/transmit.h"

/* Longer messages that leave at once behind the first of a burst. */
#define WEFT_COALESCE_PRELUDE 3

/* Whether a record with a body of @len bytes could share the next packet. */
static inline bool weft_may_coalesce(const struct weft_transport *transport,
				     const struct weft_conn *conn,
				     uint32_t flags, size_t len)
{
	return conn->open && conn->link->path->coalesces &&
	       !(flags & WEFT_BLOCKING) &&
	       conn->sent_in == weft_transport_passes(transport) &&
	       2 * (WEFT_HEADER + len) <= conn->link->path->max_packet;
}

/* Count a longer message. Return: whether its burst is past the prelude. */
static inline bool weft_coalesce_is_stream(struct weft_conn *conn)
{
	if (conn->burst.pass != conn->sent_in) {
		conn->burst.pass = conn->sent_in;
		conn->burst.count = 0;
	}
	return ++conn->burst.count > WEFT_COALESCE_PRELUDE;
}

/*
 * A caller has put a record with a body of @len bytes in the outbox, for a
 * message of @message_len: hold it back, or send it.
 */
static inline void weft_coalesce_or_send(struct weft_conn *conn, uint32_t flags,
					 size_t len, size_t message_len)
{
	struct weft_transport *transport = conn->transport;

	if (weft_may_coalesce(transport, conn, flags, len) &&
	    (message_len <= conn->eager_limit / 4 ||
	     weft_coalesce_is_stream(conn))) {
		conn->coalesced += WEFT_HEADER + len;
		if (conn->coalesced + WEFT_HEADER + len <=
		    conn->link->path->max_packet) {
			transport->coalescing = true;
			return;
		}
	}
	conn->sent_in = weft_transport_passes(transport);
	if (conn->open)
		weft_transmit(conn);
	else
		weft_conn_service_all(transport);
}

#endif
