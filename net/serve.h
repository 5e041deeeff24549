/* SPDX-License-Identifier: BSD-3-Clause */
/* The target's half of an access. */
#ifndef WEFT_NET_SERVE_H
#define WEFT_NET_SERVE_H

#include "net/conn.h"

/* Act on a PUT, GET or ATOMIC record. Return: 0, -EPROTO or -ENOMEM. */
int weft_serve(struct weft_conn *conn, const struct weft_header *header,
	       const char *body);

/* An operation with WEFT_OP_SERVED has completed. Frees it. */
void weft_serve_ended(struct weft_worker *worker, struct weft_op *op);

#endif
