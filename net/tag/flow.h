/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Flow control for unexpected messages, on the receiver's side.
 *
 * Stored messages count against a budget that never grows. Past it, each sender
 * that has more than its share gets an XOFF, and keeps its further messages to
 * itself (backlog.h) until an XON says that the program has taken enough.
 *
 * The program may be waiting for one of those very messages, such as that of a
 * barrier. So an XOFF lists the tags that posted receives and probes want from
 * that sender, and is sent again when they want more. The sender lets a wanted
 * message go, and with it all before it, since MPI's order must hold. Of those
 * it keeps the payloads, so each costs us only an envelope.
 */
#ifndef WEFT_NET_TAG_FLOW_H
#define WEFT_NET_TAG_FLOW_H

#include "net/tag/state.h"

/* Count @bytes that we now store for @conn's peer, or no longer do. */
void weft_flow_charge(struct weft_tag *tag, struct weft_conn *conn,
		      size_t bytes);
void weft_flow_credit(struct weft_tag *tag, struct weft_conn *conn,
		      size_t bytes);

/* A receive or probe has found no message. @peer may be NULL. */
void weft_flow_want(struct weft_tag *tag, const struct weft_peer *peer,
		    struct weft_pattern pattern);

/* Have the records sent that @flow_due and @flush_due of @conn stand for. */
void weft_flow_send_due(struct weft_conn *conn);

#endif
