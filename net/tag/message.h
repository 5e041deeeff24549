/* SPDX-License-Identifier: BSD-3-Clause */
/* A tagged message on the receiver's side, and this folder's operations. */
#ifndef WEFT_NET_TAG_MESSAGE_H
#define WEFT_NET_TAG_MESSAGE_H

#include "net/rndv/rndv.h"
#include "net/tag/table.h"
#include "net/tag/wire.h"

struct weft_envelope {
	struct weft_peer *peer;
	uint64_t tag;
	size_t len;
	uint32_t data;
};

/*
 * A message that came before its receive, or that a probe has claimed. Callers
 * never see its address: what weft.h calls by this name is a claim's id.
 */
struct weft_message {
	struct weft_list in_order; /* of arrival, or among those claimed */
	struct weft_index_entry *entries; /* see unexpected.h */
	struct weft_envelope envelope;	  /* holds a reference to its peer */
	const void *payload;		  /* NULL while it is at the sender */
	uint32_t cost;			  /* in bytes of the budget */
	bool came_by_rts;		  /* so it is in the struct below */
	bool pooled;
};

struct weft_rts_message {
	struct weft_message message;
	struct weft_rndv_source source; /* its @rts.op is zero once answered */
	struct weft_list in_held;	/* linked while it may be prefetched */
	struct weft_op *prefetch;	/* which is still filling the payload */
	bool prefetched;		/* the payload has memory of its own */
	int status;			/* of a prefetch that has failed */
};

/* This folder's part of an operation. */
struct weft_tag_op {
	struct weft_rndv_op rndv;
	uint64_t order; /* among posted receives, or among queued sends */
	struct weft_claim *claim; /* of a probe with WEFT_RECV_CLAIM */
	union {
		/* A posted receive, whose @result.tag is the one it wants. */
		struct {
			struct weft_table_node node;
			struct weft_posted_class *class; /* NULL if exact */
		} posted;
		/* Its buffer holds EAGER records, @result.len bytes in all. */
		struct {
			size_t capacity;
			size_t sent;
			struct weft_pattern tags; /* has all of theirs */
		} bundle;
		/* In a prefetch: the receive that has matched meanwhile. */
		struct weft_op *waiter;
		/* In a CANCEL or its answer. */
		struct weft_header record;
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

/* Return: NULL if @message came in an EAGER record. */
static inline struct weft_rts_message *
weft_rts_message(const struct weft_message *message)
{
	return message->came_by_rts
		       ? weft_container(message, struct weft_rts_message,
					message)
		       : NULL;
}

/* Return: the sender's operation that waits for an answer, or 0. */
static inline uint64_t
weft_message_remote_op(const struct weft_message *message)
{
	return message->came_by_rts ? weft_rts_message(message)->source.rts.op
				    : 0;
}

#endif
