/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which memory is watched, so that the log of the monitor will show when it
 * loses its pages. All caches of a process share this knowledge.
 */
#ifndef WEFT_MEM_WATCHED_H
#define WEFT_MEM_WATCHED_H

#include "mem/ranges.h"

struct weft_watched;

/* Take a reference to what the monitor watches, and start it if need be. */
int weft_watched_by_monitor(struct weft_watched **out);

/* The same for a program that calls weft_report_unmap(). */
struct weft_watched *weft_watched_by_program(void);

void weft_watched_leave(struct weft_watched *watched);

/*
 * Watch @range, whole pages, unless it is watched already. If its mapping turns
 * out to have been replaced without an event, that goes into the log, so read
 * the log afterwards.
 *
 * Return: whether it is watched, and every earlier unmap is in the log.
 */
bool weft_watched_add(struct weft_watched *watched, struct weft_range range);

/* Read the log now, so that it does not wrap while nothing is added. */
void weft_watched_catch_up(struct weft_watched *watched);

#endif
