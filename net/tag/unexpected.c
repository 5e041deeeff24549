// SPDX-License-Identifier: BSD-3-Clause
/* Searching the unexpected messages, and indexing those passed over. */
#include "net/tag/unexpected.h"

enum {
	/* Passing over so many messages is cheaper than indexing them. */
	SHORT_WALK = 8,
	/* An index that so many searches have not used may be replaced. */
	IDLE_SEARCHES = 4096,
};

/* What a search compares. */
struct class
{
	uint64_t ignore;
	bool any_source;
	bool by_op; /* the sender's operation stands in for the tag */
};

/* It exists only while it has entries. */
struct weft_index {
	struct class class;
	/* In the arrivals. It has an entry for this one and all before it. */
	struct weft_list *last;
	uint64_t used_at;
	struct weft_table table;
};

struct weft_index_entry {
	struct weft_slot slot;
	struct weft_table_node node;
	struct weft_message *message;
	struct weft_index *index;
	struct weft_index_entry *next; /* of the same message */
};

void weft_unexpected_init(struct weft_unexpected *unexpected,
			  const struct weft_env *env)
{
	*unexpected = (struct weft_unexpected){ 0 };
	weft_list_init(&unexpected->arrivals);
	weft_pool_init(&unexpected->entries, env,
		       sizeof(struct weft_index_entry));
}

void weft_unexpected_destroy(void *arg)
{
	struct weft_unexpected *unexpected = arg;

	weft_pool_destroy(&unexpected->entries);
}

bool weft_unexpected_trim(struct weft_unexpected *unexpected, uint64_t now)
{
	for (unsigned int i = 0; i < unexpected->index_count; i++)
		weft_table_trim(&unexpected->indexes[i]->table);
	return weft_pool_trim(&unexpected->entries, now);
}

static uint32_t *group_of(struct weft_unexpected *unexpected, uint64_t tag)
{
	return &unexpected->groups[(tag >> 32) % WEFT_TAG_GROUPS];
}

void weft_unexpected_add(struct weft_unexpected *unexpected,
			 struct weft_message *message)
{
	message->entries = NULL;
	weft_list_append(&unexpected->arrivals, &message->in_order);
	unexpected->count++;
	++*group_of(unexpected, message->envelope.tag);
}

static void free_index(struct weft_unexpected *unexpected,
		       struct weft_index *index)
{
	unsigned int i = 0;

	while (unexpected->indexes[i] != index)
		i++;
	unexpected->indexes[i] = unexpected->indexes[--unexpected->index_count];
	weft_table_resize(&index->table);
	index->table.env->free(index);
}

/*
 * @at points to an entry from its message. Return: whether its index is left.
 */
WEFT_NOINLINE static bool remove_entry(struct weft_unexpected *unexpected,
				       struct weft_index_entry **at)
{
	struct weft_index_entry *entry = *at;
	struct weft_index *index = entry->index;

	*at = entry->next;
	if (index->last == &entry->message->in_order)
		index->last = index->last->prev;
	weft_table_remove(&index->table, &entry->node);
	weft_pool_put(&unexpected->entries, &entry->slot);
	if (index->table.keys)
		return true;
	free_index(unexpected, index);
	return false;
}

void weft_unexpected_remove(struct weft_unexpected *unexpected,
			    struct weft_message *message)
{
	while (message->entries)
		remove_entry(unexpected, &message->entries);
	weft_list_remove(&message->in_order);
	unexpected->count--;
	--*group_of(unexpected, message->envelope.tag);
}

/* Return: whether an index had gone out of use, and has been freed. */
static bool evict_idle_index(struct weft_unexpected *unexpected)
{
	struct weft_index *idle = NULL;
	struct weft_index_entry **at;

	for (unsigned int i = 0; !idle && i < unexpected->index_count; i++)
		if (unexpected->searches - unexpected->indexes[i]->used_at >
		    IDLE_SEARCHES)
			idle = unexpected->indexes[i];
	if (!idle)
		return false;
	do {
		at = &weft_message_at(idle->last)->entries;
		while ((*at)->index != idle)
			at = &(*at)->next;
	} while (remove_entry(unexpected, at));
	return true;
}

/* Return: an index without entries, or NULL. */
static struct weft_index *new_index(struct weft_unexpected *unexpected,
				    struct class class)
{
	const struct weft_env *env = unexpected->entries.env;
	struct weft_index *index;

