// SPDX-License-Identifier: BSD-3-Clause
/* Building and sending the connection manager's messages. */
#include "net/conn/cm_msg.h"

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

void weft_cm_msg_send(struct weft_conn *conn, enum weft_cm_type type)
{
	const struct weft_transport *transport = conn->transport;
	struct weft_cm_packet packet = {
		.type = type,
		.from = transport->ctx.id,
		.from_session = conn->cm.session,
		.to_session = conn->cm.peer_session,
		.address = { transport->address, transport->address_len },
	};
	struct weft_address to;

	if (!conn->link || !conn->link->path->ops->send_cm_msg)
		return;
	/* A HELLO names the old session only if it resumes work from it. */
	if (type == WEFT_CM_HELLO && !weft_conn_resumes(conn))
		packet.to_session = 0;
	packet.params = conn->link->params;
	weft_peer_decode(conn->peer, &to);
	send_packet(conn->link->path, conn->link, &to, &packet);
}

void weft_cm_msg_refuse(const struct weft_cm_msg *msg, enum weft_cm_type type,
			enum weft_cm_refusal refusal)
{
	/*
	 * The sender finds its connection by @from. So give the id that it
	 * asked for, even if that was another worker's.
	 */
	struct weft_cm_packet packet = {
		.type = type,
		.refusal = refusal,
		.from = msg->packet.to,
		.from_session = msg->packet.to_session,
		.to_session = msg->packet.from_session,
	};

	send_packet(msg->path, msg->link, &msg->sender, &packet);
}
