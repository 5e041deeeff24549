/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Coalescing, on paths where each packet costs a system call or a doorbell.
 *
 * The first short record after a pass of progress leaves at once, so latency
 * does not suffer. Those that follow it without a pass in between are held in
 * the outbox until they fill a packet, or until the next pass. If the caller
 * makes none, the service thread does.
 */
#ifndef WEFT_NET_CONN_COALESCE_H
#define WEFT_NET_CONN_COALESCE_H

#include "net/conn/service.h"
#include "net/conn/transmit.h"

/* Whether a record with a body of @len bytes should be held back. */
static inline bool weft_should_coalesce(const struct weft_transport *transport,
					const struct weft_conn *conn,
					uint32_t flags, size_t len)
{
	return conn->open && conn->link->path->coalesces &&
	       !(flags & WEFT_BLOCKING) &&
	       conn->sent_in == weft_transport_passes(transport) &&
	       len <= conn->eager_limit / 4;
}

/* A caller has put such a record in the outbox: hold it back, or send it. */
static inline void weft_coalesce_or_send(struct weft_conn *conn, uint32_t flags,
					 size_t len)
{
	struct weft_transport *transport = conn->transport;

	if (weft_should_coalesce(transport, conn, flags, len)) {
		conn->coalesced += WEFT_HEADER + len;
		if (conn->coalesced + WEFT_HEADER + len <=
		    conn->link->path->max_packet) {
			atomic_store_explicit(&transport->coalescing, true,
					      memory_order_relaxed);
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
