/* SPDX-License-Identifier: BSD-3-Clause */
/* RDMA reads and writes. */
#ifndef WEFT_NET_PATH_VERBS_RDMA_H
#define WEFT_NET_PATH_VERBS_RDMA_H

#include "net/path/verbs/channel.h"

/* read.c */
void weft_verbs_open_stripes(struct weft_verbs *verbs);
bool weft_verbs_read(struct weft_link *link, const struct weft_read *read);
/*
 * Complete the stripe in @event, which was read over @port. Return: whether it
 * was the read's last stripe; @event then describes the whole read.
 */
bool weft_verbs_end_stripe(struct weft_verbs_port *port,
			   struct weft_event *event);
unsigned int weft_verbs_retry_stripes(struct weft_verbs *verbs,
				      struct weft_event *events,
				      unsigned int max);

unsigned int weft_verbs_end_failed_reads(struct weft_verbs_port *port,
					 struct weft_event *events,
					 unsigned int max);

#endif
