/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Storing unexpected messages within a budget.
 *
 * Past the budget, a sender gets an XOFF. It then sends only the envelopes of
 * its short messages, and those sends complete when they are matched. When
 * there is room again, the payloads that were held back are prefetched and the
 * sender gets an XON. A program that relies on buffering would stall there for
 * ever, so a worker that has long waited in vain doubles its budget.
 */
#ifndef WEFT_NET_TAG_FLOW_H
#define WEFT_NET_TAG_FLOW_H

#include "net/tag/tag.h"

/* Copy an arrival into the unexpected queue. Return: NULL without memory. */
struct weft_message *weft_flow_store(struct weft_tag *tag,
				     const struct weft_message *arrival);

/* Show a stored message to the probe @op, or give it to the receive @op. */
void weft_flow_give(struct weft_tag *tag, struct weft_op *op,
		    struct weft_message *message);

/* Note a probe that found nothing. Return: -ENOMSG. */
int weft_flow_probe_missed(struct weft_tag *tag);

/* Housekeeping. @waiting: the caller is waiting for an operation. */
void weft_flow_review(struct weft_tag *tag, bool waiting, uint64_t now);

/* The handler of XOFF and XON, and two of the weft_protocol_hooks. */
int weft_flow_on_record(struct weft_conn *conn,
			const struct weft_record *record);
void weft_flow_on_link_closed(struct weft_conn *conn);
bool weft_flow_owes_answer(const struct weft_conn *conn);

/* Free the stored messages of the weft_tag @arg, once no operation is left. */
void weft_flow_discard(void *arg);

#endif
