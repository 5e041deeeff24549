/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A long message in pieces, for a sender that caches no registrations. Each
 * piece is an operation of its own on both sides, offered and read like any
 * message, so one is being registered while others are being read.
 */
#ifndef WEFT_NET_PIECES_H
#define WEFT_NET_PIECES_H

#include "net/conn.h"

/* Whether @op's buffer could be sent or received in pieces. */
bool weft_pieces_fit(const struct weft_conn *conn, const struct weft_op *op);

/* Return: the next piece of the send @op, or NULL to copy the rest. */
struct weft_op *weft_pieces_cut(struct weft_conn *conn, struct weft_op *op);

/* Read the next piece of the receive @op. Return: 0, -EPROTO or -ENOMEM. */
int weft_pieces_take(struct weft_conn *conn, struct weft_op *op,
		     const struct weft_message *offer);

/* An operation with WEFT_OP_PIECE has completed. Frees it. */
void weft_pieces_ended(struct weft_worker *worker, struct weft_op *piece);

#endif
