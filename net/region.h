/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The regions of weft.h. Here they are exposures, since a struct weft_mr
 * is a registration with a device, which an exposure does not need.
 */
#ifndef WEFT_NET_REGION_H
#define WEFT_NET_REGION_H

#include "net/op.h"

struct weft_exposure {
	struct weft_slot slot; /* its id is the public handle */
	char *base;
	size_t len;
	uint64_t rights;
	uint64_t secret[2];
	size_t users;	       /* accesses that will touch it again */
	struct weft_op *close; /* which waits for them */
};

/* The start of a struct weft_key. The rest is zero, and room to grow. */
struct weft_key_fields {
	uint64_t secret[2];
	uint32_t index;
};

/* Return: the open region that has this key, or NULL. Any values are safe. */
struct weft_exposure *weft_exposure_find(const struct weft_worker *worker,
					 uint32_t index,
					 const uint64_t secret[2]);

/* One of its users has ended. */
void weft_exposure_put(struct weft_worker *worker,
		       struct weft_exposure *exposure);

static inline bool weft_atomic_kind_known(uint64_t kind)
{
	return kind >= WEFT_ATOMIC_ADD && kind <= WEFT_ATOMIC_COMPARE_SWAP;
}

#endif
