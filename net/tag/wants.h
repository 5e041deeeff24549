/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A bounded summary of the tags that a receiver waits for. It may stand for
 * more tags than were added, but never for fewer.
 */
#ifndef WEFT_NET_TAG_WANTS_H
#define WEFT_NET_TAG_WANTS_H

#include <stdbool.h>

#include "net/tag/wire.h"

struct weft_wants {
	unsigned int count;
	struct weft_pattern patterns[WEFT_WANTS];
};

/* Return: the narrowest pattern that has all tags of @a and of @b. */
static inline struct weft_pattern weft_pattern_union(struct weft_pattern a,
						     struct weft_pattern b)
{
	return (struct weft_pattern){ a.tag,
				      a.ignore | b.ignore | (a.tag ^ b.tag) };
}

/* Whether some tag of @pattern is wanted. */
static inline bool weft_wants_any(const struct weft_wants *wants,
				  struct weft_pattern pattern)
{
	for (unsigned int i = 0; i < wants->count; i++)
		if (!((wants->patterns[i].tag ^ pattern.tag) &
		      ~(wants->patterns[i].ignore | pattern.ignore)))
			return true;
	return false;
}

/*
 * When all places are taken, the pattern nearest to @pattern is widened.
 * Return: false if @wants had all of @pattern already.
 */
static inline bool weft_wants_add(struct weft_wants *wants,
				  struct weft_pattern pattern)
{
	struct weft_pattern *nearest = wants->patterns;
	int least = 65;

	for (unsigned int i = 0; i < wants->count; i++) {
		struct weft_pattern *old = &wants->patterns[i];
		const int new_bits = __builtin_popcountll(
			weft_pattern_union(*old, pattern).ignore &
			~old->ignore);

		if (!new_bits)
			return false;
		if (new_bits < least) {
			least = new_bits;
			nearest = old;
		}
	}
	if (wants->count < WEFT_WANTS)
		wants->patterns[wants->count++] = pattern;
	else
		*nearest = weft_pattern_union(*nearest, pattern);
	return true;
}

/* Return: false if @wants had all of @more already. */
static inline bool weft_wants_merge(struct weft_wants *wants,
				    const struct weft_wants *more)
{
	bool grew = false;

	for (unsigned int i = 0; i < more->count; i++)
		grew |= weft_wants_add(wants, more->patterns[i]);
	return grew;
}

#endif
