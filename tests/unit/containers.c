// SPDX-License-Identifier: BSD-3-Clause
/* The pool, the map and the teardown stack. */
#include "core/map.h"
#include "core/pool.h"
#include "core/undo.h"
#include "tests/unit/unit.h"

enum {
	MANY = 1000
};

struct object {
	struct weft_slot slot;
	size_t value;
};

static void pool_objects_stay_put(void **state UNUSED)
{
	struct object *objects[MANY];
	struct weft_pool pool;

	weft_pool_init(&pool, &fake_env, sizeof(struct object));
	for (size_t i = 0; i < MANY; i++) {
		objects[i] = weft_pool_get(&pool);
		require(objects[i]);
		objects[i]->value = i;
	}
	for (size_t i = 0; i < MANY; i++) {
		assert_int_equal(objects[i]->value, i);
		assert_ptr_equal(weft_pool_find(&pool, objects[i]->slot.id),
				 objects[i]);
	}
	weft_pool_destroy(&pool);
}

static void pool_ids_go_stale(void **state UNUSED)
{
	struct weft_pool pool;
	struct weft_slot *slot;
	uint64_t id;

	weft_pool_init(&pool, &fake_env, sizeof(struct object));
	assert_null(weft_pool_find(&pool, WEFT_POOL_GENERATION));
	slot = weft_pool_get(&pool);
	require(slot);
	id = slot->id;
	weft_pool_put(&pool, slot);
	assert_null(weft_pool_find(&pool, id));
	assert_null(weft_pool_find(&pool, slot->id));
	assert_null(weft_pool_at(&pool, (uint32_t)id));

	assert_ptr_equal(weft_pool_get(&pool), slot);
	assert_null(weft_pool_find(&pool, id));
	id = slot->id;
	weft_pool_rename(slot);
	assert_null(weft_pool_find(&pool, id));
	assert_ptr_equal(weft_pool_find(&pool, slot->id), slot);
	assert_null(weft_pool_find(&pool, 0));
	for (int bit = 0; bit < 64; bit++)
		assert_null(
			weft_pool_find(&pool, slot->id ^ UINT64_C(1) << bit));
	weft_pool_destroy(&pool);
}

static void pool_recovers_from_no_memory(void **state UNUSED)
{
	for (size_t allowed = 0; allowed < 12; allowed++) {
		struct weft_pool pool;
		size_t count = 0;

		weft_pool_init(&pool, &fake_env, sizeof(struct object));
		fake.allowed = allowed;
		while (weft_pool_get(&pool))
			count++;
		assert_int_equal(count, pool.resident * WEFT_POOL_CHUNK);
		fake.allowed = SIZE_MAX;
		assert_non_null(weft_pool_get(&pool));
		for (uint32_t i = 0; i <= count; i++)
			assert_non_null(weft_pool_at(&pool, i));
		weft_pool_destroy(&pool);
	}
}

static void pools_refuse_each_others_ids(void **state UNUSED)
{
	struct weft_pool pools[2];
	struct weft_slot *slots[2];

	for (int i = 0; i < 2; i++) {
		weft_pool_init(&pools[i], &fake_env, sizeof(struct object));
		slots[i] = weft_pool_get(&pools[i]);
		require(slots[i]);
	}
	for (int i = 0; i < 2; i++)
		assert_null(weft_pool_find(&pools[i], slots[!i]->id));
	for (int i = 0; i < 2; i++)
		weft_pool_destroy(&pools[i]);
}

static void pool_gives_back_what_is_free(void **state UNUSED)
{
	enum {
		CHUNKS = 20 * WEFT_POOL_KEEP,
		COUNT = CHUNKS * WEFT_POOL_CHUNK,
		/* One object stays in use in each fourth chunk. */
		STRIDE = 4 * WEFT_POOL_CHUNK,
	};
	static struct object *objects[COUNT];
	static uint64_t ids[COUNT];
	struct weft_pool pool;
	unsigned int steps = 0;

	weft_pool_init(&pool, &fake_env, sizeof(struct object));
	for (size_t i = 0; i < COUNT; i++) {
		objects[i] = weft_pool_get(&pool);
		require(objects[i]);
		for (size_t more = fake_below(4); more; more--)
			weft_pool_rename(&objects[i]->slot);
		ids[i] = objects[i]->slot.id;
	}
	for (size_t i = 0; i < COUNT; i++)
		if (i % STRIDE)
			weft_pool_put(&pool, &objects[i]->slot);
	assert_false(weft_pool_trim(&pool, 10 * WEFT_SECOND));
	assert_int_equal(fake.blocks, CHUNKS + 1);
	while (weft_pool_trim(&pool, 12 * WEFT_SECOND))
		steps++;
	assert_true(steps > 10);
	assert_int_equal(fake.blocks, CHUNKS / 4 + 1);

	/* It grows back into the same indexes, and old ids stay stale. */
	for (size_t round = 0; round <= COUNT - COUNT / STRIDE; round++) {
		for (size_t i = 0; round % 4096 == 0 && i < COUNT; i++)
			assert_ptr_equal(weft_pool_find(&pool, ids[i]),
					 i % STRIDE ? NULL : objects[i]);
		assert_int_equal(pool.capacity, COUNT);
		assert_non_null(weft_pool_get(&pool));
	}
	weft_pool_destroy(&pool);
}

static unsigned int churn_map(void)
{
	static struct weft_map_node nodes[MANY];
	bool present[MANY] = { false };
	struct weft_map map;
	size_t count = 0;

	weft_map_init(&map, &fake_env);
	for (int round = 0; round < 10 * MANY; round++) {
		const size_t i = fake_below(MANY);

		nodes[i].key = (uint64_t)i << i % 2 * 40;
		assert_ptr_equal(weft_map_find(&map, nodes[i].key),
				 present[i] ? &nodes[i] : NULL);
		if (present[i])
			weft_map_remove(&map, &nodes[i]);
		else
			weft_map_insert(&map, &nodes[i]);
		present[i] = !present[i];
		count += present[i] ? 1 : -1;
		assert_int_equal(map.count, count);
	}
	weft_map_destroy(&map);
	return map.bits;
}

static void map_grows(void **state UNUSED)
{
	assert_in_range(churn_map(), 9, 10);
}

static void map_works_without_memory(void **state UNUSED)
{
	fake.allowed = 0;
	assert_int_equal(churn_map(), WEFT_MAP_FIRST_BITS);
}

static char trail[8];

static void note(void *letter)
{
	trail[strlen(trail)] = *(char *)letter;
}

static void undo_runs_newest_first_and_once(void **state UNUSED)
{
	struct weft_undo undo = { 0 };

	weft_undo_push(&undo, note, "a");
	weft_undo_push(&undo, note, "b");
	weft_undo_push(&undo, note, "c");
	weft_undo_to(&undo, 5);
	assert_string_equal(trail, "");
	weft_undo_to(&undo, 1);
	assert_string_equal(trail, "cb");
	weft_undo_push(&undo, note, "d");
	weft_undo_to(&undo, 0);
	weft_undo_to(&undo, 0);
	assert_string_equal(trail, "cbda");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(pool_objects_stay_put),
		UNIT(pool_ids_go_stale),
		UNIT(pool_recovers_from_no_memory),
		UNIT(pools_refuse_each_others_ids),
		UNIT(pool_gives_back_what_is_free),
		UNIT(map_grows),
		UNIT(map_works_without_memory),
		UNIT(undo_runs_newest_first_and_once),
	};

	return cmocka_run_group_tests_name("containers", tests, NULL, NULL);
}
