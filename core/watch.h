/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker's descriptors, in epoll sets. Parts add and remove theirs under
 * the guard, so the service thread's event base never changes hands.
 *
 * The control set is always watched: connection requests, hang-ups, device
 * events. The data set counts only while the paths are armed for a sleep. The
 * callers' set is the data set and a bell that the service thread may ring.
 */
#ifndef WEFT_CORE_WATCH_H
#define WEFT_CORE_WATCH_H

#include "core/undo.h"
#include "core/util.h"

/* @ready runs under the guard, and must not remove any other watch. */
struct weft_watch {
	void (*ready)(struct weft_watch *watch);
};

struct weft_watcher {
	int control_fd;
	int data_fd;
	int caller_fd;
	int wake_fd;
};

int weft_watcher_open(struct weft_watcher *watcher, struct weft_undo *undo);
int weft_watch_control(struct weft_watcher *watcher, int fd,
		       struct weft_watch *watch);
void weft_unwatch_control(struct weft_watcher *watcher, int fd);
int weft_watch_data(struct weft_watcher *watcher, int fd);

/* Call the watches whose control descriptors are readable. */
void weft_watcher_dispatch(struct weft_watcher *watcher) WEFT_APART;

/* A bell is an eventfd that stays readable from a ring to the next hush. */
int weft_eventfd_open(int *fd, struct weft_undo *undo);
void weft_eventfd_signal(int fd);
void weft_eventfd_drain(int fd);

/* More than any path opens as it starts. */
#define WEFT_AMPLE_DESCRIPTORS 32

/* Return: 0 if @count more, at most an ample number, can be opened. */
int weft_check_descriptors(unsigned int count);

#endif
