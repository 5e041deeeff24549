/* SPDX-License-Identifier: BSD-3-Clause */
/* Failing a peer, and telling the program why. */
#ifndef WEFT_NET_CONN_FAILURE_H
#define WEFT_NET_CONN_FAILURE_H

#include "net/conn/conn.h"

/* Fail all that involves the peer, now and later. The link must be closed. */
void weft_peer_fail(struct weft_conn *conn, int status, const char *why);

/* Each of these takes a peer that has failed. */
const char *weft_peer_reason(const struct weft_peer *peer);

/* The answer to a new operation. Return: its status, with the reason set. */
int weft_peer_refuse(struct weft_peer *peer) WEFT_NOINLINE;

#endif
