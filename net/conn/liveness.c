// SPDX-License-Identifier: BSD-3-Clause
/* Probing the peers that operations have long been waiting for. */
#include "net/conn/liveness.h"

#include "net/conn/link.h"

/* How long a peer may be silent before it is probed, in rounds. */
enum {
	/* About a second, if something waits for it. */
	AWAITED_ROUNDS = 2,
	/*
	 * If it connected to us and the program never added it. The program
	 * will not remove it either, so only its death can free its link.
	 */
	UNADDED_ROUNDS = 10,
};

struct census {
	struct weft_transport *transport;
	uint32_t oldest;
};

static void age_op(struct weft_op *op, void *arg)
{
	struct census *census = arg;
	struct weft_conn *conn;

	census->oldest = (uint32_t)weft_max(census->oldest, ++op->age);
	if (op->age < AWAITED_ROUNDS || !op->peer)
		return;
	conn = weft_conn_of(census->transport, op->peer);
	if (conn)
		conn->waited_on = true;
}

static void probe(struct weft_conn *conn)
{
	const struct weft_path_ops *ops = conn->link->path->ops;

	if (!ops->probe)
		return;
	ops->probe(conn->link);
	/* A peer that lives but has forgotten us answers this with RESET. */
	weft_cm_msg_send(conn, WEFT_CM_CONFIRM);
}

static void probe_if_silent(struct weft_conn *conn)
{
	const bool disconnecting =
		conn->connected && (!conn->open || conn->peer->leaving);
	const bool waited_on = conn->waited_on || disconnecting;

	conn->waited_on = false;
	if (conn->peer->status || conn->suspect.status)
		return;
	conn->quiet_rounds = conn->heard ? 0 : conn->quiet_rounds + 1;
	conn->heard = false;
	if (!conn->link && waited_on) {
		weft_link_connect(conn);
	} else if (conn->connected && (waited_on || !conn->peer->adds) &&
		   conn->quiet_rounds >=
			   (waited_on ? AWAITED_ROUNDS : UNADDED_ROUNDS)) {
		conn->quiet_rounds = 0;
		probe(conn);
	}
}

uint32_t weft_liveness_round(struct weft_transport *transport)
{
	struct census census = { .transport = transport };

	weft_op_visit(transport, age_op, &census);
	for (uint32_t i = 0; i < transport->peers.capacity; i++)
		if (weft_peer_conn_at(transport, i))
			probe_if_silent(weft_peer_conn_at(transport, i));
	return census.oldest;
}
