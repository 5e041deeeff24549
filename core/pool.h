/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool of equal objects, each with an id that goes stale when the object is
 * put back. Ids stand in for pointers in handles and on the wire.
 */
#ifndef WEFT_CORE_POOL_H
#define WEFT_CORE_POOL_H

#include "core/env.h"
#include "core/util.h"

#define WEFT_POOL_CHUNK 64u

/*
 * The low 32 bits of an id are the object's index, and the high 32 its
 * generation. Get and put each increment the generation, so it is odd while the
 * object is in use.
 */
#define WEFT_POOL_GENERATION (UINT64_C(1) << 32)

/* The first member of each object. */
struct weft_slot {
	uint64_t id;
	struct weft_slot *next_free;
};

struct weft_pool {
	struct weft_slot *free;
	char **chunks;
	uint32_t capacity;
	uint32_t object_size;
	const struct weft_env *env;
};

void weft_pool_init(struct weft_pool *pool, const struct weft_env *env,
		    size_t object_size);
void weft_pool_destroy(void *pool);
bool weft_pool_grow(struct weft_pool *pool) WEFT_NOINLINE;

/* Return: an object that is uninitialised past its slot, or NULL. */
static inline void *weft_pool_get(struct weft_pool *pool)
{
	struct weft_slot *slot;

	if (weft_unlikely(!pool->free) && !weft_pool_grow(pool))
		return NULL;
	slot = pool->free;
	pool->free = slot->next_free;
	slot->id += WEFT_POOL_GENERATION;
	return slot;
}

static inline void weft_pool_put(struct weft_pool *pool, struct weft_slot *slot)
{
	slot->id += WEFT_POOL_GENERATION;
	slot->next_free = pool->free;
	pool->free = slot;
}

/* Give a live object a new id. */
static inline void weft_pool_rename(struct weft_slot *slot)
{
	slot->id += 2 * WEFT_POOL_GENERATION;
}

static inline struct weft_slot *weft_pool_slot(const struct weft_pool *pool,
					       uint32_t index)
{
	return (void *)(pool->chunks[index / WEFT_POOL_CHUNK] +
			(size_t)(index % WEFT_POOL_CHUNK) * pool->object_size);
}

/* Return: the object at @index, below the capacity, if it is in use. */
static inline void *weft_pool_at(const struct weft_pool *pool, uint32_t index)
{
	struct weft_slot *slot = weft_pool_slot(pool, index);

	return slot->id & WEFT_POOL_GENERATION ? slot : NULL;
}

/* Return: the object that @id names, or NULL. Any value is safe. */
static inline void *weft_pool_find(const struct weft_pool *pool, uint64_t id)
{
	struct weft_slot *slot;

	if ((uint32_t)id >= pool->capacity || !(id & WEFT_POOL_GENERATION))
		return NULL;
	slot = weft_pool_slot(pool, (uint32_t)id);
	return slot->id == id ? slot : NULL;
}

#endif
