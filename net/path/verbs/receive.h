/* SPDX-License-Identifier: BSD-3-Clause */
/* Filling receive queues. */
#ifndef WEFT_NET_PATH_VERBS_RECEIVE_H
#define WEFT_NET_PATH_VERBS_RECEIVE_H

#include "net/path/verbs/verbs.h"

size_t weft_verbs_receive_bytes(const struct weft_verbs_port *port,
				enum weft_verbs_lane kind, unsigned int count);
int weft_verbs_open_queues(struct weft_verbs_port *port);
/* Give a queue of @port its first buffers, unless it has them. */
int weft_verbs_fill_queue(struct weft_verbs_port *port,
			  enum weft_verbs_lane kind);
void weft_verbs_grow_queue(struct weft_verbs_queue *queue);
/* For a lane on an adapter without SRQs. Return: NULL if that fails. */
struct weft_verbs_queue *weft_verbs_get_queue(struct weft_verbs_port *port,
					      enum weft_verbs_lane lane);
int weft_verbs_attach_queue(struct weft_verbs_queue *queue, struct ibv_qp *qp);
void weft_verbs_put_queue(struct weft_verbs_queue *queue);
/* Post the used buffers of @queue. */
int weft_verbs_refill(struct weft_verbs_queue *queue);

/* Note that @receive's buffer may be posted again at the next release. */
static inline void weft_verbs_use_receive(struct weft_verbs_receive *receive)
{
	struct weft_verbs_queue *queue = receive->queue;

	receive->wr.next = queue->used;
	queue->used = &receive->wr;
	if (weft_unlikely(++queue->used_count == queue->batch))
		weft_list_move(&queue->port->verbs->refills, &queue->node);
}

#endif
