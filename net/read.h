/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading a long message out of the sender's buffer. */
#ifndef WEFT_NET_READ_H
#define WEFT_NET_READ_H

#include "net/conn.h"

/* Return: whether the path can read into or out of @op's buffer. */
bool weft_read_prepare(struct weft_conn *conn, struct weft_op *op,
		       enum weft_mr_access access);

/* Start the next read, or fall back to a pull. Return: false for "not now". */
bool weft_read_start(struct weft_conn *conn, struct weft_op *op);

void weft_read_done(struct weft_worker *worker, struct weft_op *op, int status);

#endif
