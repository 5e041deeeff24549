// SPDX-License-Identifier: BSD-3-Clause
/* Probing the peers that have long been silent. */
#include "net/conn/liveness.h"

#include "net/conn/link.h"
#include "net/conn/park.h"

enum {
	/* Rounds of silence before a probe, if something waits: about 1 s. */
	AWAITED_ROUNDS = 2,
	/*
	 * The same for a peer that connected to us and that the program never
	 * added. It will not be removed either, so only its death frees its
	 * link.
	 */
	UNADDED_ROUNDS = 10,
	/* Nothing waits for those, so with many of them each is probed less. */
	UNADDED_PER_ROUND = 256,
};

static void probe(struct weft_conn *conn)
{
	const struct weft_path_ops *ops = conn->link->path->ops;

	if (!ops->probe)
		return;
	ops->probe(conn->link);
	/* A peer that lives but has forgotten us answers this with RESET. */
	weft_cm_msg_send(conn, WEFT_CM_CONFIRM);
}

static bool is_awaited(const struct weft_conn *conn)
{
	const bool disconnecting =
		conn->connected && (!conn->open || conn->peer->leaving);

	return disconnecting || weft_conn_has_work(conn) ||
	       weft_conn_has(conn, WEFT_QUEUE_PASSIVE);
}

static void stop_watching(struct weft_conn *conn)
{
	struct weft_transport *transport = conn->transport;

	conn->watched = false;
	conn->peer->checked = false;
	weft_list_remove(&conn->in_watched);
	if (!conn->connected || conn->peer->adds)
		return;
	conn->quiet_since = transport->round;
	weft_list_append(&transport->unadded, &conn->in_watched);
}

/* While a link is suspect, @heard belongs to weft_link_break_if_drained(). */
static bool was_silent(struct weft_conn *conn)
{
	const bool heard = conn->heard;

	if (conn->suspect.status)
		return false;
	conn->heard = false;
	return !heard;
}

static void check_watched(struct weft_conn *conn)
{
	const uint32_t round = conn->transport->round;

	if (!is_awaited(conn)) {
		stop_watching(conn);
	} else if (!was_silent(conn)) {
		conn->quiet_since = round;
	} else if (round - conn->quiet_since >= AWAITED_ROUNDS) {
		if (conn->connected)
			probe(conn);
		if (conn->link || weft_link_connect(conn))
			conn->quiet_since = round;
	}
}

/* This puts @conn last, or drops it if its peer has been added since. */
static void check_unadded(struct weft_conn *conn)
{
	stop_watching(conn);
	if (conn->connected && !conn->peer->adds && was_silent(conn))
		probe(conn);
}

static void check_parked(struct weft_transport *transport)
{
	for (int i = 0; i < UNADDED_PER_ROUND; i++) {
		const struct weft_parked *parked =
			weft_list_first(struct weft_parked,
					&transport->parked_unadded, in_unadded);
		struct weft_conn *conn;

		if (!parked ||
		    transport->round - parked->quiet_since < UNADDED_ROUNDS)
			return;
		conn = weft_conn_of(
			transport,
			weft_peer_find(transport, parked->by_id.key));
		if (!conn)
			return;
		check_unadded(conn);
	}
}

void weft_liveness_round(struct weft_transport *transport)
{
	transport->round++;
	weft_list_for_each_entry(struct weft_conn, conn, &transport->watched,
				 in_watched)
		check_watched(conn);

	for (int i = 0; i < UNADDED_PER_ROUND; i++) {
		struct weft_conn *conn = weft_list_first(
			struct weft_conn, &transport->unadded, in_watched);

		if (!conn ||
		    transport->round - conn->quiet_since < UNADDED_ROUNDS)
			break;
		check_unadded(conn);
	}
	check_parked(transport);
}
