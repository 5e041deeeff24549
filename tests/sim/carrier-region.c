// SPDX-License-Identifier: BSD-3-Clause
/* The direct regions of a simulated adapter. */
#include <stdlib.h>

#include "tests/sim/carrier.h"

struct region {
	struct weft_list node;
	char *base;
	size_t len;
	uint64_t rights;
	uint64_t key;
};

int adapter_open_region(struct weft_path *path, void *base, size_t len,
			uint64_t rights, struct weft_region_mr *mr)
{
	struct adapter *adapter = adapter_of(path);
	struct region *region;

	if (chance(fabric.no_pin))
		return weft_fail(-ENOMEM, "the adapter refuses to pin it");
	region = resize(NULL, sizeof(*region));
	*region = (struct region){ .base = base,
				   .len = len,
				   .rights = rights,
				   .key = 1 + roll(UINT64_MAX) };
	weft_list_append(&adapter->regions, &region->node);
	*mr = (struct weft_region_mr){ .handle = region, .key = region->key };
	weft_replay_connect_all(&adapter->replay);
	return 0;
}

void adapter_close_region(struct weft_path *path, struct weft_region_mr *mr)
{
	struct region *region = mr->handle;

	(void)path;
	weft_list_remove(&region->node);
	free(region);
}

char *adapter_resolve(const struct adapter *adapter, const struct work *request)
{
	const struct weft_read *rdma = &request->read;
	const uint64_t right =
		request->writes ? WEFT_REGION_PUT : WEFT_REGION_GET;

	weft_list_for_each_entry(struct region, region, &adapter->regions,
				 node) {
		const uint64_t offset = rdma->address - (uintptr_t)region->base;

		if (region->key == rdma->key && region->rights & right &&
		    offset <= region->len && rdma->len <= region->len - offset)
			return region->base + offset;
	}
	return NULL;
}
