// SPDX-License-Identifier: BSD-3-Clause
/* The hash map. */
#include "core/map.h"

void weft_map_init(struct weft_map *map, const struct weft_env *env)
{
	*map = (struct weft_map){ .bits = WEFT_MAP_FIRST_BITS, .env = env };
	map->bins = map->first_bins;
}

void weft_map_destroy(void *arg)
{
	struct weft_map *map = arg;

	if (map->bins != map->first_bins)
		map->env->free(map->bins);
}

static void link_node(struct weft_map *map, struct weft_map_node *node)
{
	struct weft_map_node **bin = weft_map_bin(map, node->key);

	node->next = *bin;
	*bin = node;
}

/* If the allocation fails, the map still works, with longer chains. */
static void grow(struct weft_map *map)
{
	const size_t count = (size_t)1 << map->bits;
	struct weft_map_node **old = map->bins;
	struct weft_map_node **bins =
		weft_zalloc(map->env, 2 * count * sizeof(*bins));

	if (!bins)
		return;
	map->bins = bins;
	map->bits++;
	for (size_t i = 0; i < count; i++) {
		while (old[i]) {
			struct weft_map_node *node = old[i];

			old[i] = node->next;
			link_node(map, node);
		}
	}
	if (old != map->first_bins)
		map->env->free(old);
}

void weft_map_insert(struct weft_map *map, struct weft_map_node *node)
{
	if (++map->count > (size_t)1 << map->bits)
		grow(map);
	link_node(map, node);
}

void weft_map_remove(struct weft_map *map, struct weft_map_node *node)
{
	struct weft_map_node **at = weft_map_bin(map, node->key);

	while (*at != node)
		at = &(*at)->next;
	*at = node->next;
	map->count--;
}
