// SPDX-License-Identifier: BSD-3-Clause
/* The processes and workers that peer-cost measures against. */
#ifndef BENCH_PROCS_H
#define BENCH_PROCS_H

#include <weft.h>

#define PROGRAM "peer-cost"

struct address {
	size_t len;
	unsigned char bytes[1024];
};

/* Print a line, and end this process. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format,
							 ...);

/* Return @result of a weft call, unless it is an error. */
int must(int result);

/* Zeroed memory that children forked later share. */
void *procs_shared_alloc(size_t count, size_t size);

/* As fork(), but the child never outlives its parent. */
pid_t procs_fork(void);

/* Wait for any child, which must have succeeded. */
void procs_reap(void);

/* Open a worker with a name as long as an MPI rank's. */
struct weft_worker *procs_open_worker(int number, struct address *address);

/* Wait for @count operations, which must succeed. */
void procs_await(struct weft_worker *worker, int count);

/* The addresses of @count workers that have closed again. */
const struct address *procs_closed_peers(int count);

/* The addresses of @count workers that each receive one message and idle. */
const struct address *procs_idle_peers(int count);

/* The address of a worker that sends back each word it gets. */
const struct address *procs_echo_peer(void);

/* Keep this thread on the @index-th processor that it may use, if it exists. */
void procs_bind(int index);

#endif
