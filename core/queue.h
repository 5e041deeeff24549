/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The progress queue. Any thread may post a task, without a lock and without
 * allocating; only the holder of the guard runs them.
 */
#ifndef WEFT_CORE_QUEUE_H
#define WEFT_CORE_QUEUE_H

#include <stdatomic.h>

#include "core/util.h"

struct weft_task {
	struct weft_task *next;
	void (*run)(struct weft_task *task);
	atomic_bool posted;
};

struct weft_queue {
	_Atomic(struct weft_task *) newest;
};

/* Posting a task that is already waiting does nothing. */
void weft_queue_post(struct weft_queue *queue, struct weft_task *task);

/* Run what was posted before the call, oldest first. */
void weft_queue_run(struct weft_queue *queue) WEFT_NOINLINE;

static inline bool weft_queue_pending(const struct weft_queue *queue)
{
	return atomic_load_explicit(&queue->newest, memory_order_relaxed);
}

#endif
