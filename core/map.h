/* SPDX-License-Identifier: BSD-3-Clause */
/* An intrusive hash map with 64-bit keys. Inserting cannot fail. */
#ifndef WEFT_CORE_MAP_H
#define WEFT_CORE_MAP_H

#include "core/env.h"
#include "core/util.h"

struct weft_map_node {
	struct weft_map_node *next;
	uint64_t key;
};

#define WEFT_MAP_FIRST_BITS 4

struct weft_map {
	struct weft_map_node **bins;
	unsigned int bits;
	size_t count;
	const struct weft_env *env;
	struct weft_map_node *first_bins[1 << WEFT_MAP_FIRST_BITS];
};

void weft_map_init(struct weft_map *map, const struct weft_env *env);
void weft_map_destroy(void *map);
void weft_map_insert(struct weft_map *map, struct weft_map_node *node);
void weft_map_remove(struct weft_map *map, struct weft_map_node *node);

static inline struct weft_map_node **weft_map_bin(const struct weft_map *map,
						  uint64_t key)
{
	return &map->bins[weft_mix(key) >> (64 - map->bits)];
}

static inline struct weft_map_node *weft_map_find(const struct weft_map *map,
						  uint64_t key)
{
	struct weft_map_node *node = *weft_map_bin(map, key);

	while (node && node->key != key)
		node = node->next;
	return node;
}

#endif
