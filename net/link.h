/* SPDX-License-Identifier: BSD-3-Clause */
/* Carrying out the connection state machine's actions on a path. */
#ifndef WEFT_NET_LINK_H
#define WEFT_NET_LINK_H

#include "net/conn.h"

/* What came with a signal. */
struct weft_signal {
	struct weft_path *path;
	struct weft_link *link;
	struct weft_cm_packet packet;
	struct weft_address sender;
};

void weft_link_dial(struct weft_conn *conn);
void weft_link_step(struct weft_conn *conn,
		    enum weft_cm_event event) WEFT_APART;
void weft_link_receive(struct weft_conn *conn,
		       const struct weft_signal *signal);

/* Send the retries that are due. Return: when the next one is. */
uint64_t weft_link_expire(struct weft_worker *worker, uint64_t now);

/* Ask a silent peer for a sign of life or of death. */
void weft_link_probe(struct weft_conn *conn);

/* Note evidence against the link. @why must be a constant string. */
void weft_link_doubt(struct weft_conn *conn, int status, const char *why);

/* Break a doubted link, if all that arrived before the doubt has been read. */
void weft_link_judge(struct weft_conn *conn);

/* Close the link now and fail the peer. */
void weft_link_abort(struct weft_conn *conn, int status, const char *why);

#endif
