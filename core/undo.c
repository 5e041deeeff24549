// SPDX-License-Identifier: BSD-3-Clause
/* The teardown stack. */
#include "core/undo.h"

#include <assert.h>

void weft_undo_push(struct weft_undo *undo, void (*run)(void *arg), void *arg)
{
	assert(undo->depth < WEFT_UNDO_DEPTH);
	undo->steps[undo->depth++] = (struct weft_undo_step){ run, arg };
}

void weft_undo_to(struct weft_undo *undo, size_t depth)
{
	while (undo->depth > depth) {
		const struct weft_undo_step step = undo->steps[--undo->depth];

		step.run(step.arg);
	}
}
