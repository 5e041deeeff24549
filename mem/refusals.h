/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The latest mappings that could not be watched, so that each message from one
 * does not look it up again.
 *
 * No event tells when such a mapping goes, or when another userfaultfd lets go
 * of it. So a refusal wears out, and is checked wherever a query can do it. One
 * that is out of date costs only registrations.
 */
#ifndef WEFT_MEM_REFUSALS_H
#define WEFT_MEM_REFUSALS_H

#include "mem/maps.h"

#define WEFT_REFUSALS 64

/* All zeros is an empty set. */
struct weft_refusals {
	struct weft_refusal {
		struct weft_mapping mapping;
		size_t uses; /* that are left */
	} slots[WEFT_REFUSALS];
	size_t added;
};

void weft_refusals_add(struct weft_refusals *refusals,
		       const struct weft_mapping *mapping, size_t uses);
void weft_refusals_forget(struct weft_refusals *refusals,
			  struct weft_range range);

/*
 * Return: whether part of @range is still refused, which counts as a use.
 * @queries is from weft_maps_open_queries().
 */
bool weft_refusals_hold(struct weft_refusals *refusals, int queries,
			struct weft_range range);

#endif
