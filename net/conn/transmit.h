/* SPDX-License-Identifier: BSD-3-Clause */
/* Turning a connection's queues into packets. */
#ifndef WEFT_NET_CONN_TRANSMIT_H
#define WEFT_NET_CONN_TRANSMIT_H

#include "net/conn/conn.h"

/* Send what the link has room for. Return: whether anything moved. */
bool weft_transmit(struct weft_conn *conn);

/* Send the link's last record. Return: whether it had room. */
bool weft_transmit_disconnect(struct weft_conn *conn);

#endif
