// SPDX-License-Identifier: BSD-3-Clause
/* Sending datagrams, which wait if their address handle is being made. */
#include "net/path/verbs/datagram.h"
#include "ibv/queues.h"
#include "net/path/verbs/qp.h"

/* A first message to each rank of a large node, and then some. */
#define MAX_WAITING 512
/* After a failed look-up, which may have failed at once. */
#define LOOKUP_PAUSE (10 * WEFT_MS)
#define LEAST_MTU 512

struct waiting {
	struct weft_list node;
	uint32_t qpn;
	bool urgent;
	size_t len;
	char bytes[];
};

static bool post_data(struct weft_verbs_port *port, struct ibv_ah *ah,
		      uint32_t qpn, struct weft_bytes head,
		      struct weft_bytes body)
{
	const uint32_t count = port->sizes.datagrams;
	const uint32_t serial = port->datagrams.sent + 1;
	const struct weft_verbs_memory *memory = &port->datagrams.memory;
	const size_t mtu = (size_t)128 << port->port.address.mtu;
	const union weft_verbs_id id = { .kind = WEFT_VERBS_DATAGRAM,
					 .serial = serial };
	struct weft_ud_request request = {
		.qp = port->datagrams.qp,
		.ah = ah,
		.qpn = qpn,
		.lkey = memory->lkey,
		.buffer = memory->base + (serial & (count - 1)) * mtu,
		.wr_id = id.wr_id,
	};

	if (serial - port->datagrams.completed > count)
		return false;
	if (head.len + body.len <= port->datagrams.max_inline)
		request.flags |= IBV_SEND_INLINE;
	/* Twice in each turn of the ring. */
	if (!(2 * serial & (count - 1)))
		request.flags |= IBV_SEND_SIGNALED;
	if (weft_queues_send_ud(&port->port, &weft_verbs_ctx(port)->log,
				&request, head, body))
		port->datagrams.sent = serial;
	return true;
}

static bool post(const struct weft_verbs_neighbour *neighbour, uint32_t qpn,
		 bool urgent, struct weft_bytes head, struct weft_bytes body)
{
	struct weft_verbs_port *port = neighbour->port;

	return urgent ? weft_ud_send(&port->control, neighbour->ah, qpn, head,
				     body)
		      : post_data(port, neighbour->ah, qpn, head, body);
}

static struct weft_verbs_neighbour *neighbour_of(struct weft_lookup *lookup)
{
	return weft_container(lookup, struct weft_verbs_neighbour, lookup);
}

static int create_ah(struct weft_lookup *lookup)
{
	struct weft_verbs_neighbour *neighbour = neighbour_of(lookup);
	struct ibv_ah_attr route = neighbour->route;

	neighbour->resolved = ibv_create_ah(neighbour->port->port.pd, &route);
	return neighbour->resolved ? 0 : -weft_queues_errno();
}

static void on_resolved(struct weft_lookup *lookup, int err)
{
	struct weft_verbs_neighbour *neighbour = neighbour_of(lookup);
	const struct weft_env *env = weft_verbs_ctx(neighbour->port)->env;

	neighbour->resolving = false;
	neighbour->ah = neighbour->resolved;
	neighbour->retry_at = env->now() + LOOKUP_PAUSE;
	if (err)
		weft_verbs_trace_port(neighbour->port,
				      "dropped %u datagrams: ibv_create_ah: %s",
				      neighbour->waiting_count, strerror(err));
	weft_list_for_each_entry(struct waiting, datagram, &neighbour->waiting,
				 node) {
		if (neighbour->ah)
			post(neighbour, datagram->qpn, datagram->urgent,
			     (struct weft_bytes){ datagram->bytes,
						  datagram->len },
			     (struct weft_bytes){ 0 });
		env->free(datagram);
	}
	weft_list_init(&neighbour->waiting);
	neighbour->waiting_count = 0;
}

static void await_ah(struct weft_verbs_neighbour *neighbour, uint32_t qpn,
		     bool urgent, struct weft_bytes head,
		     struct weft_bytes body)
{
	const struct weft_env *env = weft_verbs_ctx(neighbour->port)->env;
	struct waiting *datagram = NULL;

	if (!neighbour->resolving && env->now() < neighbour->retry_at)
		return;
	if (neighbour->waiting_count < MAX_WAITING)
		datagram = env->alloc(sizeof(*datagram) + head.len + body.len);
	if (datagram) {
		*datagram = (struct waiting){ .qpn = qpn,
					      .urgent = urgent,
					      .len = head.len + body.len };
		weft_copy(datagram->bytes, head.data, head.len);
		weft_copy(datagram->bytes + head.len, body.data, body.len);
		weft_list_append(&neighbour->waiting, &datagram->node);
		neighbour->waiting_count++;
	}
	if (neighbour->resolving)
		return;
	neighbour->resolving = true;
	neighbour->lookup.run = create_ah;
	neighbour->lookup.done = on_resolved;
	weft_resolver_submit(&neighbour->port->verbs->resolver,
			     &neighbour->lookup);
}

static struct weft_verbs_link *follow_route(struct weft_replay_link *base)
{
	struct weft_verbs_link *link = weft_verbs_link(base);
	struct weft_verbs_port *port = weft_verbs_port_of(base);
	struct weft_port_address peer;

	if (link->neighbour && link->route == base->route)
		return link;
	peer = weft_verbs_peer_port(weft_replay_peer(base),
				    weft_route_theirs(base->route));
	link->route = base->route;
	link->neighbour = weft_verbs_neighbour(port, &peer, true);
	link->data_qpn = peer.data_qpn;
	link->mtu = (uint16_t)weft_max(
		128u << weft_min(port->port.address.mtu, peer.mtu), LEAST_MTU);
	return link;
}

size_t weft_verbs_mtu(struct weft_replay_link *link)
{
	return follow_route(link)->mtu;
}

static bool has_live_port(const struct weft_verbs *verbs)
{
	for (size_t i = 0; i < verbs->published_count; i++)
		if (!verbs->ports[i]->fatal)
			return true;
	return false;
}

bool weft_verbs_send_datagram(struct weft_replay *replay,
			      const struct weft_destination *to,
			      struct weft_bytes head, struct weft_bytes body)
{
	struct weft_verbs *verbs = weft_verbs_of(&replay->path);
	struct weft_verbs_port *port = verbs->ports[weft_route_ours(to->route)];
	struct weft_verbs_neighbour *neighbour;
	uint32_t qpn;

	if (port->fatal && to->link && !has_live_port(verbs))
		weft_replay_fail(to->link, port->fatal);
	/* A port that is down need not complete its sends. */
	if (port->down)
		return true;
	if (to->urgent || !to->link) {
		const struct weft_port_address peer = weft_verbs_peer_port(
			to->peer, weft_route_theirs(to->route));

		neighbour = weft_verbs_neighbour(port, &peer, true);
		qpn = peer.qpn;
	} else {
		const struct weft_verbs_link *link = follow_route(to->link);

		neighbour = link->neighbour;
		qpn = link->data_qpn;
	}
	if (neighbour && neighbour->ah)
		return post(neighbour, qpn, to->urgent, head, body);
	if (neighbour)
		await_ah(neighbour, qpn, to->urgent, head, body);
	return true;
}
