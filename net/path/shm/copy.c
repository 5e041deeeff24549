// SPDX-License-Identifier: BSD-3-Clause
/*
 * Filling shared memory. Between cores that share a cache, ordinary stores are
 * the fastest. Between dies or sockets each line must first be taken back from
 * the reader, and stores that go straight to memory are over twice as fast.
 * Ranks move and virtual machines hide their layout, so each link times both.
 */
#include "net/path/shm/shm.h"

#ifdef __SSE2__
#include <emmintrin.h>

enum {
	SAMPLE_PERIOD = 16,
	/* The samples in which the way that is not in use gets its turn. */
	TRIAL_PERIOD = 8 * SAMPLE_PERIOD,
	/* Until then, page faults would be what is timed. */
	WARM_UP = WEFT_SHM_CELLS,
};

static void copy_past_cache(char *to, const char *from, size_t len)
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
	/* A release store does not order these. */
	_mm_sfence();
}

static void copy(bool past_cache, void *to, const void *from, size_t len)
{
	if (past_cache)
		copy_past_cache(to, from, len);
	else
		memcpy(to, from, len);
}

/* An interrupt makes one sample far too slow, so costs rise only by steps. */
static void learn(uint32_t *cost, uint64_t sample)
{
	if (*cost)
		sample = (*cost + weft_min(sample, 2 * (uint64_t)*cost)) / 2;
	*cost = (uint32_t)weft_min(sample, UINT32_MAX / 4);
}

void weft_shm_fill(struct weft_link *base, void *to, const void *from,
		   size_t len)
{
	struct weft_shm_link *link = weft_shm_link(base);
	struct weft_shm_gauge *gauge = &link->gauges[link->reserved_cell != 0];
	const uint32_t *cost = gauge->ns_per_mib;
	const uint32_t turn = gauge->copies++;
	/* By a clear margin, since the reader then has to go to memory. */
	bool past_cache = cost[true] && 3 * cost[true] < 2 * cost[false];
	uint64_t start;

	if (turn % SAMPLE_PERIOD || turn < WARM_UP) {
		copy(past_cache, to, from, len);
		return;
	}
	past_cache ^= turn % TRIAL_PERIOD == 2 * SAMPLE_PERIOD;
	start = weft_system_now();
	copy(past_cache, to, from, len);
	_mm_mfence();
	learn(&gauge->ns_per_mib[past_cache],
	      (weft_system_now() - start) * WEFT_MIB / len);
}
#endif
