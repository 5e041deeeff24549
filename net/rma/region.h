/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The regions of weft.h: memory that peers may name in RMA requests. The CPU
 * serves those, so a region is not registered with any device.
 */
#ifndef WEFT_NET_RMA_REGION_H
#define WEFT_NET_RMA_REGION_H

#include "net/rma/rma.h"

struct weft_region {
	struct weft_slot slot; /* its id is the public handle */
	char *base;
	size_t len;
	uint64_t rights;
	uint64_t secret[2];
	size_t users;	       /* requests that have yet to touch it */
	struct weft_op *close; /* which waits for them */
};

/* The start of a struct weft_key. The rest is zero, and room to grow. */
struct weft_key_fields {
	uint64_t secret[2];
	uint32_t index;
};

/* weft_region_open() for checked arguments, and weft_region_close(). */
int weft_region_add(struct weft_rma *rma, const struct weft_region_args *args,
		    weft_region_t *handle, struct weft_key *key);
int weft_region_remove(struct weft_rma *rma, weft_region_t handle,
		       void *context);

/* Return: the open region that has this key, or NULL. Any values are safe. */
struct weft_region *weft_region_find(const struct weft_rma *rma, uint32_t index,
				     const uint64_t secret[2]);

/* One of its users has ended. */
void weft_region_put(struct weft_rma *rma, struct weft_region *region);

#endif
