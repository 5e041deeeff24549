/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The messages that wait for a receive.
 *
 * They lie on one list in order of arrival, and a search walks it. That is the
 * fastest way while a program takes them in about that order. A search that has
 * to pass over more than a few enters those into an index for its class (see
 * posted.h), and later searches of that class begin with the index and go on
 * where it ends. So a class passes over each message once, at most.
 */
#ifndef WEFT_NET_TAG_UNEXPECTED_H
#define WEFT_NET_TAG_UNEXPECTED_H

#include "net/tag/message.h"

/* So many classes can have an index at once. Further ones walk the list. */
#define WEFT_INDEXES 32
#define WEFT_TAG_GROUPS 1024

struct weft_unexpected {
	struct weft_list arrivals; /* oldest first */
	size_t count;

	struct weft_index *indexes[WEFT_INDEXES];
	unsigned int index_count;
	uint64_t searches; /* the clock by which an index goes out of use */
	struct weft_pool entries;

	/*
	 * How many messages there are for each upper half of a tag, hashed. MPI
	 * keeps its communicator there. So a search of one that has no
	 * messages, as when it is freed, does not pass over those of the others
	 * even once.
	 */
	uint32_t groups[WEFT_TAG_GROUPS];
};

void weft_unexpected_init(struct weft_unexpected *unexpected,
			  const struct weft_env *env);

/* It must be empty. */
void weft_unexpected_destroy(void *unexpected);

/* Return: as weft_pool_trim(). */
bool weft_unexpected_trim(struct weft_unexpected *unexpected, uint64_t now);

void weft_unexpected_add(struct weft_unexpected *unexpected,
			 struct weft_message *message);
void weft_unexpected_remove(struct weft_unexpected *unexpected,
			    struct weft_message *message);

/* Return: the oldest message that matches, or NULL. @peer may be NULL. */
struct weft_message *weft_unexpected_find(struct weft_unexpected *unexpected,
					  const struct weft_peer *peer,
					  uint64_t tag, uint64_t ignore);

/* Return: the message whose unanswered RTS names @peer's @op, or NULL. */
struct weft_message *
weft_unexpected_find_rts(struct weft_unexpected *unexpected,
			 const struct weft_peer *peer, uint64_t op);

#endif
