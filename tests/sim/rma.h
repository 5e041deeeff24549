/* SPDX-License-Identifier: BSD-3-Clause */
/* Regions, accesses and flushes that check their own outcome. */
#ifndef SIM_RMA_H
#define SIM_RMA_H

#include "tests/sim/op.h"

/* A region with one right, so that what it must hold is known. */
struct zone;

/* Return: NULL if @node has no memory for it. An atomic's is one word. */
struct zone *zone_open(struct node *node, uint64_t right, size_t len);
void zone_close(struct zone *zone);

/* Return: one of the latest regions, open or not, or NULL. */
struct zone *zone_pick(void);

/*
 * Access all of @zone in the way that it allows. @order gives the shape and the
 * flags. With @spoiled, the key, the offset or the kind is wrong.
 */
void rma_start(struct node *node, struct zone *zone, struct order order,
	       bool spoiled);
struct op *rma_flush(struct node *node, struct node *target);

/* Return: an access, flush or close that has yet to complete, or NULL. */
const struct op *rma_pending(void);

/* Whether @node may be waiting for a peer that is lost, in either role. */
bool rma_is_stuck(const struct node *node);

/* @node has shut down, so nothing may touch its regions again. */
void rma_node_gone(const struct node *node);
void rma_forget_all(void);

#endif
