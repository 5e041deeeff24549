/* SPDX-License-Identifier: BSD-3-Clause */
/* Where a packet is dear, the records behind a first one wait to share one. */
#ifndef WEFT_NET_BURST_H
#define WEFT_NET_BURST_H

#include "net/transmit.h"
#include "net/worker.h"

static inline bool weft_joins_burst(const struct weft_worker *worker,
				    const struct weft_conn *conn,
				    uint32_t flags, size_t len)
{
	return conn->open && conn->link->path->batches &&
	       !(flags & WEFT_BLOCKING) &&
	       conn->burst == weft_worker_passes(worker) &&
	       len <= conn->eager_limit / 4;
}

/* A caller has parked a record of @len bytes: send it now, or hold it. */
static inline void weft_burst_add(struct weft_worker *worker,
				  struct weft_conn *conn, uint32_t flags,
				  size_t len)
{
	if (weft_joins_burst(worker, conn, flags, len)) {
		conn->burst_bytes += WEFT_HEADER + len;
		if (conn->burst_bytes + WEFT_HEADER + len <=
		    conn->link->path->max_packet) {
			weft_background_burst(worker);
			return;
		}
	}
	conn->burst = weft_worker_passes(worker);
	if (conn->open)
		weft_transmit(conn);
	else
		weft_conn_tend_all(worker);
}

#endif
