/* SPDX-License-Identifier: BSD-3-Clause */
/* Bringing a run to its end, where whatever is still waiting is a stall. */
#ifndef SIM_SETTLE_H
#define SIM_SETTLE_H

#include "tests/sim/op.h"

/* Run until @op is done, which must be within @limit. Return: its status. */
int await(const struct op *op, uint64_t limit);

/* The same for every operation, each of which must succeed. */
void await_all(uint64_t limit);

/* Receive every message that was sent, then cancel the receives left over. */
void settle_traffic(void);

/* Remove every peer, and wait until no link and no record of one is left. */
void settle_peers(void);

/* Shut the remaining workers down, up to @skew apart, and wait for them. */
void settle_workers(uint64_t skew);

/* Start @count workers, each of which has sent a message to the first. */
void start_connected(const struct traits *traits, size_t count);

#endif
