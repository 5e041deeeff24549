/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool of equal objects, each with an id that goes stale when the object is
 * put back. Ids stand in for pointers in handles and on the wire.
 *
 * Getting and putting only pop and push a list. Memory is given back apart from
 * that, by weft_pool_trim().
 */
#ifndef WEFT_CORE_POOL_H
#define WEFT_CORE_POOL_H

#include "core/env.h"
#include "core/util.h"

/* The objects in a chunk, which is the unit of allocation. */
#define WEFT_POOL_CHUNK 128u
/* Objects in a step of trimming, which then takes some 100 microseconds. */
#define WEFT_POOL_TRIM_STEP 2048
/* So many chunks are never given back. */
#define WEFT_POOL_KEEP 16u

/*
 * An id is an index under a generation, which is odd while it is in use. Each
 * pool starts at a random generation, so that it takes the id of another pool's
 * object for its own with a chance of one in 2^31.
 */
#define WEFT_POOL_GENERATION (UINT64_C(1) << 32)

/* The first member of each object. */
struct weft_slot {
	uint64_t id;
	struct weft_slot *next_free;
};

struct weft_pool_chunk {
	char *objects; /* NULL once given back */
	/* Free objects that trimming has taken off the pool's list. */
	struct weft_slot *spares;
	uint32_t spare_count;
	uint32_t generation; /* at which its objects start when allocated */
	/* Chunks with spares or without memory form a stack. */
	uint32_t below;
	bool stacked;
};

struct weft_pool {
	struct weft_slot *free;
	struct weft_pool_chunk *chunks;
	uint32_t capacity; /* every index is below it */
	uint32_t object_size;
	uint32_t resident; /* chunks that have memory */
	uint32_t stack;	   /* the top chunk's number plus one, or zero */
	uint32_t generation;
	uint64_t refills; /* of @free, since it was empty */
	uint64_t seen_refills;
	uint64_t quiet_since;
	const struct weft_env *env;
};

void weft_pool_init(struct weft_pool *pool, const struct weft_env *env,
		    size_t object_size);
void weft_pool_destroy(void *pool);

/* Put objects on the empty free list. Return: false without memory. */
bool weft_pool_refill(struct weft_pool *pool) WEFT_NOINLINE;

/*
 * Call now and then. Once the pool has not run dry for a while, this gives back
 * the chunks that are wholly free, in steps that each take a bounded time.
 *
 * Return: whether it should be called again soon.
 */
bool weft_pool_trim(struct weft_pool *pool, uint64_t now);

/*
 * The two halves of getting and putting, for an owner that keeps some free
 * objects on a @list of its own. @list must not be empty for the first.
 */
static inline void *weft_slot_pop(struct weft_slot **list)
{
	struct weft_slot *slot = *list;

	*list = slot->next_free;
	slot->id += WEFT_POOL_GENERATION;
	return slot;
}

static inline void weft_slot_push(struct weft_slot **list,
				  struct weft_slot *slot)
{
	slot->id += WEFT_POOL_GENERATION;
	slot->next_free = *list;
	*list = slot;
}

/* Return: an object that is uninitialised past its slot, or NULL. */
static inline void *weft_pool_get(struct weft_pool *pool)
{
	if (weft_unlikely(!pool->free) && !weft_pool_refill(pool))
		return NULL;
	return weft_slot_pop(&pool->free);
}

static inline void weft_pool_put(struct weft_pool *pool, struct weft_slot *slot)
{
	weft_slot_push(&pool->free, slot);
}

/* Give a live object a new id. */
static inline void weft_pool_rename(struct weft_slot *slot)
{
	slot->id += 2 * WEFT_POOL_GENERATION;
}

/* @index is below the capacity. Return: NULL if its chunk was given back. */
static inline struct weft_slot *weft_pool_slot(const struct weft_pool *pool,
					       uint32_t index)
{
	char *objects = pool->chunks[index / WEFT_POOL_CHUNK].objects;

	if (weft_unlikely(!objects))
		return NULL;
	return (void *)(objects +
			(size_t)(index % WEFT_POOL_CHUNK) * pool->object_size);
}

/* Return: the object at @index, below the capacity, if it is in use. */
static inline void *weft_pool_at(const struct weft_pool *pool, uint32_t index)
{
	struct weft_slot *slot = weft_pool_slot(pool, index);

	return slot && slot->id & WEFT_POOL_GENERATION ? slot : NULL;
}

/* Return: the object that @id names, or NULL. Any value is safe. */
static inline void *weft_pool_find(const struct weft_pool *pool, uint64_t id)
{
	struct weft_slot *slot;

	if ((uint32_t)id >= pool->capacity || !(id & WEFT_POOL_GENERATION))
		return NULL;
	slot = weft_pool_slot(pool, (uint32_t)id);
	return slot && slot->id == id ? slot : NULL;
}

#endif
