/* SPDX-License-Identifier: BSD-3-Clause */
/* RDMA reads and writes, for long messages and on direct regions. */
#ifndef WEFT_NET_PATH_VERBS_RDMA_H
#define WEFT_NET_PATH_VERBS_RDMA_H

#include "net/path/verbs/channel.h"

/* rdma.c */
bool weft_verbs_has_rdma_room(const struct weft_verbs_qp *qp);
/* Return: whether @port has its bounce buffers, which this pins if need be. */
bool weft_verbs_pin_bounce(struct weft_verbs_port *port);
/*
 * Start @rdma, whose key is the rkey at @qp's other end. @mr covers its local
 * buffer, or is NULL to use a bounce buffer. Return: false without room.
 */
bool weft_verbs_start_rdma(struct weft_verbs_qp *qp,
			   const struct weft_rdma *rdma,
			   const struct ibv_mr *mr, bool is_stripe);
/* Post the RDMAs of the QP that is @batching. */
void weft_verbs_post_batch(struct weft_verbs *verbs);

/* stripe.c */
void weft_verbs_open_stripes(struct weft_verbs *verbs);
bool weft_verbs_read(struct weft_link *link, const struct weft_read *read);
bool weft_verbs_rdma(struct weft_link *link, const struct weft_rdma *rdma);
/*
 * Complete the stripe in @event, which went over @port. @refused says that the
 * peer's adapter did not take its key. Return: whether it was the last stripe;
 * @event then describes the whole.
 */
bool weft_verbs_end_stripe(struct weft_verbs_port *port, bool refused,
			   struct weft_event *event);
unsigned int weft_verbs_retry_stripes(struct weft_verbs *verbs,
				      struct weft_event *events,
				      unsigned int max);

/* complete.c. Return: the events stored for @port's @ended RDMAs. */
unsigned int weft_verbs_take_ended(struct weft_verbs_port *port,
				   struct weft_event *events, unsigned int max);

#endif
