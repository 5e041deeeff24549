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
		assert_int_equal(count, pool.capacity);
		fake.allowed = SIZE_MAX;
		assert_non_null(weft_pool_get(&pool));
		for (uint32_t i = 0; i <= count; i++)
			assert_non_null(weft_pool_at(&pool, i));
		weft_pool_destroy(&pool);
	}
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
		UNIT(map_grows),
		UNIT(map_works_without_memory),
		UNIT(undo_runs_newest_first_and_once),
	};

	return cmocka_run_group_tests_name("containers", tests, NULL, NULL);
}
