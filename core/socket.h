/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Local sockets in the abstract namespace, which leave nothing in the file
 * system. They keep message boundaries, never block and stay out of children.
 */
#ifndef WEFT_CORE_SOCKET_H
#define WEFT_CORE_SOCKET_H

#include <stdint.h>

#include "core/undo.h"

struct weft_listener {
	int fd;
	int spare; /* given up to turn a caller away when descriptors run out */
};

int weft_socket_listen(struct weft_listener *listener, const char *service,
		       uint64_t id, struct weft_undo *undo);

/*
 * Return: a descriptor; -ECONNREFUSED if nobody listens, -EACCES if another
 * user does, -EAGAIN if it is busy; or another error.
 */
int weft_socket_connect(const char *service, uint64_t id);

/* Turns other users away. Return: a descriptor, -EAGAIN, or another error. */
int weft_socket_accept(struct weft_listener *listener);

#endif
