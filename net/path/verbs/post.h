/* SPDX-License-Identifier: BSD-3-Clause */
/* Posting work requests on RC queue pairs. */
#ifndef WEFT_NET_PATH_VERBS_POST_H
#define WEFT_NET_PATH_VERBS_POST_H

#include "net/path/verbs/channel.h"

/* post.c */
void *weft_verbs_reserve(struct weft_link *link, size_t *room);
void weft_verbs_commit(struct weft_link *link, size_t len, bool last);
void weft_verbs_prepay(struct weft_verbs_channel *channel);
void weft_verbs_post_failed(struct weft_verbs_qp *qp, int err) WEFT_NOINLINE;
bool weft_verbs_send_ack(struct weft_channel *channel);
/* Return: false without room. */
bool weft_verbs_send_setup(struct weft_verbs_channel *channel,
			   struct weft_bytes setup);
void weft_verbs_probe(struct weft_verbs_qp *qp);
bool weft_verbs_can_read(const struct weft_verbs_qp *qp);
bool weft_verbs_post_read(struct weft_verbs_qp *qp,
			  const struct weft_read *read, const struct ibv_mr *mr,
			  bool is_stripe);

/* inject.c */
bool weft_verbs_inject(struct weft_link *link, uint64_t first, uint64_t second,
		       const void *rest, size_t len);

#endif
