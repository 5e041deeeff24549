/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The reference matcher: two plain lists for each node. It reads messages off
 * the wire as a path hands them up, and says which receive must get which.
 */
#ifndef SIM_REFERENCE_H
#define SIM_REFERENCE_H

#include "tests/sim/op.h"

/* @node's worker is about to be given @packet. */
void reference_observe(struct node *node, const struct weft_link *link,
		       struct weft_bytes packet);

/* The real self path, with its packets observed. */
const struct weft_path_ops *reference_self_ops(void);

struct op *reference_message(uint32_t id);

/* Return: the waiting message that @receive would get, or NULL. */
struct op *reference_look(const struct op *receive);

/* Let @receive take its @match, or wait for one. */
void reference_post(struct op *receive);

/* Cancel the receives that name @sender; with NULL, drop them all. */
void reference_withdraw(struct node *node, const struct node *sender);

#endif
