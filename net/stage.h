/* SPDX-License-Identifier: BSD-3-Clause */
/* Staging device buffers through host memory, with asynchronous copies. */
#ifndef WEFT_NET_STAGE_H
#define WEFT_NET_STAGE_H

#include "net/worker.h"

bool weft_stage_needed(struct weft_worker *worker, const void *base, size_t len,
		       const struct weft_layout *layout);

/* Asked about every user buffer. */
static inline bool weft_on_device(struct weft_worker *worker, const void *base,
				  size_t len, const struct weft_layout *layout)
{
	return weft_unlikely(worker->gpu) &&
	       weft_stage_needed(worker, base, len, layout);
}

/* Swap in a host copy. The send waits in its outbox until that is filled. */
void weft_stage_send(struct weft_worker *worker, struct weft_op *op);

/* Swap in host memory for a receive that has matched. */
void weft_stage_recv(struct weft_worker *worker, struct weft_op *op);

/* As @op finishes. Return: false while its bytes still go to the device. */
bool weft_stage_end(struct weft_worker *worker, struct weft_op *op);

/* Return: how many copies have finished. */
unsigned int weft_stage_poll(struct weft_worker *worker);

#endif
