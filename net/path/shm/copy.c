// SPDX-License-Identifier: BSD-3-Clause
/*
 * Copying into shared memory. Between cores that share a cache, ordinary stores
 * are fastest. Between dies or sockets, an ordinary store must first invalidate
 * the reader's copy of the line, and non-temporal stores are over twice as
 * fast. Ranks migrate and virtual machines hide their topology, so each link
 * times both methods and uses the faster.
 */
#include "net/path/shm/shm.h"

#ifdef __SSE2__
#include <emmintrin.h>

enum {
	SAMPLE_PERIOD = 16,
	/* Once in this many copies, time the method that is not in use. */
	TRIAL_PERIOD = 8 * SAMPLE_PERIOD,
	/* Do not time the first copies, which take page faults. */
	WARM_UP = WEFT_SHM_CELLS,
};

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

static void copy(bool non_temporal, void *to, const void *from, size_t len)
{
	if (non_temporal)
		copy_non_temporal(to, from, len);
	else
		memcpy(to, from, len);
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
	const uint32_t *cost = stats->ns_per_mib;
	const uint32_t sequence = stats->copies++;
	/*
	 * Non-temporal stores must win by a clear margin, because they also
	 * slow the reader, which then has to fetch the data from memory.
	 */
	bool non_temporal = cost[true] && 3 * cost[true] < 2 * cost[false];
	uint64_t start;

	if (sequence % SAMPLE_PERIOD || sequence < WARM_UP) {
		copy(non_temporal, to, from, len);
		return;
	}
	non_temporal ^= sequence % TRIAL_PERIOD == 2 * SAMPLE_PERIOD;
	start = weft_system_now();
	copy(non_temporal, to, from, len);
	_mm_mfence();
	update_cost(&stats->ns_per_mib[non_temporal],
		    (weft_system_now() - start) * WEFT_MIB / len);
}
#endif
