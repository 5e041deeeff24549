/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending the connection manager's messages. They may be lost. */
#ifndef WEFT_NET_CONN_CM_MSG_H
#define WEFT_NET_CONN_CM_MSG_H

#include "net/conn/conn.h"

/* One that has arrived, decoded. */
struct weft_cm_msg {
	struct weft_path *path;
	struct weft_link *link; /* see open_link() in path.h */
	struct weft_cm_packet packet;
	struct weft_address sender; /* if the packet wants an answer */
};

/* Tell @conn's peer about the current session, over the link's path. */
void weft_cm_msg_send(struct weft_conn *conn, enum weft_cm_type type);

/* Answer @msg with a REJECT or a RESET. This needs no connection. */
void weft_cm_msg_refuse(const struct weft_cm_msg *msg, enum weft_cm_type type,
			enum weft_cm_refusal refusal);

#endif
