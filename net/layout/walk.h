/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Turning any range of a layout's packed bytes into runs of equal blocks, which
 * the CPU copies in one loop and a GPU in one 2D copy. A walk keeps no state
 * between calls: it finds its first byte by division and binary search.
 */
#ifndef WEFT_NET_LAYOUT_WALK_H
#define WEFT_NET_LAYOUT_WALK_H

#include "net/layout/type.h"

/* @count blocks of @len bytes, which lie @pitch apart at @packed. */
struct weft_run {
	uintptr_t memory;
	uintptr_t stride;
	const int32_t *table; /* if not NULL, it replaces @stride */
	char *packed;
	size_t pitch;
	size_t len;
	size_t count;
};

static inline char *weft_run_block(const struct weft_run *run, size_t index)
{
	return (char *)(run->memory + (run->table ? (uintptr_t)run->table[index]
						  : index * run->stride));
}

/* Gets every byte of the range once, but not in order. */
typedef void weft_visit_fn(const struct weft_run *run, void *arg);

struct weft_walk {
	weft_visit_fn *visit;
	void *arg;
	/*
	 * An array of structs is visited a member at a time, which makes long
	 * runs. This many packed bytes are finished before the next are begun.
	 */
	size_t tile;
	const struct weft_type *type; /* set by weft_walk() */
};

/*
 * Visit the @len bytes that follow the first @skip of a STRIDED or TYPE @layout
 * at @base. The first of them belongs at @packed.
 */
void weft_walk(struct weft_walk *walk, const struct weft_layout *layout,
	       const void *base, size_t skip, char *packed, size_t len);

#endif
