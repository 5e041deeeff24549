/* SPDX-License-Identifier: BSD-3-Clause */
/* The routes on which a device buffer's bytes never pass through the host. */
#ifndef WEFT_NET_DIRECT_H
#define WEFT_NET_DIRECT_H

#include "net/conn.h"

/* Each takes an operation that has a stage. */

/* Return: whether the path can read into or out of @op's buffer. */
bool weft_direct_register(struct weft_conn *conn, struct weft_op *op,
			  enum weft_mr_access access);

/* The path has read all of a message into @op's buffer. */
void weft_direct_arrived(struct weft_op *op);

/* Return: whether it wrote @to a ticket for a peer on this node. */
bool weft_direct_share(struct weft_conn *conn, struct weft_op *op, void *to);

/* Return: whether it started to copy @message, which has a ticket. */
bool weft_direct_fetch(struct weft_op *op, const struct weft_message *message);
void weft_direct_fetched(struct weft_op *op, int status);

/* Say why @op is staged, if it is long enough for that to matter. */
void weft_direct_explain(struct weft_op *op);

#endif
