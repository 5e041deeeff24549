/* SPDX-License-Identifier: BSD-3-Clause */
/* Bringing receives and messages together. */
#ifndef WEFT_NET_RECV_H
#define WEFT_NET_RECV_H

#include "net/op.h"

/* Match a message that has just arrived, or store it. Return: 0 or -ENOMEM. */
int weft_recv_eager(struct weft_worker *worker, struct weft_peer *peer,
		    struct weft_header header, const void *payload);
int weft_recv_offer(struct weft_worker *worker,
		    const struct weft_message *offer);

/* Start moving @message, which the caller still owns, into @op's buffer. */
void weft_recv_accept(struct weft_worker *worker, struct weft_op *op,
		      const struct weft_message *message);

/* Fetch what is left of @message for @op, and tell the sender, who waits. */
void weft_recv_answer(struct weft_worker *worker, struct weft_op *op,
		      const struct weft_message *message);

/* The same, straight into weft_poll()'s array. Return: whether it could. */
bool weft_recv_quickly(struct weft_worker *worker, struct weft_peer *peer,
		       struct weft_header header, const void *payload);

#endif
