/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Verbs calls that may wait for the network. On RoCE, creating an address
 * handle or moving a queue pair to RTR makes the kernel look up the peer's MAC
 * address, for up to a second if the peer's node is dead. So there each such
 * call runs on a short-lived thread, and its result is taken under the guard.
 */
#ifndef WEFT_IBV_RESOLVER_H
#define WEFT_IBV_RESOLVER_H

#include <stdatomic.h>

#include "core/list.h"
#include "core/thread.h"
#include "core/watch.h"

/* So many dead nodes at a time delay no look-up of a live one. */
#define WEFT_RESOLVER_THREADS 32

struct weft_lookup {
	/* Without the guard. Return: 0 or a positive errno value. */
	int (*run)(struct weft_lookup *lookup);
	/* Under the guard, exactly once. */
	void (*done)(struct weft_lookup *lookup, int err);

	struct weft_resolver *resolver;
	struct weft_list node;
	struct weft_brief_thread thread;
	int err;
	atomic_bool ended;
};

/* Starts as zeroes, and then runs each look-up within the call. */
struct weft_resolver {
	bool uses_threads;
	int event_fd;
	struct weft_watch watch;
	struct weft_list running;
	struct weft_list waiting;
	unsigned int running_count;
};

/* Use threads until the undo step, which waits for those that run. */
int weft_resolver_start(struct weft_resolver *resolver,
			struct weft_watcher *watcher, struct weft_undo *undo);

void weft_resolver_submit(struct weft_resolver *resolver,
			  struct weft_lookup *lookup);

#endif
