/* SPDX-License-Identifier: BSD-3-Clause */
/* A clock that stands still, seeded randomness and a counting allocator. */
#ifndef WEFT_TESTS_DOUBLES_ENV_H
#define WEFT_TESTS_DOUBLES_ENV_H

#include "core/env.h"
#include "core/util.h"

struct fake_world {
	uint64_t now;
	uint64_t seed;
	size_t blocks;	/* allocated and not yet freed */
	size_t allowed; /* allocations that will still succeed */
};

extern struct fake_world fake;
extern const struct weft_env fake_env;

/* Leaves @blocks alone, so that a leak stays visible. */
void fake_reset(void);
uint64_t fake_random(void);

static inline size_t fake_below(size_t bound)
{
	return fake_random() % bound;
}

#endif
