// SPDX-License-Identifier: BSD-3-Clause
/*
 * Copying into shared memory. Each store must first invalidate the reader's
 * copy of its line. Between cores that are close, memcpy() hides that well.
 * Across a mesh it pays to prefetch the lines for writing, and between dies or
 * sockets non-temporal stores are over twice as fast. Ranks migrate and virtual
 * machines hide their topology, so each link times the methods and uses the
 * fastest.
 */
#include "net/path/shm/shm.h"

#ifdef __SSE2__
#include <emmintrin.h>

enum {
	SAMPLE_PERIOD = 16,
	/* Once in this many copies, time each method, in use or not. */
	TRIAL_PERIOD = 8 * SAMPLE_PERIOD,
	PREFETCH_AHEAD = 16 * WEFT_LINE,
	/* Do not time the first copies, which take page faults. */
	WARM_UP = WEFT_SHM_CELLS,
};

/* Never past the end, where the line may be one that the reader is polling. */
static void copy_prefetching(char *to, const char *from, size_t len)
{
	size_t at = 0;

	_Static_assert(PREFETCH_AHEAD <= WEFT_FILL_MIN, "within every copy");
	for (size_t i = 0; i < PREFETCH_AHEAD; i += WEFT_LINE)
		weft_prefetch_write(to + i);
	for (; at + PREFETCH_AHEAD < len; at += WEFT_LINE) {
		__builtin_prefetch(from + at + PREFETCH_AHEAD);
		weft_prefetch_write(to + at + PREFETCH_AHEAD);
		memcpy(to + at, from + at, WEFT_LINE);
	}
	memcpy(to + at, from + at, len - at);
}

static void copy_non_temporal(char *to, const char *from, size_t len)
{
	const size_t head = -(uintptr_t)to % WEFT_LINE;
	const size_t end = len - (len - head) % WEFT_LINE;

	memcpy(to, from, head);
	for (size_t at = head; at < end; at += WEFT_LINE)
#pragma GCC unroll 4
		for (size_t i = 0; i < WEFT_LINE; i += sizeof(__m128i))
			_mm_stream_si128(
				(void *)(to + at + i),
				_mm_loadu_si128((const void *)(from + at + i)));
	memcpy(to + end, from + end, len - end);
	/*
	 * The release store in weft_ring_publish() does not order non-temporal
	 * stores, so fence them before the record is published.
	 */
	_mm_sfence();
}

static void copy(enum weft_shm_copy method, void *to, const void *from,
		 size_t len)
{
	if (method == WEFT_SHM_NON_TEMPORAL)
		copy_non_temporal(to, from, len);
	else if (method == WEFT_SHM_PREFETCHING)
		copy_prefetching(to, from, len);
	else
		memcpy(to, from, len);
}

/*
 * Non-temporal stores must win by a clear margin, because they also slow the
 * reader, which then has to fetch the data from memory.
 */
static enum weft_shm_copy fastest(const uint32_t cost[WEFT_SHM_NCOPIES])
{
	enum weft_shm_copy best = WEFT_SHM_MEMCPY;

	if (cost[WEFT_SHM_PREFETCHING] &&
	    cost[WEFT_SHM_PREFETCHING] < cost[best])
		best = WEFT_SHM_PREFETCHING;
	if (cost[WEFT_SHM_NON_TEMPORAL] &&
	    3 * cost[WEFT_SHM_NON_TEMPORAL] < 2 * cost[best])
		best = WEFT_SHM_NON_TEMPORAL;
	return best;
}

/*
 * A moving average. An interrupt can make one sample far too slow, so a sample
 * counts as at most twice the current cost.
 */
static void update_cost(uint32_t *cost, uint64_t sample)
{
	if (*cost)
		sample = (*cost + weft_min(sample, 2 * (uint64_t)*cost)) / 2;
	*cost = (uint32_t)weft_min(sample, UINT32_MAX / 4);
}

void weft_shm_fill(struct weft_link *base, void *to, const void *from,
		   size_t len)
{
	struct weft_shm_link *link = weft_shm_link(base);
	struct weft_shm_copy_cost *stats =
		&link->copy_costs[link->reserved_cell != 0];
	const uint32_t sequence = stats->copies++;
	const uint32_t turn = sequence % TRIAL_PERIOD / SAMPLE_PERIOD;
	enum weft_shm_copy method = fastest(stats->ns_per_mib);
	uint64_t start;

	if (sequence % SAMPLE_PERIOD || sequence < WARM_UP) {
		copy(method, to, from, len);
		return;
	}
	if (turn % 2 == 0 && turn / 2 < WEFT_SHM_NCOPIES)
		method = turn / 2;
	start = weft_system_now();
	copy(method, to, from, len);
	_mm_mfence();
	update_cost(&stats->ns_per_mib[method],
		    (weft_system_now() - start) * WEFT_MIB / len);
}
#endif
