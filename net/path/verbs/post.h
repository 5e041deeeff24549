/* SPDX-License-Identifier: BSD-3-Clause */
/* Posting work requests on RC queue pairs. */
#ifndef WEFT_NET_PATH_VERBS_POST_H
#define WEFT_NET_PATH_VERBS_POST_H

#include "net/path/verbs/channel.h"

/*
 * Send slots that data may not use, so that credits can always be returned.
 * Otherwise two peers with full send queues could deadlock.
 */
#define WEFT_VERBS_SPARE_SLOTS 4

static inline bool weft_verbs_has_slot(const struct weft_verbs_qp *qp,
				       unsigned int spare)
{
	return qp->slots + spare < qp->max_slots &&
	       qp->port->slots + spare < qp->port->max_slots;
}

/* Two runs of requests fit a send queue, so one may await its completion. */
static inline unsigned int
weft_verbs_signal_interval(const struct weft_verbs_port *port)
{
	return (port->qp_slots - WEFT_VERBS_SPARE_SLOTS) / 2;
}

/* Return: the request's wr_id. It may add IBV_SEND_SIGNALED to *@flags. */
static inline uint64_t weft_verbs_take_slot(struct weft_verbs_qp *qp,
					    union weft_verbs_id id,
					    unsigned int *flags)
{
	struct weft_verbs_port *port = qp->port;

	/* One for this request, less those taken ahead that are unused. */
	qp->slots += 1 - qp->prepaid;
	port->slots += 1 - qp->prepaid;
	qp->unsignalled -= qp->prepaid;
	qp->prepaid = 0;
	/*
	 * Signal the last of each run. Also signal everything
	 * once half of the shared slots are in use: an unsignalled request
	 * holds its slot until a later signalled one on that QP completes, so
	 * idle QPs could otherwise hold them all.
	 */
	if (weft_unlikely(++qp->unsignalled ==
				  weft_verbs_signal_interval(port) ||
			  2 * port->slots + WEFT_VERBS_SPARE_SLOTS >
				  port->max_slots)) {
		*flags |= IBV_SEND_SIGNALED;
		/*
		 * Sends to stopped peers keep their slots. So that the last
		 * quarter lasts for many QPs, each gets one at a time.
		 */
		if (4 * port->slots > 3 * port->max_slots)
			qp->max_slots = WEFT_VERBS_SPARE_SLOTS;
	}
	if (*flags & IBV_SEND_SIGNALED) {
		id.slots = (uint8_t)qp->unsignalled;
		qp->unsignalled = 0;
	}
	id.serial = qp->serial;
	return id.wr_id;
}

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

/* inject.c */
bool weft_verbs_inject(struct weft_link *link, uint64_t first, uint64_t second,
		       const void *rest, size_t len);

#endif
