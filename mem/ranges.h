/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Ranges of addresses, and an intrusive search tree of them. Ranges in a tree
 * may overlap, but none may cover another. Their starts and their ends are then
 * in the same order, so one descent answers each query.
 */
#ifndef WEFT_MEM_RANGES_H
#define WEFT_MEM_RANGES_H

#include "core/util.h"

struct weft_range {
	uintptr_t start;
	uintptr_t end;
};

#define WEFT_ALL_ADDRESSES ((struct weft_range){ 0, UINTPTR_MAX })

static inline size_t weft_range_len(struct weft_range range)
{
	return range.end - range.start;
}

static inline bool weft_range_overlaps(struct weft_range a, struct weft_range b)
{
	return a.start < b.end && b.start < a.end;
}

static inline bool weft_range_covers(struct weft_range a, struct weft_range b)
{
	return a.start <= b.start && b.end <= a.end;
}

/* What @a and @b, which overlap, have in common. */
static inline struct weft_range weft_range_common(struct weft_range a,
						  struct weft_range b)
{
	return (struct weft_range){ weft_max(a.start, b.start),
				    weft_min(a.end, b.end) };
}

struct weft_range_node {
	struct weft_range range;
	struct weft_range_node *child[2];
	int height;
};

/* All zeros is an empty tree. */
struct weft_ranges {
	struct weft_range_node *root;
};

void weft_ranges_insert(struct weft_ranges *tree, struct weft_range_node *node);
void weft_ranges_remove(struct weft_ranges *tree, struct weft_range_node *node);

/* Each returns the lowest node that relates so to @range, or NULL. */
struct weft_range_node *weft_ranges_covering(const struct weft_ranges *tree,
					     struct weft_range range);
struct weft_range_node *weft_ranges_overlapping(const struct weft_ranges *tree,
						struct weft_range range);
struct weft_range_node *weft_ranges_within(const struct weft_ranges *tree,
					   struct weft_range range);

#endif
