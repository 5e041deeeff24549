/* SPDX-License-Identifier: BSD-3-Clause */
/* The teardown stack: each part pushes its undo step as it starts. */
#ifndef WEFT_CORE_UNDO_H
#define WEFT_CORE_UNDO_H

#include <stddef.h>

#define WEFT_UNDO_DEPTH 96

struct weft_undo {
	size_t depth;
	struct weft_undo_step {
		void (*run)(void *arg);
		void *arg;
	} steps[WEFT_UNDO_DEPTH];
};

/* Cannot fail: the number of steps depends on the code, not on input. */
void weft_undo_push(struct weft_undo *undo, void (*run)(void *arg), void *arg);

/* Run steps, newest first, until @depth are left. */
void weft_undo_to(struct weft_undo *undo, size_t depth);

#endif
