/* SPDX-License-Identifier: BSD-3-Clause */
/* A region with a pattern in it, and the steps that the tests of RMA share. */
#ifndef TESTS_API_AREA_H
#define TESTS_API_AREA_H

#include "pair.h"

#define ALL_RIGHTS (WEFT_REGION_GET | WEFT_REGION_PUT | WEFT_REGION_ATOMIC)
/* Beside the rights: the memory is to come from weft_region_alloc(). */
#define ALLOCATED (UINT64_C(1) << 32)
#define AREA (2 * LONG)

enum {
	/* The patterns of a region as it starts, and of what is put. */
	BEFORE = 1,
	AFTER,
};

struct area {
	char *memory;
	weft_region_t region;
	struct weft_key key;
	uint64_t start; /* the offset of its first byte */
	bool allocated;
};

#define RUN(call, pair, ...) \
	(START(call, pair, &latest, __VA_ARGS__), await(pair, &latest))
#define FLUSH(pair) RUN(flush, pair, .flags = WEFT_BLOCKING)

extern struct request latest;
extern const struct test accumulate_tests[], direct_tests[], model_tests[];

/* Each way to open a region on AREA bytes, with all rights. */
extern const uint64_t area_kinds[4];

int try_expose(struct weft_worker *worker, struct area *area, size_t len,
	       uint64_t rights);
struct area expose(struct weft_worker *worker, uint64_t rights);

/* The child is the target. The parent gets the key and the start. */
struct area share(const struct pair *pair, bool child, uint64_t rights);
void close_area(const struct pair *pair, struct area *area);

/* Serve accesses until the origin calls dismiss(). */
void serve(const struct pair *pair);
void dismiss(const struct pair *pair);
void end(struct pair *pair, struct area *area);

#endif
