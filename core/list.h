/* SPDX-License-Identifier: BSD-3-Clause */
/* Intrusive circular lists. A node that is on no list points to itself. */
#ifndef WEFT_CORE_LIST_H
#define WEFT_CORE_LIST_H

#include <stdbool.h>

struct weft_list {
	struct weft_list *next;
	struct weft_list *prev;
};

#define weft_list_for_each(node, head)                                   \
	for (struct weft_list * (node) = (head)->next; (node) != (head); \
	     (node) = (node)->next)

/* The body may remove @node, and no other. */
#define weft_list_for_each_safe(node, head)                                   \
	for (struct weft_list * (node) = (head)->next, *after = (node)->next; \
	     (node) != (head); (node) = after, after = (node)->next)

static inline void weft_list_init(struct weft_list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool weft_list_empty(const struct weft_list *list)
{
	return list->next == list;
}

static inline bool weft_list_linked(const struct weft_list *node)
{
	return node->next != node;
}

static inline void weft_list_append(struct weft_list *head,
				    struct weft_list *node)
{
	struct weft_list *last = head->prev;

	node->next = head;
	node->prev = last;
	head->prev = node;
	last->next = node;
}

static inline void weft_list_remove(struct weft_list *node)
{
	struct weft_list *next = node->next, *prev = node->prev;

	prev->next = next;
	next->prev = prev;
	weft_list_init(node);
}

/* Take @node from whatever list it is on, and put it last on @head. */
static inline void weft_list_move(struct weft_list *head,
				  struct weft_list *node)
{
	weft_list_remove(node);
	weft_list_append(head, node);
}

/* Make @to the head of all that was on @from, which ends up empty. */
static inline void weft_list_take(struct weft_list *to, struct weft_list *from)
{
	weft_list_append(from, to);
	weft_list_remove(from);
}

#endif
