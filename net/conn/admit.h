/* SPDX-License-Identifier: BSD-3-Clause */
/* Deciding whether a connection manager's message may reach a connection. */
#ifndef WEFT_NET_CONN_ADMIT_H
#define WEFT_NET_CONN_ADMIT_H

#include "net/conn/transport.h"

/* Act on a WEFT_EVENT_CM_MSG. Anyone may have sent it; any bytes are safe. */
void weft_admit_cm_msg(struct weft_transport *transport, struct weft_path *path,
		       const struct weft_event *event);

#endif
