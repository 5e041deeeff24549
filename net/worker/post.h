/* SPDX-License-Identifier: BSD-3-Clause */
/* What the calls that start an operation have in common. */
#ifndef WEFT_NET_WORKER_POST_H
#define WEFT_NET_WORKER_POST_H

#include "net/conn/service.h"
#include "net/worker/enter.h"

/*
 * weft_worker_leave() for a call with the caller's @flags. One who will block
 * next has nothing to add to the coalesced records, so they leave now.
 */
static inline void weft_worker_leave_posted(struct weft_worker *worker,
					    uint64_t flags)
{
	if (weft_unlikely(worker->transport.coalescing) &&
	    flags & WEFT_BLOCKING)
		weft_conn_service_all(&worker->transport);
	weft_worker_leave(worker);
}

#endif
