/* SPDX-License-Identifier: BSD-3-Clause */
/* Random descriptions of types, and their meaning worked out byte by byte. */
#ifndef WEFT_TESTS_UNIT_DESCRIBED_H
#define WEFT_TESTS_UNIT_DESCRIBED_H

#include "tests/unit/unit.h"

enum {
	DESCRIBED_ENTRIES = 2000,
	DESCRIBED_BYTES = 40000,
	/* No byte is this far from the first element's address. */
	DESCRIBED_REACH = 1 << 18,
};

struct described {
	struct weft_blocks entries[DESCRIBED_ENTRIES];
	size_t count;
	int64_t extent;
	struct weft_type *type;

	/* A message of some elements, and the offset of each of its bytes. */
	size_t element_len;
	size_t len;
	int64_t offsets[DESCRIBED_BYTES];
	bool overlaps;
};

/* Uses fake_random(). The caller frees @described->type. */
void describe_at_random(struct described *described);

/* Return: the type of @count @entries, which must be valid. */
struct weft_type *type_of(const struct weft_blocks *entries, size_t count,
			  int64_t extent);

#endif
