/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The unmap monitor: one userfaultfd and one thread for the whole process. It
 * logs each range whose pages are unmapped, moved or discarded, by any means.
 */
#ifndef WEFT_MEM_MONITOR_H
#define WEFT_MEM_MONITOR_H

#include "core/util.h"

struct weft_range {
	uintptr_t start;
	uintptr_t end;
};

static inline bool weft_range_overlaps(struct weft_range a, struct weft_range b)
{
	return a.start < b.end && b.start < a.end;
}

static inline bool weft_range_covers(struct weft_range a, struct weft_range b)
{
	return a.start <= b.start && b.end <= a.end;
}

/* Start it, or share it. Even on failure, *@cursor gets a place in the log. */
int weft_monitor_join(uint64_t *cursor);
void weft_monitor_leave(void);

/* Return: whether @range is now watched. Only private anonymous memory is. */
bool weft_monitor_watch(struct weft_range range);

/*
 * Make the log complete up to now. Return: false if a change is under way in
 * another thread, so that no cached registration can be trusted.
 */
bool weft_monitor_settle(void);

/* Read the next range. A reader that fell behind gets all of memory. */
bool weft_monitor_next(uint64_t *cursor, struct weft_range *range);

#endif
