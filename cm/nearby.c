// SPDX-License-Identifier: BSD-3-Clause
/*
 * Every worker listens on a local socket for weft-info, and answers each
 * connection at once. So one that the kernel has queued, and that gets no
 * answer, shows a process that exists and does not run. Unlike its state in
 * /proc, that also holds for a frozen cgroup and across PID namespaces.
 */
#include "cm/nearby.h"

#include <errno.h>
#include <sys/socket.h>

#include "core/fork.h"
#include "core/socket.h"

void weft_nearby_close(struct weft_nearby *nearby)
{
	if (nearby->asking)
		weft_fd_close(&nearby->socket);
	nearby->asking = false;
}

static enum weft_cm_presence ask(struct weft_nearby *nearby, uint64_t peer_id)
{
	nearby->socket = weft_socket_connect(WEFT_STATUS_SERVICE, peer_id);
	nearby->asking = nearby->socket >= 0;
	nearby->seen |= nearby->asking;
	nearby->gone = nearby->seen && nearby->socket == -ECONNREFUSED;
	/* Its backlog is full. */
	if (nearby->socket == -EAGAIN)
		return WEFT_CM_STOPPED;
	return nearby->asking ? WEFT_CM_ASKED : WEFT_CM_NO_SIGN;
}

enum weft_cm_presence weft_nearby_check(struct weft_nearby *nearby,
					uint64_t peer_id)
{
	ssize_t len;
	char byte;

	if (!nearby->asking)
		return ask(nearby, peer_id);
	len = recv(nearby->socket, &byte, 1, 0);
	if (len < 0 && errno == EAGAIN)
		return WEFT_CM_STOPPED;
	weft_nearby_close(nearby);
	/* If it runs, its silence is the network's fault. */
	return len > 0 ? WEFT_CM_NO_SIGN : ask(nearby, peer_id);
}
