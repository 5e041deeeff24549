// SPDX-License-Identifier: BSD-3-Clause
/*
 * A send buffer of a link's own, for when stopped peers hold all the shared
 * ones. Once such a peer's SRQ is empty, a send to it is retried for as long as
 * it stays stopped, and cannot be withdrawn.
 */
#include "net/path/verbs/verbs.h"

void weft_verbs_drop_spare(struct weft_verbs_link *link)
{
	if (!link->spare_mr)
		return;
	ibv_dereg_mr(link->spare_mr);
	weft_pages_unmap(&link->spare);
	link->spare.base = NULL;
	link->spare_mr = NULL;
}

static bool add_spare(struct weft_verbs *verbs, struct weft_verbs_link *link)
{
	if (weft_pages_map(&link->spare, WEFT_VERBS_PACKET))
		return false;
	do
		link->spare_mr =
			ibv_reg_mr(verbs->port.pd, link->spare.base,
				   WEFT_VERBS_PACKET, IBV_ACCESS_LOCAL_WRITE);
	while (!link->spare_mr && weft_cache_evict_idle(&verbs->cache));
	weft_verbs_trace(link, "no shared send buffer is freed, and %s",
			 link->spare_mr ? "it gets its own"
					: "no other can be registered");
	if (!link->spare_mr)
		weft_pages_unmap(&link->spare);
	return link->spare_mr;
}

/*
 * Heavy traffic empties the pool too, and must not cost every link a
 * registration. But then the buffers keep changing hands.
 */
static bool pool_is_stuck(struct weft_verbs *verbs)
{
	const uint64_t now = verbs->path.ctx->env->now();
	uint64_t owners;

	if (now < verbs->review_buffers_at)
		return verbs->buffers_stuck;
	owners = weft_hash(verbs->buffer_owners, sizeof(verbs->buffer_owners));
	verbs->buffers_stuck = owners == verbs->reviewed_owners;
	verbs->reviewed_owners = owners;
	verbs->review_buffers_at = now + WEFT_POOL_PATIENCE;
	return verbs->buffers_stuck;
}

char *weft_verbs_spare(struct weft_verbs_link *link)
{
	struct weft_verbs *verbs = weft_verbs_of(link->link.path);

	if (link->buffers || link->spare_busy)
		return NULL;
	if (link->spare_mr)
		return link->spare.base;
	if (pool_is_stuck(verbs)) {
		if (add_spare(verbs, link))
			return link->spare.base;
		verbs->buffers_stuck = false;
	}
	verbs->wake_at = weft_min(verbs->wake_at, verbs->review_buffers_at);
	return NULL;
}
