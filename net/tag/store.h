/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeping the messages that no receive has taken yet. */
#ifndef WEFT_NET_TAG_STORE_H
#define WEFT_NET_TAG_STORE_H

#include "net/tag/deliver.h"
#include "net/tag/state.h"

/* Push the step that frees all messages, once no operation is left. */
void weft_store_init(struct weft_tag *tag);

/* Copy @arrival among the unexpected messages. Return: NULL without memory. */
struct weft_message *weft_store_add(struct weft_tag *tag,
				    const struct weft_arrival *arrival);

/*
 * Show an unexpected message to the probe @op, or give it to the receive @op.
 * Return: whether it is still among the unexpected ones.
 */
bool weft_store_give(struct weft_tag *tag, struct weft_op *op,
		     struct weft_message *message);

/*
 * Give a new probe with WEFT_RECV_CLAIM all that it will need when it matches.
 * Return: false without memory.
 */
bool weft_store_prepare_claim(struct weft_tag *tag, struct weft_op *op);

/* Return: the message that a caller's @handle has claimed, or NULL. */
struct weft_message *weft_store_claimed(const struct weft_tag *tag,
					const struct weft_message *handle);

/* Take a claimed message out of its claim, for weft_store_receive(). */
void weft_store_unclaim(struct weft_tag *tag,
			const struct weft_message *handle);

/* Start the receive @op on a message that is neither unexpected nor claimed. */
void weft_store_receive(struct weft_tag *tag, struct weft_op *op,
			struct weft_message *message);

/*
 * Do all that @args asks for with a stored @message, which matches or is its
 * claim, and make no operation. Return: false, with nothing done, if it needs
 * one.
 */
bool weft_store_take_now(struct weft_tag *tag,
			 const struct weft_recv_args *args,
			 struct weft_message *message);

/* Free an unexpected message whose send has been cancelled. */
void weft_store_drop(struct weft_tag *tag, struct weft_message *message);

/* The handler of FLUSH. */
int weft_store_on_flush(struct weft_conn *conn,
			const struct weft_record *record);

#endif
