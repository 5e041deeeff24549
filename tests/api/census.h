/* SPDX-License-Identifier: BSD-3-Clause */
/* What a process holds, to be compared with what it held before. */
#ifndef TESTS_API_CENSUS_H
#define TESTS_API_CENSUS_H

#include <stddef.h>
#include <stdint.h>

enum resource {
	DESCRIPTORS,
	THREADS,
	MAPPINGS,
	MAPPED_BYTES,
	PINNED_BYTES,
	QUEUE_PAIRS,
	HEAP_BYTES,
	RESOURCES
};

struct census {
	int64_t held[RESOURCES];
};

struct census take_census(void);

/*
 * libfabric 1.17's net provider leaks an fi_info with each endpoint that it
 * opens and each connection that it accepts. Allow for @count of those.
 */
void excuse_provider(struct census *baseline, size_t count);

/* Connections close in the background, so this waits for them. */
void await_baseline(const struct census *baseline);

/* The bytes that malloc has handed out. */
int64_t heap_bytes(void);
int64_t pinned_bytes(void);

#endif
