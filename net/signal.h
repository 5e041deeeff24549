/* SPDX-License-Identifier: BSD-3-Clause */
/* The connection manager's packets: sending them, and admitting them. */
#ifndef WEFT_NET_SIGNAL_H
#define WEFT_NET_SIGNAL_H

#include "net/link.h"

/* Tell @conn's peer about the current session, over the link's path. */
void weft_signal_send(struct weft_conn *conn, enum weft_cm_type type);

/* Turn down a packet that wants an answer. */
void weft_signal_answer(const struct weft_signal *signal,
			enum weft_cm_type type, enum weft_cm_refusal refusal);

void weft_signal_arrive(struct weft_worker *worker, struct weft_path *path,
			const struct weft_event *event);

#endif
