// SPDX-License-Identifier: BSD-3-Clause
/*
 * Random uses and changes of memory, against a model that keeps its mrs in a
 * plain array. TEST_SEED=N runs one seed.
 */
#include "mem/monitor.h"
#include "tests/unit/cached.h"

enum {
	SPAN = 96,
	LONGEST = 12,
	HELD = 4,
	STEPS = 3000,
	/* Shared pages keep all around them out of the cache, so are rare. */
	SHARE_ONE_IN = 4,
	SEEDS = 6,
	CACHES = 2,
};

struct span {
	size_t first, end;
};

struct entry {
	struct span pages;
	uint64_t key;
	size_t cache;
	enum weft_mr_access access;
	size_t users, idle_since;
	bool cached;
};

static struct model {
	uint64_t seed;
	size_t step;
	/*
	 * The cache finds a silent change, or the end of a refusal without
	 * queries, only later. The model then checks no more than that no mr
	 * is stale.
	 */
	bool silent, exact;
	struct weft_cache *caches[CACHES];
	struct entry entries[STEPS];
	size_t count;
	uint64_t last_key;
	/* An mr with this key or a lower one has an older page. */
	uint64_t stale_key[SPAN];
	bool shared[SPAN];
	struct weft_mr *held[HELD];
} model;

