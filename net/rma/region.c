// SPDX-License-Identifier: BSD-3-Clause
/* Opening, finding and closing regions. */
#include "net/rma/region.h"

#include <inttypes.h>

static const struct weft_op_kind close_kind = {
	.name = "close of a region for",
};

static const struct weft_op_state wait_for_users = {
	.name = "waiting for RMA operations to end",
	.queue = WEFT_QUEUE_NONE,
};

int weft_region_add(struct weft_rma *rma, const struct weft_region_args *args,
		    weft_region_t *handle, struct weft_key *key)
{
	struct weft_region *region;
	struct weft_key_fields fields;

	if (rma->transport->phase != WEFT_RUNNING)
		return weft_transport_refuse();
	region = weft_pool_get(&rma->regions);
	if (!region)
		return weft_fail_memory();
	*region = (struct weft_region){
		.slot = region->slot,
		.base = args->base,
		.len = args->len,
		.rights = args->rights,
	};
	rma->transport->ctx.env->random(region->secret, sizeof(region->secret));

	/* The key goes to peers, so its padding must not hold stack bytes. */
	memset(&fields, 0, sizeof(fields));
	memcpy(fields.secret, region->secret, sizeof(fields.secret));
	fields.index = (uint32_t)region->slot.id;
	memset(key, 0, sizeof(*key));
	memcpy(key, &fields, sizeof(fields));
	*handle = region->slot.id;
	return 0;
}

int weft_region_remove(struct weft_rma *rma, weft_region_t handle,
		       void *context)
{
	struct weft_region *region = weft_pool_find(&rma->regions, handle);

	if (!region || region->close)
		return weft_fail(-ESTALE,
				 "region handle %#" PRIx64 " is not open; get "
				 "one from weft_region_open() on this worker, "
				 "and close it once",
				 handle);
	if (!region->users) {
		weft_pool_put(&rma->regions, &region->slot);
		return WEFT_DONE;
	}
	region->close = weft_op_new(rma->transport, &close_kind, NULL, context);
	if (!region->close)
		return weft_fail_memory();
	region->close->state = &wait_for_users;
	return WEFT_PENDING;
}

struct weft_region *weft_region_find(const struct weft_rma *rma, uint32_t index,
				     const uint64_t secret[2])
{
	struct weft_region *region =
		index < rma->regions.capacity
			? weft_pool_at(&rma->regions, index)
			: NULL;

	if (!region || region->close)
		return NULL;
	/* One branch for both halves, so that timing gives neither away. */
	if ((region->secret[0] ^ secret[0]) | (region->secret[1] ^ secret[1]))
		return NULL;
	return region;
}

void weft_region_put(struct weft_rma *rma, struct weft_region *region)
{
	if (--region->users || !region->close)
		return;
	weft_op_finish(rma->transport, region->close, 0);
	weft_pool_put(&rma->regions, &region->slot);
}