	if (unexpected->index_count == WEFT_INDEXES &&
	    !evict_idle_index(unexpected))
		return NULL;
	index = env->alloc(sizeof(*index));
	if (!index)
		return NULL;
	index->class = class;
	index->last = &unexpected->arrivals;
	index->used_at = unexpected->searches;
	weft_table_init(&index->table, env);
	unexpected->indexes[unexpected->index_count++] = index;
	return index;
}

static struct weft_index *find_index(const struct weft_unexpected *unexpected,
				     struct class class)
{
	for (unsigned int i = 0; i < unexpected->index_count; i++) {
		struct weft_index *index = unexpected->indexes[i];

		if (index->class.ignore == class.ignore &&
		    index->class.any_source == class.any_source &&
		    index->class.by_op == class.by_op)
			return index;
	}
	return NULL;
}

static inline struct weft_table_key key_of(struct class class,
					   const struct weft_message *message)
{
	return (struct weft_table_key){
		class.any_source ? NULL : message->envelope.peer,
		class.by_op ? weft_message_remote_op(message)
			    : message->envelope.tag & ~class.ignore,
	};
}

/* Add the message behind @index's last. Return: false without memory. */
static bool extend_index(struct weft_unexpected *unexpected,
			 struct weft_index *index)
{
	struct weft_message *message = weft_message_at(index->last->next);
	struct weft_index_entry *entry = weft_pool_get(&unexpected->entries);

	if (!entry)
		return false;
	entry->message = message;
	entry->index = index;
	entry->next = message->entries;
	message->entries = entry;
	index->last = &message->in_order;
	weft_table_append(&index->table, &entry->node,
			  key_of(index->class, message));
	return true;
}

/* Search the messages that @index lacks, which is all of them if it is NULL. */
WEFT_NOINLINE static struct weft_message *
walk_and_index(struct weft_unexpected *unexpected, struct weft_index *index,
	       struct class class, struct weft_table_key key)
{
	struct weft_list *node;

	if (!index)
		index = new_index(unexpected, class);
	node = index ? index->last->next : unexpected->arrivals.next;
	for (; node != &unexpected->arrivals; node = node->next) {
		if (weft_table_key_equal(key_of(class, weft_message_at(node)),
					 key))
			return weft_message_at(node);
		if (index && !extend_index(unexpected, index)) {
			if (!index->table.keys)
				free_index(unexpected, index);
			index = NULL;
		}
	}
	return NULL;
}

static inline struct weft_message *search(struct weft_unexpected *unexpected,
					  struct class class,
					  struct weft_table_key key)
{
	struct weft_index *index = find_index(unexpected, class);
	struct weft_list *node = unexpected->arrivals.next;

	unexpected->searches++;
	if (index) {
		struct weft_table_node *found =
			*weft_table_find(&index->table, key);

		index->used_at = unexpected->searches;
		if (found)
			return weft_container(found, struct weft_index_entry,
					      node)
				->message;
		node = index->last->next;
	}
	for (int i = 0; i < SHORT_WALK; i++, node = node->next) {
		if (node == &unexpected->arrivals)
			return NULL;
		if (weft_table_key_equal(key_of(class, weft_message_at(node)),
					 key))
			return weft_message_at(node);
	}
	return walk_and_index(unexpected, index, class, key);
}

WEFT_NOINLINE static struct weft_message *
find_by_class(struct weft_unexpected *unexpected, const struct weft_peer *peer,
	      uint64_t tag, uint64_t ignore)
{
	if (!(ignore >> 32) && !*group_of(unexpected, tag))
		return NULL;
	return search(unexpected,
		      (struct class){ .ignore = ignore, .any_source = !peer },
		      (struct weft_table_key){ peer, tag & ~ignore });
}

struct weft_message *weft_unexpected_find(struct weft_unexpected *unexpected,
					  const struct weft_peer *peer,
					  uint64_t tag, uint64_t ignore)
{
	struct weft_message *oldest;

	if (weft_list_empty(&unexpected->arrivals))
		return NULL;
	oldest = weft_message_at(unexpected->arrivals.next);
	if (!((oldest->envelope.tag ^ tag) & ~ignore) &&
	    (!peer || oldest->envelope.peer == peer))
		return oldest;
	return find_by_class(unexpected, peer, tag, ignore);
}

struct weft_message *
weft_unexpected_find_rts(struct weft_unexpected *unexpected,
			 const struct weft_peer *peer, uint64_t op)
{
	struct weft_message *message =
		op ? search(unexpected, (struct class){ .by_op = true },
			    (struct weft_table_key){ peer, op })
		   : NULL;

	/* A prefetch may have answered it since it was indexed. */
	return message && weft_message_remote_op(message) ? message : NULL;
}
