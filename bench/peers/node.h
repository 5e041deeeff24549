// SPDX-License-Identifier: BSD-3-Clause
/* The shared memory of a full node. */
#ifndef BENCH_NODE_H
#define BENCH_NODE_H

/* Run an all-to-all among @count processes, and print a row of figures. */
void node_measure(int count);

#endif
