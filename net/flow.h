/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Storing unexpected messages within a budget.
 *
 * Past the budget, a sender is told to HOLD: it sends envelopes only, and its
 * sends complete when matched. When there is room again the held payloads are
 * pulled in. A program that leans on buffering would stall there for ever, so
 * a worker that has long waited in vain doubles its budget.
 */
#ifndef WEFT_NET_FLOW_H
#define WEFT_NET_FLOW_H

#include "net/op.h"

struct weft_flow {
	size_t used;
	size_t budget;
	struct weft_list holding; /* connections */
	uint64_t starved_since;
	bool probe_missed;
	bool warned;
};

/* Copy an arrival into the unexpected queue. Return: NULL without memory. */
struct weft_message *weft_flow_store(struct weft_worker *worker,
				     const struct weft_message *arrival);

/* Give a stored message to the receive @op, and free it. */
void weft_flow_consume(struct weft_worker *worker, struct weft_op *op,
		       struct weft_message *message);

/* An internal pull has finished. Frees @pull. */
void weft_flow_pulled(struct weft_worker *worker, struct weft_op *pull);

/* Whether @peer waits for our answer to a stored message. */
bool weft_flow_owes(const struct weft_worker *worker,
		    const struct weft_peer *peer);

/* Note a probe that found nothing. Return: -ENOMSG. */
int weft_flow_probe_missed(struct weft_worker *worker);

/* Housekeeping. @waiting: the caller is waiting for an operation. */
void weft_flow_review(struct weft_worker *worker, bool waiting, uint64_t now);

/* Free the stored messages of worker @arg, once all operations have ended. */
void weft_flow_discard(void *arg);

#endif
