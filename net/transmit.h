/* SPDX-License-Identifier: BSD-3-Clause */
/* Turning a connection's parked work into packets and reads. */
#ifndef WEFT_NET_TRANSMIT_H
#define WEFT_NET_TRANSMIT_H

#include "net/conn.h"

/* Send what the path has room for. Return: whether anything moved. */
bool weft_transmit(struct weft_conn *conn);

/* Return: whether it had room. */
bool weft_transmit_goodbye(struct weft_conn *conn);

/* Whether the peer has yet to learn that we hold it back, or no longer do. */
static inline bool weft_transmit_flow_due(const struct weft_conn *conn)
{
	return weft_list_linked(&conn->holding) != conn->told_to_hold;
}

static inline bool weft_transmit_pending(const struct weft_conn *conn)
{
	return weft_conn_has_output(conn) || weft_transmit_flow_due(conn);
}

#endif
