// SPDX-License-Identifier: BSD-3-Clause
/* Sending and admitting the connection manager's packets. */
#include "net/signal.h"

#include <errno.h>

#include "net/worker.h"

static void send_packet(struct weft_path *path, struct weft_link *link,
			const struct weft_address *to,
			struct weft_cm_packet *packet)
{
	uint8_t bytes[WEFT_CM_PACKET_MAX];

	packet->to = to->id;
	memcpy(packet->secret, to->secret, sizeof(packet->secret));
	path->ops->send_cm_msg(
		path, to->paths[path->ops->id], link,
		(struct weft_bytes){ bytes, weft_cm_encode(packet, bytes) });
}

void weft_signal_send(struct weft_conn *conn, enum weft_cm_type type)
{
	const struct weft_worker *worker = conn->worker;
	struct weft_cm_packet packet = {
		.type = type,
		.from = worker->ctx.id,
		.from_session = conn->cm.session,
		.to_session = conn->cm.peer_session,
		.address = { worker->address, worker->address_len },
	};
	struct weft_address to;

	if (!conn->link || !conn->link->path->ops->send_cm_msg)
		return;
	/* A HELLO names the old session only if it counts on what was in it. */
	if (type == WEFT_CM_HELLO && !weft_conn_resumes(conn))
		packet.to_session = 0;
	packet.params = conn->link->params;
	weft_peer_decode(conn->peer, &to);
	send_packet(conn->link->path, conn->link, &to, &packet);
}

void weft_signal_answer(const struct weft_signal *signal,
			enum weft_cm_type type, enum weft_cm_refusal refusal)
{
	/* In the name of whom it was for, or the sender could not place it. */
	struct weft_cm_packet packet = {
		.type = type,
		.refusal = refusal,
		.from = signal->packet.to,
		.from_session = signal->packet.to_session,
		.to_session = signal->packet.from_session,
	};

	send_packet(signal->path, signal->link, &signal->sender, &packet);
}

static void turn_down(const struct weft_signal *signal,
		      enum weft_cm_refusal refusal)
{
	if (signal->packet.type == WEFT_CM_HELLO)
		weft_signal_answer(signal, WEFT_CM_REJECT, refusal);
	else if (weft_cm_wants_answer(signal->packet.type))
		weft_signal_answer(signal, WEFT_CM_RESET, 0);
}

static bool decode(struct weft_worker *worker, struct weft_bytes bytes,
		   struct weft_signal *signal)
{
	const struct weft_path *path = signal->path;
	const int err = weft_cm_decode(bytes, &signal->packet, &signal->sender);

	if (err == -EPROTONOSUPPORT && !worker->met_other_version) {
		worker->met_other_version = true;
		weft_log(&worker->ctx.log, WEFT_LOG_WARN, "%s",
			 weft_last_error());
	}
	if (err || signal->packet.from == worker->ctx.id)
		return false;
	return !weft_cm_wants_answer(signal->packet.type) ||
	       path->ops->reaches(path, signal->sender.paths[path->ops->id]);
}

/* Return: the connection that a HELLO may go on to, or NULL and why not. */
static struct weft_conn *admit(struct weft_worker *worker,
			       const struct weft_signal *signal,
			       enum weft_cm_refusal *refusal)
{
	struct weft_peer *peer = weft_peer_find(worker, signal->packet.from);
	struct weft_conn *conn = peer ? peer->conn : NULL;

	*refusal = WEFT_CM_CLOSING;
	if (worker->phase != WEFT_RUNNING &&
	    !(conn && (conn->link || weft_conn_has_work(conn))))
		return NULL;
	*refusal = WEFT_CM_WRITTEN_OFF;
	if (peer && peer->status)
		return NULL;
	*refusal = WEFT_CM_NO_RESOURCES;
	if (!peer)
		peer = weft_peer_new(worker, signal->packet.from,
				     signal->packet.address);
	conn = peer ? weft_conn_of(worker, peer) : NULL;
	if (peer && !conn)
		weft_peer_review(worker, peer);
	return conn;
}

void weft_signal_arrive(struct weft_worker *worker, struct weft_path *path,
			const struct weft_event *event)
{
	struct weft_signal signal = { .path = path, .link = event->link };
	uint64_t *bad = &worker->ctx.counters[WEFT_COUNTER_BAD_PACKETS];
	enum weft_cm_refusal refusal = WEFT_CM_NOT_ME;
	struct weft_conn *conn = NULL;

	if (!decode(worker, event->bytes, &signal)) {
		++*bad;
		return;
	}
	if (signal.packet.to != worker->ctx.id) {
		refusal = WEFT_CM_NOT_ME;
	} else if (!weft_secret_equal(signal.packet.secret, worker->secret)) {
		++*bad;
		refusal = WEFT_CM_WRONG_SECRET;
	} else if (signal.packet.type == WEFT_CM_HELLO) {
		conn = admit(worker, &signal, &refusal);
	} else {
		const struct weft_peer *peer =
			weft_peer_find(worker, signal.packet.from);

		conn = peer ? peer->conn : NULL;
	}
	if (conn)
		weft_link_receive(conn, &signal);
	else
		turn_down(&signal, refusal);
}
