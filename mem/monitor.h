/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The unmap monitor: one userfaultfd and one thread for the whole process. It
 * logs each watched range whose pages are unmapped, moved or discarded.
 */
#ifndef WEFT_MEM_MONITOR_H
#define WEFT_MEM_MONITOR_H

#include "mem/ranges.h"

/* A reader that falls this far behind must assume that everything changed. */
#define WEFT_MONITOR_LOG_SIZE 8192

enum weft_unmap_kind {
	WEFT_UNMAP_GONE,     /* the mapping is gone, and its watch with it */
	WEFT_UNMAP_PAGES,    /* only its pages are */
	WEFT_UNMAP_REPORTED, /* either, by weft_report_unmap() */
};

struct weft_unmap {
	struct weft_range range;
	enum weft_unmap_kind kind;
};

/* The log works even while the monitor does not run. */
void weft_monitor_log(struct weft_range range, enum weft_unmap_kind kind);

/* Return: a cursor at the end of the log. */
uint64_t weft_monitor_cursor(void);

/*
 * Get the next entry. Return: false at the end of the log. If entries were
 * overwritten before they were read, the whole address space is gone.
 */
bool weft_monitor_next(uint64_t *cursor, struct weft_unmap *unmap);

/* Start the monitor, or take a reference to it, which the rest need. */
int weft_monitor_join(void);
void weft_monitor_leave(void);

/* Start or stop the reports for @range. Return: whether the kernel agreed. */
bool weft_monitor_watch(struct weft_range range);
bool weft_monitor_unwatch(struct weft_range range);

/*
 * Wait until every finished unmap is in the log. Return: false if another
 * thread's unmap is still in progress, so that no cached registration can be
 * trusted.
 */
bool weft_monitor_sync(void);

/*
 * weft_monitor_sync(), with a check that @range is still watched: a mapping
 * that shmat() replaces loses its watch with no event. Pass only memory that
 * has been watched, since another library's userfaultfd looks like ours.
 *
 * Return: 0       @range lies within one watched mapping.
 *         -ENOENT It spans several mappings, or is not watched.
 *         -EAGAIN An unmap is in progress.
 */
int weft_monitor_check(struct weft_range range);

#endif
