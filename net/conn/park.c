// SPDX-License-Identifier: BSD-3-Clause
/* Parking idle connections, and reviving them. */
#include "net/conn/park.h"

/* Connections looked at in one call, which then takes under a millisecond. */
enum {
	STEP = 2048
};

static bool holds_nothing(const struct weft_conn *conn)
{
	/* Each operation and stored message has a reference, or is queued. */
	if (conn->peer->refs != conn->peer->adds || conn->urgent ||
	    conn->demand.ask == WEFT_ASKS_ACTION)
		return false;
	for (unsigned int i = 0; i < WEFT_NQUEUES; i++)
		if (weft_conn_has(conn, i))
			return false;
	for (unsigned int i = 0; i < WEFT_PROTOCOL_SLOTS; i++)
		if (weft_conn_hooks(conn, i)->has_state &&
		    weft_conn_hooks(conn, i)->has_state(conn))
			return false;
	return true;
}

/* Peers on this node are few, so their paths need not know of parking. */
static bool may_park(const struct weft_conn *conn)
{
	return conn->open && weft_path_is_network(conn->link->path) &&
	       !conn->peer->leaving && !conn->suspect.status &&
	       !weft_list_linked(&conn->in_active) && holds_nothing(conn);
}

static bool park(struct weft_conn *conn)
{
	struct weft_transport *transport = conn->transport;
	struct weft_peer *peer = conn->peer;
	struct weft_parked *parked = transport->ctx.env->alloc(sizeof(*parked));

	if (!parked)
		return false;
	*parked = (struct weft_parked){
		.by_id.key = peer->by_id.key,
		.link = conn->link,
		.session = conn->cm.session,
		.peer_session = conn->cm.peer_session,
		.quiet_since = transport->round,
		.eager_limit = (uint16_t)conn->eager_limit,
		.failed_paths = conn->failed_paths,
	};
	weft_map_insert(&transport->parked, &parked->by_id);
	weft_list_init(&parked->in_unadded);
	if (!peer->adds)
		weft_list_append(&transport->parked_unadded,
				 &parked->in_unadded);
	conn->link->conn = NULL;
	peer->conn = NULL;
	peer->checked = false;
	weft_conn_free(conn);
	return true;
}

bool weft_park_some(struct weft_transport *transport)
{
	bool any = false;

	if (transport->phase != WEFT_RUNNING)
		return false;
	for (size_t left = weft_min(transport->conn_count, STEP);
	     left && transport->conn_count > transport->park_above; left--) {
		struct weft_conn *conn = weft_list_first(
			struct weft_conn, &transport->conns, in_conns);

		weft_list_move(&transport->conns, &conn->in_conns);
		any |= may_park(conn) && park(conn);
	}
	return any && transport->conn_count > transport->park_above;
}

static void forget(struct weft_transport *transport, struct weft_parked *parked)
{
	weft_list_remove(&parked->in_unadded);
	weft_map_remove(&transport->parked, &parked->by_id);
	transport->ctx.env->free(parked);
}

void weft_park_restore(struct weft_conn *conn, struct weft_parked *parked)
{
	conn->link = parked->link;
	conn->link->conn = conn;
	conn->cm.state = WEFT_CM_READY;
	conn->cm.session = parked->session;
	conn->cm.peer_session = parked->peer_session;
	conn->failed_paths = parked->failed_paths;
	conn->open = true;
	conn->connected = true;
	conn->ever_connected = true;
	conn->eager_limit = parked->eager_limit;
	forget(conn->transport, parked);
	weft_conn_watch(conn);
}

/* The peer gets a RESET when it next probes us. */
static void give_up(struct weft_transport *transport, struct weft_peer *peer,
		    struct weft_parked *parked)
{
	struct weft_link *link = parked->link;
	char name[WEFT_NAME_MAX];

	weft_log(&transport->ctx.log, WEFT_LOG_ERROR,
		 "lost %s: there is no memory for its connection",
		 weft_peer_name(peer, name));
	forget(transport, parked);
	transport->ctx.counters[WEFT_COUNTER_DISCONNECTS]++;
	weft_transport_close_link(transport, link);
	peer->status = -ENOMEM;
	weft_peer_release(transport, peer);
}

struct weft_conn *weft_park_revive(struct weft_transport *transport,
				   struct weft_peer *peer)
{
	struct weft_parked *parked =
		peer->conn ? NULL
			   : weft_parked_find(transport, peer->by_id.key);

	if (!parked || weft_conn_of(transport, peer))
		return peer->conn;
	give_up(transport, peer, parked);
	return NULL;
}

struct weft_conn *weft_park_revive_link(struct weft_transport *transport,
					struct weft_link *link)
{
	const struct weft_parked *parked =
		weft_parked_find(transport, link->peer_id);

	if (parked && parked->link == link)
		weft_park_revive(transport,
				 weft_peer_find(transport, link->peer_id));
	return link->conn;
}

const struct weft_link *weft_peer_link(const struct weft_transport *transport,
				       const struct weft_peer *peer)
{
	const struct weft_parked *parked;

	if (peer->conn)
		return peer->conn->connected ? peer->conn->link : NULL;
	parked = weft_parked_find(transport, peer->by_id.key);
	return parked ? parked->link : NULL;
}
