// SPDX-License-Identifier: BSD-3-Clause
/*
 * The table of a port's address handles. It has an entry for each remote port,
 * so it grows with the nodes and not with the ranks, and entries stay.
 */
#include "net/path/verbs/datagram.h"

/* The fields that differ between the routes of one port, with no padding. */
struct key {
	union ibv_gid dgid;
	uint32_t dlid;
	uint16_t sgid_index;
	uint16_t is_global;
};

static struct key key_of(const struct ibv_ah_attr *route)
{
	return (struct key){ route->grh.dgid, route->dlid,
			     route->grh.sgid_index, route->is_global };
}

struct weft_verbs_neighbour *
weft_verbs_neighbour(struct weft_verbs_port *port,
		     const struct weft_port_address *peer, bool create)
{
	const struct ibv_ah_attr route = weft_port_route(&port->port, peer);
	const struct key key = key_of(&route);
	uint64_t hash = weft_hash(&key, sizeof(key));
	struct weft_verbs_neighbour *neighbour;
	struct weft_map_node *node;

	for (; (node = weft_map_find(&port->neighbours_by_hash, hash));
	     hash++) {
		struct key other;

		neighbour = weft_container(node, struct weft_verbs_neighbour,
					   by_hash);
		other = key_of(&neighbour->route);
		if (!memcmp(&key, &other, sizeof(key)))
			return neighbour;
	}
	neighbour = create ? weft_zalloc(weft_verbs_ctx(port)->env,
					 sizeof(*neighbour))
			   : NULL;
	if (!neighbour)
		return NULL;
	neighbour->port = port;
	neighbour->route = route;
	neighbour->by_hash.key = hash;
	weft_list_init(&neighbour->waiting);
	weft_map_insert(&port->neighbours_by_hash, &neighbour->by_hash);
	weft_list_append(&port->neighbours, &neighbour->node);
	return neighbour;
}

void weft_verbs_free_neighbours(void *arg)
{
	struct weft_verbs_port *port = arg;

	weft_list_for_each_entry(struct weft_verbs_neighbour, neighbour,
				 &port->neighbours, node) {
		if (neighbour->ah)
			ibv_destroy_ah(neighbour->ah);
		weft_verbs_ctx(port)->env->free(neighbour);
	}
	weft_list_init(&port->neighbours);
	weft_map_destroy(&port->neighbours_by_hash);
}
