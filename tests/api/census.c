// SPDX-License-Identifier: BSD-3-Clause
/* Counting what a process holds. */
#include "census.h"

#include <malloc.h>

#include "../doubles/verbs/hca.h"
#include "../self.h"
#include "process.h"

/* malloc counts the caches of other threads as in use. */
#define HEAP_SLACK (24 * KIB)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
size_t __sanitizer_get_current_allocated_bytes(void);

int64_t heap_bytes(void)
{
	return (int64_t)__sanitizer_get_current_allocated_bytes();
}
#else
#define SANITIZED false

/*
 * glibc keeps seven freed blocks of each small size, and counts them as used.
 */
static void fill_malloc_cache(void)
{
	for (size_t size = 24; size <= 1032; size += 16) {
		void *volatile blocks[7];

		for (size_t i = 0; i < COUNT(blocks); i++)
			blocks[i] = malloc(size);
		for (size_t i = 0; i < COUNT(blocks); i++)
			free(blocks[i]);
	}
}

int64_t heap_bytes(void)
{
	struct mallinfo2 heap;

	fill_malloc_cache();
	heap = mallinfo2();
	return (int64_t)(heap.uordblks + heap.hblkhd);
}
#endif

int64_t pinned_bytes(void)
{
	return hca_usage ? hca_usage().pinned_bytes : status_figure("VmPin:");
}

/* A sanitizer maps anonymous memory of its own as it goes. */
static void count_mappings(struct census *census)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512], *at;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		const uint64_t start = strtoull(line, &at, 16);

		if (strchr(line, '[') || (SANITIZED && !strchr(line, '/')))
			continue;
		census->held[MAPPINGS]++;
		census->held[MAPPED_BYTES] +=
			(int64_t)(strtoull(at + 1, NULL, 16) - start);
	}
	fclose(maps);
}

static int64_t count_queue_pairs(void)
{
	FILE *list = popen("rdma resource show qp", "re");
	char line[512], ours[32];
	int64_t count = 0;

	CHECK(list);
	snprintf(ours, sizeof(ours), " pid %d ", (int)getpid());
	while (fgets(line, sizeof(line), list))
		count += strstr(line, ours) != NULL;
	CHECK_EQ(pclose(list), 0);
	return count;
}

struct census take_census(void)
{
	struct census census = { 0 };

	if (on_path(VERBS))
		census.held[QUEUE_PAIRS] = hca_usage ? hca_usage().queue_pairs
						     : count_queue_pairs();
	census.held[DESCRIPTORS] = open_descriptors();
	census.held[THREADS] = status_figure("Threads:");
	census.held[PINNED_BYTES] = pinned_bytes();
	count_mappings(&census);
	census.held[HEAP_BYTES] = heap_bytes();
	return census;
}

void excuse_provider(struct census *baseline, size_t count)
{
	/* Under any other provider, weft's own share is held to nothing. */
	if (on_path(OFI) && !getenv("WEFT_OFI_PROVIDER"))
		baseline->held[HEAP_BYTES] += (int64_t)(count * KIB);
}

void await_baseline(const struct census *baseline)
{
	static const char *const names[RESOURCES] = {
		[DESCRIPTORS] = "descriptors",
		[THREADS] = "threads",
		[MAPPINGS] = "mappings",
		[MAPPED_BYTES] = "mapped bytes",
		[PINNED_BYTES] = "pinned bytes",
		[QUEUE_PAIRS] = "queue pairs",
		[HEAP_BYTES] = "heap bytes",
	};
	const int64_t deadline = now_ms() + PATIENCE_MS;

	for (;; sleep_ms(100)) {
		const struct census now = take_census();
		bool grown = false;

		for (int i = 0; i < RESOURCES; i++)
			grown |= now.held[i] - baseline->held[i] >
				 (i == HEAP_BYTES ? (int64_t)HEAP_SLACK : 0);
		if (!grown)
			return;
		if (now_ms() < deadline)
			continue;
		for (int i = 0; i < RESOURCES; i++)
			fprintf(stderr, "%s: %lld before, %lld now\n", names[i],
				(long long)baseline->held[i],
				(long long)now.held[i]);
		FAIL("the process holds more than before");
	}
}
