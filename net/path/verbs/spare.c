// SPDX-License-Identifier: BSD-3-Clause
/*
 * A send buffer of a channel's own, for when stopped peers hold all the shared
 * ones. Once such a peer's SRQ is empty, a send to it is retried for as long as
 * it stays stopped.
 */
#include "net/path/verbs/channel.h"

void weft_verbs_drop_spare(struct weft_verbs_channel *channel)
{
	if (!channel->spare_mr)
		return;
	ibv_dereg_mr(channel->spare_mr);
	weft_pages_unmap(&channel->spare);
	channel->spare.base = NULL;
	channel->spare_mr = NULL;
}

static bool add_spare(struct weft_verbs_channel *channel)
{
	const struct weft_verbs_port *port = channel->port;
	struct weft_pages pages;

	if (weft_pages_map(&pages, WEFT_VERBS_PACKET))
		return false;
	do
		channel->spare_mr =
			ibv_reg_mr(port->port.pd, pages.base, WEFT_VERBS_PACKET,
				   IBV_ACCESS_LOCAL_WRITE);
	while (!channel->spare_mr &&
	       weft_cache_evict_idle(&port->verbs->cache));
	weft_verbs_trace(channel->lanes[WEFT_VERBS_LONG],
			 "no shared send buffer is freed, and %s",
			 channel->spare_mr ? "it gets its own"
					   : "no other can be registered");
	if (channel->spare_mr)
		channel->spare = pages;
	else
		weft_pages_unmap(&pages);
	return channel->spare_mr;
}

/*
 * Heavy traffic empties the pool too, and must not cost every channel a
 * registration. But then the buffers keep changing hands.
 */
static bool pool_is_stuck(struct weft_verbs_port *port)
{
	const uint64_t now = weft_verbs_ctx(port)->env->now();
	uint64_t users;

	if (now < port->review_buffers_at)
		return port->buffers_stuck;
	users = weft_hash(port->buffer_users, sizeof(port->buffer_users));
	port->buffers_stuck = users == port->reviewed_users;
	port->reviewed_users = users;
	port->review_buffers_at = now + WEFT_POOL_PATIENCE;
	return port->buffers_stuck;
}

char *weft_verbs_spare(struct weft_verbs_channel *channel)
{
	struct weft_verbs_port *port = channel->port;

	if (channel->buffers)
		return NULL;
	if (channel->spare_mr)
		return channel->spare.base;
	if (pool_is_stuck(port)) {
		if (add_spare(channel))
			return channel->spare.base;
		port->buffers_stuck = false;
	}
	weft_verbs_wake_by(port->verbs, port->review_buffers_at);
	return NULL;
}
