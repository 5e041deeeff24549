/* SPDX-License-Identifier: BSD-3-Clause */
/* Intrusive circular lists. A node that is on no list points to itself. */
#ifndef WEFT_CORE_LIST_H
#define WEFT_CORE_LIST_H

#include <stdbool.h>
#include <stddef.h>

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

/* The first @type on the list, which its @member links; or NULL. */
#define weft_list_first(type, head, member) \
	((type *)weft_list_after(head, head, offsetof(type, member)))

/* Declares @entry. The body may remove or free it, and no other. */
#define weft_list_for_each_entry(type, entry, head, member)           \
	for (__typeof__(type) *entry##_next,                          \
	     *(entry) = weft_list_first(type, head, member);          \
	     (entry) &&                                               \
	     (entry##_next = weft_list_after(head, &(entry)->member,  \
					     offsetof(type, member)), \
	     true);                                                   \
	     (entry) = entry##_next)

static inline void *weft_list_after(const struct weft_list *head,
				    const struct weft_list *node, size_t offset)
{
	return node->next == head ? NULL : (char *)node->next - offset;
}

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

/* For a node that is not looked at again, since it keeps its old links. */
static inline void weft_list_unlink(const struct weft_list *node)
{
	struct weft_list *next = node->next, *prev = node->prev;

	prev->next = next;
	next->prev = prev;
}

static inline void weft_list_remove(struct weft_list *node)
{
	weft_list_unlink(node);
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

/* Put all that is on @from last on @head. @from ends up empty. */
static inline void weft_list_splice(struct weft_list *head,
				    struct weft_list *from)
{
	if (weft_list_empty(from))
		return;
	from->next->prev = head->prev;
	head->prev->next = from->next;
	from->prev->next = head;
	head->prev = from->prev;
	weft_list_init(from);
}

#endif
