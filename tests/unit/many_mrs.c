// SPDX-License-Identifier: BSD-3-Clause
/* The registration cache with 100,000 buffers. It prints what each step costs.
 */
#include <stdio.h>
#include <time.h>

#include "mem/maps.h"
#include "tests/unit/cached.h"

enum {
	MANY = 100000,
	STEPS = 500,
	ROUNDS = 15,
	/* A scan of all mrs would cost a hundred times more, not this. */
	MAX_GROWTH = 10,
};

enum step {
	HIT,
	INVALIDATION,
	MISS,
	KINDS
};

static uint64_t cpu_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (uint64_t)now.tv_sec * WEFT_SECOND + (uint64_t)now.tv_nsec;
}

/* Return: the time for each of STEPS distinct buffers, spread over them all. */
static uint64_t time_steps(enum step step, char *pages, size_t count,
			   size_t first)
{
	const uint64_t start = cpu_time();

	for (size_t i = 0; i < STEPS; i++) {
		char *buf = pages + (first + i * 7919) % count * page;

		if (step == INVALIDATION) {
			weft_report_unmap(buf, page);
			weft_cache_drop_stale(&cache);
		} else {
			use_bytes(buf, page);
		}
	}
	return (cpu_time() - start) / STEPS;
}

static void measure(size_t count, uint64_t best[KINDS])
{
	char *pages = mmap(NULL, count * page, READ_WRITE,
			   PRIVATE | MAP_NORESERVE, -1, 0);

	require(pages != MAP_FAILED);
	for (size_t i = 0; i < count; i++)
		use_bytes(pages + i * page, page);
	memset(rig.counters, 0, sizeof(rig.counters));
	memset(best, 0xff, KINDS * sizeof(*best));
	for (int round = 0; round < ROUNDS; round++) {
		const size_t used = fake_below(count), lost = fake_below(count);

		for (enum step step = HIT; step < KINDS; step++) {
			const uint64_t time = time_steps(
				step, pages, count, step == HIT ? used : lost);

			best[step] = weft_min(best[step], time);
		}
	}
	assert_int_equal(COUNTED(HITS), ROUNDS * STEPS);
	assert_int_equal(COUNTED(STALE), ROUNDS * STEPS);
	assert_int_equal(COUNTED(MISSES), ROUNDS * STEPS);
	assert_int_equal(rig.pinned, count);
	print_message("%6zu buffers: hit %zu ns, miss %zu, invalidation %zu\n",
		      count, (size_t)best[HIT], (size_t)best[MISS],
		      (size_t)best[INVALIDATION]);
	munmap(pages, count * page);
	weft_cache_evict_idle(&cache);
}

static void costs_do_not_grow_with_the_buffers(void **state UNUSED)
{
	uint64_t few[KINDS], many[KINDS];

	measure(MANY / 100, few);
	measure(MANY, many);
	for (enum step step = HIT; step < KINDS; step++)
		assert_in_range(many[step], 1, MAX_GROWTH * few[step]);
}

static size_t count_mappings(void)
{
	struct weft_maps_walk walk;
	struct weft_mapping mapping;
	size_t count = 0;

	weft_maps_begin(&walk, -1, WEFT_ALL_ADDRESSES);
	while (weft_maps_next(&walk, &mapping))
		count++;
	weft_maps_end(&walk);
	return count;
}

/*
 * Unwatched, these would all merge into one VMA. A written page keeps its VMA
 * from merging later, and is then discarded to spare the machine's memory.
 */
static void buffers_sent_as_allocated_leave_most_vmas(void **state UNUSED)
{
	const size_t before = count_mappings();
	char *pages = mmap(NULL, MANY * page, PROT_NONE,
			   PRIVATE | MAP_NORESERVE, -1, 0);
	size_t rounds = 0, added;

	require(pages != MAP_FAILED);
	for (char *buf = pages + MANY * page; (buf -= page) >= pages;) {
		require(mmap(buf, page, READ_WRITE, PRIVATE | MAP_FIXED, -1,
			     0) == buf);
		*buf = 1;
		madvise(buf, page, MADV_DONTNEED);
		use_bytes(buf, page);
	}
	for (; rig.pinned < MANY; rounds++) {
		assert_in_range(rounds, 0, 4);
		for (size_t i = 0; i < MANY; i++)
			use_bytes(pages + i * page, page);
	}
	added = count_mappings() - before;
	print_message("%zu more VMAs; all cached after %zu more rounds\n",
		      added, rounds);
	assert_in_range(added, 1, weft_maps_limit() / 8);
	munmap(pages, MANY * page);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CACHED(costs_do_not_grow_with_the_buffers),
		CACHED(buffers_sent_as_allocated_leave_most_vmas),
	};

	return cmocka_run_group_tests_name("many_mrs", tests, NULL, NULL);
}
