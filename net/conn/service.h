/* SPDX-License-Identifier: BSD-3-Clause */
/* The step of progress that moves connections on. */
#ifndef WEFT_NET_CONN_SERVICE_H
#define WEFT_NET_CONN_SERVICE_H

#include "net/conn/transport.h"

/*
 * For each active connection: act on evidence against its link, connect, send,
 * disconnect or free it, as its state requires. One that is short of room on
 * its link stays active.
 *
 * Return: whether anything moved.
 */
bool weft_conn_service_all(struct weft_transport *transport);

/* Return: how many connections still have a link or an operation. */
size_t weft_conn_count_busy(const struct weft_transport *transport);

#endif
