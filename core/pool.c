// SPDX-License-Identifier: BSD-3-Clause
/* Growing and freeing a pool. */
#include "core/pool.h"

void weft_pool_init(struct weft_pool *pool, const struct weft_env *env,
		    size_t object_size)
{
	*pool = (struct weft_pool){
		.object_size = (uint32_t)object_size,
		.env = env,
	};
}

void weft_pool_destroy(void *arg)
{
	struct weft_pool *pool = arg;

	for (uint32_t i = 0; i < pool->capacity / WEFT_POOL_CHUNK; i++)
		pool->env->free(pool->chunks[i]);
	pool->env->free(pool->chunks);
}

/* The chunk table doubles, so it is full when @count is 0 or a power of two. */
static bool make_room(struct weft_pool *pool, size_t count)
{
	char **table;

	if (count & (count - 1))
		return true;
	table = pool->env->alloc(weft_max(2 * count, 1) * sizeof(*table));
	if (!table)
		return false;
	if (count)
		memcpy(table, pool->chunks, count * sizeof(*table));
	pool->env->free(pool->chunks);
	pool->chunks = table;
	return true;
}

bool weft_pool_grow(struct weft_pool *pool)
{
	const uint32_t count = pool->capacity / WEFT_POOL_CHUNK;

	if (pool->capacity > UINT32_MAX - WEFT_POOL_CHUNK ||
	    !make_room(pool, count))
		return false;
	pool->chunks[count] =
		pool->env->alloc((size_t)WEFT_POOL_CHUNK * pool->object_size);
	if (!pool->chunks[count])
		return false;
	for (uint32_t i = WEFT_POOL_CHUNK; i-- > 0;) {
		struct weft_slot *slot =
			weft_pool_slot(pool, pool->capacity + i);

		slot->id = pool->capacity + i;
		slot->next_free = pool->free;
		pool->free = slot;
	}
	pool->capacity += WEFT_POOL_CHUNK;
	return true;
}
