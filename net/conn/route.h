/* SPDX-License-Identifier: BSD-3-Clause */
/* Which of the open paths carries a peer. */
#ifndef WEFT_NET_CONN_ROUTE_H
#define WEFT_NET_CONN_ROUTE_H

#include "net/conn/transport.h"

/* Return: the path with @id if it is open, or NULL. */
const struct weft_path *weft_route_find(const struct weft_transport *transport,
					enum weft_path_id id);

/* Return: the best path to @peer, less those with a bit in @skip, or NULL. */
struct weft_path *weft_route(const struct weft_transport *transport,
			     const struct weft_address *peer,
			     unsigned int skip);

/* Set the reason why there is none. Return: -EHOSTUNREACH. */
int weft_route_explain(const struct weft_transport *transport,
		       const struct weft_address *peer);

/* @peer goes by ofi. Warn if that is because verbs does not reach it. */
void weft_route_warn_of_ofi(struct weft_transport *transport,
			    const struct weft_address *peer);

#endif
