/* SPDX-License-Identifier: BSD-3-Clause */
/* The receiving half of the protocol. */
#ifndef WEFT_NET_ARRIVE_H
#define WEFT_NET_ARRIVE_H

#include "net/conn.h"

/* Act on each record of a packet. A bad one costs @link and nothing else. */
void weft_arrive(struct weft_worker *worker, const struct weft_link *link,
		 struct weft_bytes packet);

/* Fill @message from a weft_rts and what follows. Return: whether sound. */
bool weft_arrive_decode_offer(const struct weft_conn *conn, uint8_t flags,
			      struct weft_bytes body,
			      struct weft_message *message);

#endif
