/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An arena is one sparse memfd from which a worker allocates all the memory
 * that its peers may map, so any number of allocations take one descriptor.
 *
 * An offset is never used twice. A peer that still maps a freed extent sees
 * zeros there, and can harm no later allocation.
 */
#ifndef WEFT_MEM_ARENA_H
#define WEFT_MEM_ARENA_H

#include <stdint.h>
#include <sys/types.h>

struct weft_arena {
	int fd; /* -1 until the first allocation */
	uint64_t size;
};

/* Whole pages, as mapped in this process. */
struct weft_extent {
	char *base;
	size_t size;
	uint64_t offset; /* in the arena */
};

void weft_arena_init(struct weft_arena *arena);
void weft_arena_destroy(void *arena);

/* Each takes @extent->size, and returns 0 or an error with a reason. */
int weft_arena_alloc(struct weft_arena *arena, struct weft_extent *extent);

/* Map what is at @extent->offset in the arena @fd of process @pid. */
int weft_arena_map(pid_t pid, int fd, struct weft_extent *extent);

/* Give the pages back to the system, whoever else maps them, and unmap. */
void weft_extent_free(const struct weft_extent *extent);

#endif
