/* SPDX-License-Identifier: BSD-3-Clause */
/* A tagged message on the receiver's side, and the operations on one. */
#ifndef WEFT_NET_TAG_MESSAGE_H
#define WEFT_NET_TAG_MESSAGE_H

#include "net/rndv/rndv.h"
#include "net/tag/wire.h"

struct weft_envelope {
	struct weft_peer *peer;
	uint64_t tag;
	size_t len;
	uint32_t data;
};

/* A message that came before its receive, or that a probe has claimed. */
struct weft_message {
	struct weft_list in_bin;
	struct weft_list in_order;     /* of arrival, or among those claimed */
	struct weft_envelope envelope; /* holds a reference to its peer */
	const void *payload;	       /* NULL while it is at the sender */
	/* Its @rts.op is zero if the sender awaits no answer. */
	struct weft_rndv_source source;
	struct weft_op *prefetch; /* which is still filling @payload */
	int status;		  /* of a prefetch that has failed */
	bool held;		  /* it came with WEFT_RTS_HELD */
};

/* This folder's part of an operation. */
struct weft_tag_op {
	struct weft_rndv_op rndv;
	union {
		/* A posted receive, whose @result.tag is the one it wants. */
		struct {
			uint64_t ignore;
			uint64_t order; /* among all posted receives */
		};
		/* In a prefetch: the receive that has matched meanwhile. */
		struct weft_op *waiter;
	};
};

static inline struct weft_tag_op *weft_tag_op(const struct weft_op *op)
{
	return weft_container(op, struct weft_tag_op, rndv.op);
}

static inline struct weft_message *weft_message_at(struct weft_list *in_order)
{
	return weft_container(in_order, struct weft_message, in_order);
}

#endif
