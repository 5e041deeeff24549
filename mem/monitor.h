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

/*
 * Start the monitor, or take a reference to it. *@cursor is set to the end of
 * the log even on failure, since weft_report_unmap() also writes to the log.
 */
int weft_monitor_join(uint64_t *cursor);
void weft_monitor_leave(void);

/* Return: whether @range is now watched. Only private anonymous memory is. */
bool weft_monitor_watch(struct weft_range range);

/*
 * Wait until every finished unmap is in the log. Return: false if another
 * thread's unmap is still in progress, so that no cached registration can be
 * trusted.
 */
bool weft_monitor_sync(void);

/*
 * Get the next unmapped range. Return: false at the end of the log. If entries
 * were overwritten before they were read, the range is the whole address space.
 */
bool weft_monitor_next(uint64_t *cursor, struct weft_range *range);

#endif
