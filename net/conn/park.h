/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker with thousands of connections parks the idle ones: it frees the
 * struct weft_conn, and keeps only the link and its session numbers. Whatever
 * next concerns the peer revives the connection. The peer sees none of this.
 *
 * A parked peer has no @conn, and neither has its link. So the fast paths,
 * which test for those anyway, leave it to the slow ones.
 */
#ifndef WEFT_NET_CONN_PARK_H
#define WEFT_NET_CONN_PARK_H

#include "net/conn/conn.h"

/* The connections that a worker keeps as they are. They take about 2 MiB. */
#define WEFT_PARK_ABOVE 4096

struct weft_parked {
	struct weft_map_node by_id;
	struct weft_link *link;
	uint64_t session;
	uint64_t peer_session;
	struct weft_list in_unadded;
	uint32_t quiet_since; /* the round of housekeeping */
	uint16_t eager_limit;
	uint8_t failed_paths;
};

_Static_assert(WEFT_RECORD_PAYLOAD_MAX <= UINT16_MAX, "the eager limit");

/*
 * Park some connections, if there are too many. Only the timer task may call
 * this, since no function that holds a connection is then on the stack.
 *
 * Return: whether it should be called again soon.
 */
bool weft_park_some(struct weft_transport *transport);

/* Return: what is kept of the peer with @id, or NULL if it is not parked. */
static inline struct weft_parked *
weft_parked_find(const struct weft_transport *transport, uint64_t id)
{
	struct weft_map_node *node = weft_map_find(&transport->parked, id);

	return node ? weft_container(node, struct weft_parked, by_id) : NULL;
}

/* Give the new @conn what @parked has kept, and free that. */
void weft_park_restore(struct weft_conn *conn, struct weft_parked *parked);

/*
 * For a caller that cannot try again later. If there is no memory to revive a
 * parked @peer, it fails, and is freed unless something refers to it.
 *
 * Return: its connection, or NULL if it has none.
 */
struct weft_conn *weft_park_revive(struct weft_transport *transport,
				   struct weft_peer *peer);

/* The same for an event on @link, which may have been closed. */
struct weft_conn *weft_park_revive_link(struct weft_transport *transport,
					struct weft_link *link) WEFT_NOINLINE;

/* Return: the link to @peer, parked or not, if it has finished its handshake.
 */
const struct weft_link *weft_peer_link(const struct weft_transport *transport,
				       const struct weft_peer *peer);

#endif
