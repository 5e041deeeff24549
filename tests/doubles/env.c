// SPDX-License-Identifier: BSD-3-Clause
/* The test's own clock, randomness and allocator. */
#include "tests/doubles/env.h"

#include <stdlib.h>

struct fake_world fake = { .now = WEFT_SECOND, .allowed = SIZE_MAX };

void fake_reset(void)
{
	fake.now = WEFT_SECOND;
	fake.seed = 0;
	fake.allowed = SIZE_MAX;
}

uint64_t fake_random(void)
{
	const uint64_t value = weft_mix(++fake.seed);

	return weft_mix(value ^ value >> 29) ^ value >> 32;
}

static uint64_t now(void)
{
	return fake.now;
}

static void fill(void *to, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)to)[i] = (uint8_t)fake_random();
}

static void *allocate(size_t len)
{
	void *memory = fake.allowed ? malloc(len) : NULL;

	if (!memory)
		return NULL;
	fake.allowed--;
	fake.blocks++;
	/* Fresh pages are zero, which would hide a field that nobody set. */
	return memset(memory, 0xa5, len);
}

static void release(void *memory)
{
	fake.blocks -= memory != NULL;
	free(memory);
}

const struct weft_env fake_env = {
	.now = now,
	.random = fill,
	.alloc = allocate,
	.free = release,
};
