/* SPDX-License-Identifier: BSD-3-Clause */
/* Giving a message to the receive that it has matched. */
#ifndef WEFT_NET_TAG_DELIVER_H
#define WEFT_NET_TAG_DELIVER_H

#include "net/tag/message.h"

/* A message as its record gives it. It points into the packet. */
struct weft_arrival {
	struct weft_envelope envelope;
	const void *payload;		       /* NULL if it is at the sender */
	const struct weft_rndv_source *source; /* NULL without an RTS */
	uint8_t flags;			       /* of the RTS */
};

/*
 * Fill in the result of a receive that has room for @room bytes. Field by
 * field, since an initialiser is built on the stack, and copying it from there
 * stalls on store forwarding.
 */
static inline void weft_tag_set_result(struct weft_completion *result,
				       const struct weft_envelope *envelope,
				       size_t room)
{
	result->status = 0;
	result->data = envelope->data;
	result->tag = envelope->tag;
	result->peer = envelope->peer->slot.id;
	result->len = envelope->len;
	result->sent_len = envelope->len;
	if (weft_unlikely(envelope->len > room)) {
		result->status = -EMSGSIZE;
		result->len = room;
	}
}

/* A receive from any peer now has one. */
static inline void weft_tag_bind_peer(struct weft_op *op,
				      struct weft_peer *peer)
{
	if (!op->peer) {
		op->peer = peer;
		peer->refs++;
	}
}

/*
 * Eager delivery: copy a @payload that is at hand into a @buffer that has
 * @room, and fill in @result, which is an operation's or goes straight to the
 * caller.
 */
static inline void weft_tag_deliver(struct weft_buffer *buffer, size_t room,
				    const struct weft_envelope *envelope,
				    const void *payload,
				    struct weft_completion *result)
{
	weft_tag_set_result(result, envelope, room);
	if (weft_buffer_unpack(buffer, 0, payload,
			       weft_min(envelope->len, room)))
		result->status = -EIO;
}

/* What weft_tag_set_result() leaves out, for a result that has no operation. */
static inline void weft_tag_begin_result(struct weft_completion *result,
					 void *context)
{
	result->context = context;
	result->message = NULL;
	result->reserved = 0;
}

/* The payload is still at the sender: start the rendezvous that fetches it. */
static inline void weft_tag_fetch(struct weft_op *op,
				  const struct weft_envelope *envelope,
				  const struct weft_rndv_source *source)
{
	weft_tag_set_result(&op->result, envelope, op->result.len);
	weft_tag_bind_peer(op, envelope->peer);
	weft_rndv_receive(op, source);
}

/* End @op with @status, and with a message's envelope but none of its bytes. */
static inline void weft_tag_report(struct weft_transport *transport,
				   struct weft_op *op,
				   const struct weft_envelope *envelope,
				   int status)
{
	weft_tag_set_result(&op->result, envelope, SIZE_MAX);
	op->result.len = 0;
	weft_tag_bind_peer(op, envelope->peer);
	weft_op_finish(transport, op, status);
}

/*
 * Start the receive @op, which is on no list, on a message that it matches.
 * @payload and @source are as in struct weft_arrival.
 */
static inline void weft_tag_accept(struct weft_transport *transport,
				   struct weft_op *op,
				   const struct weft_envelope *envelope,
				   const void *payload,
				   const struct weft_rndv_source *source)
{
	if (source && !payload) {
		weft_tag_fetch(op, envelope, source);
		return;
	}
	weft_tag_bind_peer(op, envelope->peer);
	weft_tag_deliver(&op->buffer, op->result.len, envelope, payload,
			 &op->result);
	if (weft_unlikely(source))
		weft_rndv_acknowledge(op, source);
	else
		weft_op_finish(transport, op, 0);
}

#endif