#define expect(condition)                                                    \
	do {                                                                 \
		if (!(condition))                                            \
			fail_msg("seed %zu, kernel %d, step %zu: %s",        \
				 (size_t)model.seed, rig.kernel, model.step, \
				 #condition);                                \
	} while (0)

#define for_each_entry(each)                        \
	for (struct entry * (each) = model.entries; \
	     (each) < model.entries + model.count; (each)++)

static struct span random_span(size_t longest)
{
	const size_t first = fake_below(SPAN);

	return (struct span){ first,
			      weft_min(first + 1 + fake_below(longest), SPAN) };
}

static bool covers(struct span outer, struct span inner)
{
	return outer.first <= inner.first && inner.end <= outer.end;
}

static void replaced(struct span pages, bool shared)
{
	for (size_t i = pages.first; i < pages.end; i++) {
		model.stale_key[i] = model.last_key;
		model.shared[i] = shared;
	}
	for_each_entry(entry)
		if (entry->pages.first < pages.end &&
		    pages.first < entry->pages.end)
			entry->cached = false;
}

static void move_page(size_t from, size_t to)
{
	if (from == to)
		return;
	require(mremap(at(from), page, page, MREMAP_MAYMOVE | MREMAP_FIXED,
		       at(to)) == at(to));
	replaced((struct span){ to, to + 1 }, model.shared[from]);
	map_over(from, 1, PRIVATE, -1);
	replaced((struct span){ from, from + 1 }, false);
}

static void change_memory(void)
{
	const struct span pages = random_span(4);
	const size_t first = pages.first, count = pages.end - first;

	switch (fake_below(model.silent ? 12 : 9)) {
	case 0:
		if (fake_below(SHARE_ONE_IN))
			break;
		map_over(first, count, MAP_SHARED | MAP_ANONYMOUS, -1);
		replaced(pages, true);
		break;
	case 1:
		require(!madvise(at(first), page, MADV_DONTNEED));
		replaced((struct span){ first, first + 1 },
			 model.shared[first]);
		break;
	case 2:
		move_page(first, fake_below(SPAN));
		break;
	case 3:
		/* This only splits or merges VMAs. */
		require(!madvise(at(first), count * page,
				 fake_below(2) ? MADV_DONTFORK : MADV_DOFORK));
		break;
	case 9:
		if (fake_below(SHARE_ONE_IN))
			break;
		attach_over(first, count);
		replaced(pages, true);
		break;
	case 10:
	case 11:
		attach_over(first, count);
		/* fall through */
	default:
		map_over(first, count, PRIVATE, -1);
		replaced(pages, false);
	}
}

static struct entry *entry_of(const struct weft_mr *mr)
{
	for_each_entry(entry)
		if (entry->key == mr->key)
			return entry;
	abort();
}

static bool is_rival(const struct entry *entry, const struct entry *wanted)
{
	return entry->cached && entry->cache == wanted->cache &&
	       entry->access == wanted->access;
}

static void add_entry(struct entry wanted, uint64_t key)
{
	wanted.key = model.last_key = key;
	wanted.cached = true;
	for (size_t i = wanted.pages.first; i < wanted.pages.end; i++)
		wanted.cached &= !model.shared[i];
	for_each_entry(entry)
		if (wanted.cached && is_rival(entry, &wanted) &&
		    covers(wanted.pages, entry->pages))
			entry->cached = false;
	model.entries[model.count++] = wanted;
}

static struct weft_mr *acquire(void)
{
	const struct entry wanted = { .pages = random_span(LONGEST),
				      .cache = fake_below(CACHES),
				      .access = fake_below(2) };
	const char *start = at(wanted.pages.first) + fake_below(page / 2);
	const char *end = at(wanted.pages.end) - fake_below(page / 2);
	struct weft_mr *mr =
		weft_cache_get(model.caches[wanted.cache], start,
			       (size_t)(end - start), wanted.access);
	bool should_hit = false;

	require(mr);
	expect(mr->range.start <= (uintptr_t)start &&
	       (uintptr_t)end <= mr->range.end && mr->access == wanted.access);
	for (size_t i = wanted.pages.first; i < wanted.pages.end; i++) {
		expect(mr->key > model.stale_key[i]);
		expect(!model.shared[i] || mr->key > model.last_key);
	}
	for_each_entry(entry)
		should_hit |= is_rival(entry, &wanted) &&
			      covers(entry->pages, wanted.pages);
	expect(!model.exact || should_hit == (mr->key <= model.last_key));
	if (mr->key > model.last_key)
		add_entry(wanted, mr->key);
	entry_of(mr)->users++;
	return mr;
}

/* Return: false if the idle mrs of cache @index are within its limit. */
static bool evict_oldest(size_t index)
{
	struct entry *oldest = NULL;
	size_t pages = 0;

	for_each_entry(entry) {
		if (!entry->cached || entry->users || entry->cache != index)
			continue;
		pages += entry->pages.end - entry->pages.first;
		if (!oldest || entry->idle_since < oldest->idle_since)
			oldest = entry;
	}
	if (!oldest || pages * page <= model.caches[index]->limit)
		return false;
	oldest->cached = false;
	return true;
}

static void release(struct weft_mr *mr)
{
	struct entry *entry = entry_of(mr);
	const bool revoke = !fake_below(20);

	/* A put does not read the log, and stale mrs count until then. */
	if (model.exact)
		weft_cache_drop_stale(mr->cache);
	weft_cache_put(mr, revoke);
	entry->users--;
	entry->idle_since = model.step;
	entry->cached &= !revoke;
	while (evict_oldest(entry->cache))
		continue;
}

static void take_step(void)
{
	struct weft_mr **slot = &model.held[fake_below(HELD)];

	if (!fake_below(8)) {
		change_memory();
		/* The monitor's thread may not have logged it yet. */
		expect(weft_monitor_sync());
	} else if (*slot) {
		release(*slot);
		*slot = NULL;
	} else {
		*slot = acquire();
	}
}

static void run_seed(void)
{
	const uint64_t seed = model.seed;
	struct weft_cache small;

	start_cache(&small);
	small.limit = 40 * page;
	fake.seed = seed;
	model = (struct model){ .seed = seed,
				.silent = seed % 2,
				.exact = !(seed % 2) && kernel_has_queries(),
				.caches = { &cache, &small } };
	assert_true(weft_cache_works(&cache));
	for (; model.step < STEPS; model.step++)
		take_step();
	for (size_t i = 0; i < HELD; i++)
		if (model.held[i])
			release(model.held[i]);
	expect(COUNTED(HITS) > 20 && COUNTED(STALE) > 20);
	weft_cache_destroy(&small);
}

static void the_cache_agrees_with_the_model(void **state UNUSED)
{
	const char *chosen = getenv("TEST_SEED");

	for (uint64_t seed = 1; seed <= (chosen ? 1 : SEEDS); seed++) {
		model.seed = chosen ? strtoull(chosen, NULL, 10) : seed;
		on_each_kernel(run_seed);
	}
}

/* Return: whether every node is balanced, and knows its height. */
static bool is_balanced(const struct weft_range_node *nodes, size_t count)
{
	for (const struct weft_range_node *node = nodes; node < nodes + count;
	     node++) {
		const int left = node->child[0] ? node->child[0]->height : 0;
		const int right = node->child[1] ? node->child[1]->height : 0;

		if (node->height &&
		    (abs(left - right) > 1 ||
		     node->height != 1 + (left > right ? left : right)))
			return false;
	}
	return true;
}

static void the_tree_stays_ordered_and_balanced(void **state UNUSED)
{
	struct weft_range_node nodes[300] = { 0 };
	struct weft_ranges tree = { 0 };

	for (int step = 0; step < 20000; step++) {
		const size_t i = fake_below(WEFT_COUNT(nodes));
		struct weft_range_node *node = &nodes[i];

		node->range = (struct weft_range){ 2 * i, 2 * i + 5 };
		assert_ptr_equal(weft_ranges_covering(&tree, node->range),
				 node->height ? node : NULL);
		if (node->height) {
			weft_ranges_remove(&tree, node);
			node->height = 0;
		} else {
			weft_ranges_insert(&tree, node);
		}
		assert_true(is_balanced(nodes, WEFT_COUNT(nodes)));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CACHED(the_cache_agrees_with_the_model),
		CACHED(the_tree_stays_ordered_and_balanced),
	};

	return cmocka_run_group_tests_name("cache_model", tests, NULL, NULL);
}
