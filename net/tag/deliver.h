/* SPDX-License-Identifier: BSD-3-Clause */
/* Giving a message to the receive that it has matched. */
#ifndef WEFT_NET_TAG_DELIVER_H
#define WEFT_NET_TAG_DELIVER_H

#include "net/tag/message.h"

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
 * Eager delivery: copy a @payload that is at hand into the receive @op, which
 * is on no list, and end @op. @sync is NULL unless the sender waits for a FIN.
 */
static inline void weft_tag_deliver(struct weft_transport *transport,
				    struct weft_op *op,
				    const struct weft_envelope *envelope,
				    const void *payload,
				    const struct weft_rndv_source *sync)
{
	struct weft_completion *direct =
		weft_likely(!sync && !op->buffer.layout)
			? weft_op_direct_result(transport)
			: NULL;
	struct weft_completion *result = direct ? direct : &op->result;

	weft_tag_set_result(result, envelope, op->result.len);
	if (weft_likely(direct)) {
		direct->context = op->result.context;
		direct->message = NULL;
		direct->reserved = 0;
	} else {
		weft_tag_bind_peer(op, envelope->peer);
	}
	if (weft_buffer_unpack(&op->buffer, 0, payload, result->len))
		result->status = -EIO;
	if (weft_likely(direct))
		weft_op_discard(transport, op);
	else if (sync)
		weft_rndv_acknowledge(op, sync);
	else
		weft_op_finish(transport, op, 0);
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

/* Whichever of the above @message calls for. The caller still owns it. */
static inline void weft_tag_accept(struct weft_transport *transport,
				   struct weft_op *op,
				   const struct weft_message *message)
{
	const struct weft_rndv_source *source = &message->source;

	if (weft_unlikely(message->status))
		weft_tag_report(transport, op, &message->envelope,
				message->status);
	else if (message->payload)
		weft_tag_deliver(transport, op, &message->envelope,
				 message->payload,
				 source->rts.op ? source : NULL);
	else
		weft_tag_fetch(op, &message->envelope, source);
}

#endif
