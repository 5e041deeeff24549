/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Waking a peer on demand. A peer whose program computes makes no progress, and
 * its service thread sleeps. The side that is kept waiting knows that, so it
 * sends a WAKE once the peer has been silent for the path's patience. Like any
 * cm_msg, that arrives on a descriptor that the service thread always watches.
 *
 * A WAKE that is lost only costs time, since housekeeping makes progress too.
 */
#ifndef WEFT_NET_CONN_DEMAND_H
#define WEFT_NET_CONN_DEMAND_H

#include "net/conn/conn.h"

/* Call for each record that has been written, with its first byte. */
void weft_demand_note_record(struct weft_conn *conn, uint8_t type);

/* Call after each attempt to transmit. @moved says whether anything left. */
void weft_demand_note_transmit(struct weft_conn *conn, bool moved);

/* Send the WAKEs that were due @slack ago. Return: when the next one may be. */
uint64_t weft_demand_review(struct weft_transport *transport, uint64_t now,
			    uint64_t slack);

/* Whether an exchange is under way with any peer on @path. */
bool weft_demand_is_open(struct weft_path *path);

#endif
