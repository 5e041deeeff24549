/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Verbs objects that the UD queue pair and the verbs path both need. Each
 * pushes its own undo step, and fails with a bare errno value.
 */
#ifndef WEFT_IBV_QUEUES_H
#define WEFT_IBV_QUEUES_H

#include <errno.h>
#include <infiniband/verbs.h>

#include "mem/pages.h"

static inline int weft_queues_errno(void)
{
	const int err = errno;

	return err > 0 ? -err : -EIO;
}

int weft_queues_buffers(struct ibv_pd *pd, struct weft_pages *pages,
			size_t size, struct ibv_mr **mr,
			struct weft_undo *undo);

/* Its descriptor never blocks. */
int weft_queues_channel(struct ibv_context *context,
			struct ibv_comp_channel **channel,
			struct weft_undo *undo);

int weft_queues_cq(struct ibv_context *context, int entries,
		   struct ibv_comp_channel *channel, struct ibv_cq **cq,
		   struct weft_undo *undo);

/*
 * Consume @cq's events and request the next notification. Poll @cq afterwards:
 * a completion that arrived before this call raises no event.
 */
void weft_queues_rearm(struct ibv_cq *cq);

/* Make a libibverbs descriptor non-blocking, and closed in forked children. */
void weft_queues_prepare_fd(int fd);

#endif
