// SPDX-License-Identifier: BSD-3-Clause
/* Growing, trimming and freeing a pool. */
#include "core/pool.h"

/* A program that works in bursts should find its objects still there. */
#define QUIET_BEFORE_TRIM WEFT_SECOND

void weft_pool_init(struct weft_pool *pool, const struct weft_env *env,
		    size_t object_size)
{
	*pool = (struct weft_pool){
		.object_size = (uint32_t)object_size,
		.generation = (uint32_t)weft_random64(env) & ~1u,
		.env = env,
	};
}

void weft_pool_destroy(void *arg)
{
	struct weft_pool *pool = arg;

	for (uint32_t i = 0; i < pool->capacity / WEFT_POOL_CHUNK; i++)
		pool->env->free(pool->chunks[i].objects);
	pool->env->free(pool->chunks);
}

static size_t chunk_bytes(const struct weft_pool *pool)
{
	return (size_t)WEFT_POOL_CHUNK * pool->object_size;
}

static void push_chunk(struct weft_pool *pool, uint32_t number)
{
	struct weft_pool_chunk *chunk = &pool->chunks[number];

	if (chunk->stacked)
		return;
	chunk->stacked = true;
	chunk->below = pool->stack;
	pool->stack = number + 1;
}

/* Add a chunk without memory. The table is full at each power of two. */
static bool add_chunk(struct weft_pool *pool)
{
	const uint32_t count = pool->capacity / WEFT_POOL_CHUNK;

	if (pool->capacity > UINT32_MAX - WEFT_POOL_CHUNK)
		return false;
	if (!(count & (count - 1))) {
		struct weft_pool_chunk *table = pool->env->alloc(
			weft_max(2 * (size_t)count, 1) * sizeof(*table));

		if (!table)
			return false;
		if (count)
			memcpy(table, pool->chunks, count * sizeof(*table));
		pool->env->free(pool->chunks);
		pool->chunks = table;
	}
	pool->chunks[count] =
		(struct weft_pool_chunk){ .generation = pool->generation };
	pool->capacity += WEFT_POOL_CHUNK;
	push_chunk(pool, count);
	return true;
}

static bool allocate_chunk(struct weft_pool *pool, uint32_t number)
{
	struct weft_pool_chunk *chunk = &pool->chunks[number];

	chunk->objects = pool->env->alloc(chunk_bytes(pool));
	if (!chunk->objects)
		return false;
	pool->resident++;
	for (uint32_t i = WEFT_POOL_CHUNK; i-- > 0;) {
		struct weft_slot *slot =
			(void *)(chunk->objects +
				 (size_t)i * pool->object_size);

		slot->id = chunk->generation * WEFT_POOL_GENERATION +
			   number * WEFT_POOL_CHUNK + i;
		slot->next_free = chunk->spares;
		chunk->spares = slot;
	}
	return true;
}

bool weft_pool_refill(struct weft_pool *pool)
{
	struct weft_pool_chunk *chunk;

	if (!pool->stack && !add_chunk(pool))
		return false;
	chunk = &pool->chunks[pool->stack - 1];
	if (!chunk->objects && !allocate_chunk(pool, pool->stack - 1))
		return false;
	pool->stack = chunk->below;
	pool->free = chunk->spares;
	pool->refills++;
	chunk->stacked = false;
	chunk->spares = NULL;
	chunk->spare_count = 0;
	return true;
}

static void move_to_chunk(struct weft_pool *pool, struct weft_slot *slot)
{
	const uint32_t number = (uint32_t)slot->id / WEFT_POOL_CHUNK;
	const uint32_t generation = (uint32_t)(slot->id / WEFT_POOL_GENERATION);
	struct weft_pool_chunk *chunk = &pool->chunks[number];

	/* Old ids must stay stale, so go on from the latest generation. */
	if (generation - pool->generation >
	    chunk->generation - pool->generation)
		chunk->generation = generation;
	slot->next_free = chunk->spares;
	chunk->spares = slot;
	push_chunk(pool, number);
	if (++chunk->spare_count < WEFT_POOL_CHUNK)
		return;
	weft_free_to_system(pool->env, chunk->objects, chunk_bytes(pool));
	chunk->objects = NULL;
	chunk->spares = NULL;
	chunk->spare_count = 0;
	pool->resident--;
}

bool weft_pool_trim(struct weft_pool *pool, uint64_t now)
{
	if (pool->seen_refills != pool->refills) {
		pool->seen_refills = pool->refills;
		pool->quiet_since = now;
	}
	if (now - pool->quiet_since < QUIET_BEFORE_TRIM)
		return false;
	for (int i = 0; i < WEFT_POOL_TRIM_STEP; i++) {
		struct weft_slot *slot = pool->free;

		if (!slot || pool->resident <= WEFT_POOL_KEEP)
			return false;
		pool->free = slot->next_free;
		move_to_chunk(pool, slot);
	}
	return true;
}
