/* SPDX-License-Identifier: BSD-3-Clause */
/* The origin's half of an access: a put, a get or an atomic. */
#ifndef WEFT_NET_ACCESS_H
#define WEFT_NET_ACCESS_H

#include "net/conn.h"

/* Act on a RESULT record. Return: 0 or -EPROTO. */
int weft_access_result(struct weft_conn *conn, const struct weft_header *header,
		       const char *body);

/* An operation with WEFT_OP_ACCESS has completed. Frees a quiet one. */
void weft_access_ended(struct weft_worker *worker, struct weft_op *op);

#endif
