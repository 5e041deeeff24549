// SPDX-License-Identifier: BSD-3-Clause
/* Mappings that could not be watched. */
#include "mem/refusals.h"

void weft_refusals_forget(struct weft_refusals *refusals,
			  struct weft_range range)
{
	for (size_t i = 0; i < WEFT_REFUSALS; i++)
		if (weft_range_overlaps(refusals->slots[i].mapping.range,
					range))
			refusals->slots[i].uses = 0;
}

void weft_refusals_add(struct weft_refusals *refusals,
		       const struct weft_mapping *mapping, size_t uses)
{
	weft_refusals_forget(refusals, mapping->range);
	refusals->slots[refusals->added++ % WEFT_REFUSALS] =
		(struct weft_refusal){ *mapping, uses };
}

static bool is_unchanged(int queries, const struct weft_mapping *old)
{
	struct weft_maps_walk walk;
	struct weft_mapping now;
	bool same;

	weft_maps_begin(&walk, queries, old->range);
	same = weft_maps_next(&walk, &now) &&
	       now.range.start == old->range.start &&
	       now.range.end == old->range.end && now.inode == old->inode &&
	       now.private_writable == old->private_writable;
	weft_maps_end(&walk);
	return same;
}

bool weft_refusals_hold(struct weft_refusals *refusals, int queries,
			struct weft_range range)
{
	for (size_t i = 0; i < WEFT_REFUSALS; i++) {
		struct weft_refusal *refusal = &refusals->slots[i];

		if (!refusal->uses ||
		    !weft_range_overlaps(refusal->mapping.range, range))
			continue;
		refusal->uses--;
		if (queries < 0 || is_unchanged(queries, &refusal->mapping))
			return true;
		refusal->uses = 0;
	}
	return false;
}
