/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Matching in MPI's order. Receives that name a peer and a whole tag are
 * hashed, the others share one list, and a running number says which of two
 * candidates is older. Unexpected messages are both hashed and listed.
 */
#ifndef WEFT_NET_TAG_MATCH_H
#define WEFT_NET_TAG_MATCH_H

#include "net/tag/message.h"

struct weft_bins {
	struct weft_list *heads;
	unsigned int shift; /* takes a hash to its bin */
	size_t limit;	    /* the count at which they grow */
	size_t count;
};

struct weft_match {
	struct weft_bins posted;
	struct weft_list wildcards;
	uint64_t next_order;
	struct weft_bins unexpected;
	struct weft_list arrivals; /* every unexpected message, oldest first */
	const struct weft_env *env;
};

/* The state of a receive or probe that waits for its message. */
extern const struct weft_op_state weft_match_posted;

int weft_match_init(struct weft_match *match, const struct weft_env *env);
void weft_match_destroy(void *match);

static inline uint64_t weft_match_hash(const struct weft_peer *peer,
				       uint64_t tag)
{
	return weft_mix(tag + peer->by_id.key);
}

/*
 * The usual case of weft_match_receive(): no wildcard is posted, and the first
 * in the bin is the one. Return: that receive, still posted, or NULL.
 */
static inline struct weft_op *weft_match_first(const struct weft_match *match,
					       const struct weft_peer *peer,
					       uint64_t tag)
{
	struct weft_list *head =
		&match->posted.heads[weft_match_hash(peer, tag) >>
				     match->posted.shift];
	struct weft_op *op = weft_op_at(head->next);

	if (weft_unlikely(weft_list_empty(head) || op->result.tag != tag ||
			  op->peer != peer ||
			  !weft_list_empty(&match->wildcards)))
		return NULL;
	return op;
}

/* Unpost what weft_match_first() has found. */
static inline void weft_match_take_first(struct weft_match *match,
					 struct weft_op *op)
{
	match->posted.count--;
	weft_list_remove(&op->node);
}

void weft_match_post(struct weft_match *match, struct weft_op *op,
		     uint64_t ignore);
/* The same for one that is known to name @peer and all of @tag. */
void weft_match_post_exact(struct weft_match *match, struct weft_op *op,
			   const struct weft_peer *peer, uint64_t tag);
void weft_match_unpost(struct weft_match *match, struct weft_op *op);

/* Return: the oldest receive that matches, now unposted, or NULL. */
struct weft_op *weft_match_receive(struct weft_match *match,
				   const struct weft_peer *peer, uint64_t tag);

/* Move the receives that name @peer, or all if it is NULL, to @list. */
void weft_match_withdraw(struct weft_match *match, const struct weft_peer *peer,
			 struct weft_list *list);

void weft_match_keep(struct weft_match *match, struct weft_message *message);
void weft_match_forget(struct weft_match *match, struct weft_message *message);

/* Return: the oldest message that matches, or NULL. @peer may be NULL. */
struct weft_message *weft_match_message(const struct weft_match *match,
					const struct weft_peer *peer,
					uint64_t tag, uint64_t ignore);

#endif
