/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A hash table of FIFOs, one for each (peer, tag) in use.
 *
 * Only the oldest node of a FIFO is on its bin's chain, and the others form a
 * ring with it. So however long one FIFO is, it slows no other, and the table
 * allocates nothing but its bins.
 */
#ifndef WEFT_NET_TAG_TABLE_H
#define WEFT_NET_TAG_TABLE_H

#include "net/conn/peer.h"

#define WEFT_TABLE_FIRST_BITS 6
#define WEFT_TABLE_FIRST_BINS (1u << WEFT_TABLE_FIRST_BITS)

struct weft_table_key {
	const struct weft_peer *peer; /* NULL for any */
	uint64_t tag;
};

struct weft_table_node {
	struct weft_list fifo;
	struct weft_table_node *chain; /* only in the oldest of a FIFO */
	struct weft_table_key key;
};

struct weft_table {
	struct weft_table_node **bins;
	unsigned int shift; /* takes a hash to its bin */
	size_t keys;
	size_t limit; /* of @keys, past which it grows */
	const struct weft_env *env;
	struct weft_table_node *first_bins[WEFT_TABLE_FIRST_BINS];
};

void weft_table_init(struct weft_table *table, const struct weft_env *env);

/* Fit the bins to the keys. An empty table then holds no memory. */
void weft_table_resize(struct weft_table *table) WEFT_NOINLINE;

/* The same, but only if it has far too many bins. */
void weft_table_trim(struct weft_table *table);

/*
 * Programs tend to count their tags up or down. So the lowest bits of a tag are
 * not hashed, and neighbouring tags share cache lines in a large table.
 */
static inline struct weft_table_node **
weft_table_bin(const struct weft_table *table, struct weft_table_key key)
{
	const uint64_t hash = weft_mix((key.tag >> WEFT_TABLE_FIRST_BITS) +
				       (key.peer ? key.peer->by_id.key : 0));

	return &table->bins[hash >> table->shift ^
			    key.tag % WEFT_TABLE_FIRST_BINS];
}

static inline bool weft_table_key_equal(struct weft_table_key a,
					struct weft_table_key b)
{
	return a.tag == b.tag && a.peer == b.peer;
}

/* Return: the place that holds the oldest node with @key, or holds NULL. */
static inline struct weft_table_node **
weft_table_find(const struct weft_table *table, struct weft_table_key key)
{
	struct weft_table_node **at = weft_table_bin(table, key);

	while (*at && weft_unlikely(!weft_table_key_equal((*at)->key, key)))
		at = &(*at)->chain;
	return at;
}

static inline void weft_table_append(struct weft_table *table,
				     struct weft_table_node *node,
				     struct weft_table_key key)
{
	struct weft_table_node **at = weft_table_find(table, key);

	if (*at) {
		weft_list_append(&(*at)->fifo, &node->fifo);
		node->key = key;
		return;
	}
	node->key = key;
	weft_list_init(&node->fifo);
	node->chain = NULL;
	*at = node;
	if (weft_unlikely(++table->keys > table->limit))
		weft_table_resize(table);
}

/* Remove the node at a place that weft_table_find() has given. */
static inline void weft_table_pop(struct weft_table *table,
				  struct weft_table_node **at)
{
	struct weft_table_node *node = *at;
	struct weft_table_node *next =
		weft_container(node->fifo.next, struct weft_table_node, fifo);

	if (next == node) {
		*at = node->chain;
		table->keys--;
		return;
	}
	weft_list_unlink(&node->fifo);
	next->chain = node->chain;
	*at = next;
}

static inline void weft_table_remove(struct weft_table *table,
				     struct weft_table_node *node)
{
	struct weft_table_node **at = weft_table_find(table, node->key);

	if (*at == node)
		weft_table_pop(table, at);
	else
		weft_list_unlink(&node->fifo);
}

#endif
