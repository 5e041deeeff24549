/* SPDX-License-Identifier: BSD-3-Clause */
/* What the calls that start an operation have in common. */
#ifndef WEFT_NET_WORKER_POST_H
#define WEFT_NET_WORKER_POST_H

#include "net/conn/service.h"
#include "net/worker/enter.h"

/*
 * weft_worker_leave() for a call with the caller's @flags. Coalesced records
 * must not be forgotten: one who will block next sends them now.
 */
static inline void weft_worker_leave_posted(struct weft_worker *worker,
					    uint64_t flags)
{
	if (weft_unlikely(weft_transport_coalescing(&worker->transport))) {
		if (flags & WEFT_BLOCKING)
			weft_conn_service_all(&worker->transport);
		else
			weft_background_watch_coalescing(worker);
	}
	weft_worker_leave(worker);
}

#endif
