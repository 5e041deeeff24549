// SPDX-License-Identifier: BSD-3-Clause
/*
 * Evidence of death over tcp. Those providers never report a dead peer: they
 * reconnect, and answer -FI_EAGAIN for ever. So a link that is waited on opens
 * a connection of its own to the peer's port and sends nothing. The peer's
 * kernel keeps it up for as long as the process exists, stopped or not.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "core/fork.h"
#include "net/path/ofi/ofi.h"

void weft_ofi_drop_lifeline(struct weft_ofi_link *link)
{
	if (link->lifeline >= 0)
		weft_unwatch_control(&link->link.path->ctx->watcher,
				     link->lifeline);
	weft_fd_close(&link->lifeline);
}

/* A connection that merely ends proves nothing; the next probe tries again. */
static void judge(struct weft_ofi_link *link, int err)
{
	weft_ofi_drop_lifeline(link);
	if (err == ECONNREFUSED)
		weft_ofi_fault(link,
			       "its process has ended or closed its worker");
	else if ((err == ETIMEDOUT || err == EHOSTUNREACH ||
		  err == ENETUNREACH) &&
		 ++link->strikes > 1)
		weft_ofi_fault(link, "its node no longer answers; it is down, "
				     "or the network between us is");
}

static void on_end(struct weft_watch *watch)
{
	struct weft_ofi_link *link =
		weft_container(watch, struct weft_ofi_link, watch);
	socklen_t len = sizeof(int);
	int err = 0;

	getsockopt(link->lifeline, SOL_SOCKET, SO_ERROR, &err, &len);
	judge(link, err);
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static void throw_line(struct weft_ofi_link *link)
{
	struct sockaddr_storage to = { 0 };
	const size_t len = weft_min(link->peer->name_len, sizeof(to));
	int fd;

	memcpy(&to, link->peer->name, len);
	if (to.ss_family != AF_INET && to.ss_family != AF_INET6)
		return;
	fd = weft_fd_private(socket(
		to.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	if (fd < 0)
		return;
	/* Each of the two strikes takes several seconds of lost packets. */
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 2);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 5);
	set_option(fd, IPPROTO_TCP, TCP_SYNCNT, 2);
	link->lifeline = fd;
	link->watch.ready = on_end;
	if (connect(fd, (struct sockaddr *)&to, (socklen_t)len) &&
	    errno != EINPROGRESS)
		judge(link, errno);
	else if (weft_watch_control(&link->link.path->ctx->watcher, fd,
				    &link->watch))
		weft_fd_close(&link->lifeline);
}

/* Other providers fail the signal that follows each probe. */
void weft_ofi_probe(struct weft_link *base)
{
	struct weft_ofi_link *link = weft_ofi_link(base);
	struct sockaddr_storage other;
	socklen_t len = sizeof(other);

	if (!weft_ofi_of(base->path)->over_tcp || link->fault)
		return;
	if (link->lifeline < 0)
		throw_line(link);
	else if (!getpeername(link->lifeline, (struct sockaddr *)&other, &len))
		link->strikes = 0;
}
