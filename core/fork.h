/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fork handlers: a child releases the descriptors and mappings that it inherits
 * from weft, so that it cannot disturb its parent's connections.
 */
#ifndef WEFT_CORE_FORK_H
#define WEFT_CORE_FORK_H

#include "core/list.h"

struct weft_fork_hook {
	struct weft_list node;
	/* Optional, in the parent. It must not call what this file declares. */
	void (*before)(struct weft_fork_hook *hook);
	void (*in_child)(struct weft_fork_hook *hook);
};

/* @hook runs in the child of each fork, once, until it is removed. */
void weft_fork_hook_add(struct weft_fork_hook *hook);
void weft_fork_hook_remove(void *hook);

/*
 * Have forked children close @fd. A copy in a child would keep a socket or
 * device open after this process dies, and peers would not notice the death.
 *
 * fork() is blocked while the argument is evaluated. Pass the call that opens
 * the descriptor, so that no fork can come between the open and the marking.
 * That call must not block.
 *
 * Return: @fd, which may be negative.
 */
#define weft_fd_private(fd) (weft_fork_hold(), weft_fork_release(fd))

void weft_fork_hold(void);
int weft_fork_release(int private_fd);

/* Forget that @fd is private, before somebody else closes it. */
void weft_fd_forget(int fd);

/* Close the descriptor at @fd, private or not, if any, and store -1. */
void weft_fd_close(void *fd);

#endif
