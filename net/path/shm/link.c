// SPDX-License-Identifier: BSD-3-Clause
/* Shared-memory links: their sockets, cm_msgs and mappings. */
#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <weft.h>

#include "core/fork.h"
#include "net/path/shm/shm.h"

/* weft_trace() about @link, prefixed with its socket's descriptor. */
#define trace_link(link_, format, ...)                                       \
	weft_trace(&(link_)->link.path->ctx->log, "shm: socket %d: " format, \
		   (link_)->socket, __VA_ARGS__)

enum {
	MAX_STRANGERS = 128,
	MAX_DELAYED = 32,
};

#define CONNECT_PAUSE (20 * WEFT_MS)

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(WEFT_SHM_FDS * sizeof(int))];
};

void weft_shm_mark_pending(struct weft_shm_link *link)
{
	link->link.path->ctx->wake_sleepers = true;
	if (!weft_list_linked(&link->pending))
		weft_list_append(&weft_shm_of(link->link.path)->pending,
				 &link->pending);
}

static void fail_link(struct weft_shm_link *link, int status, const char *why)
{
	link->fault = status;
	link->fault_why = why;
	weft_shm_mark_pending(link);
}

static void on_readable(struct weft_watch *watch)
{
	struct weft_shm_link *link =
		weft_container(watch, struct weft_shm_link, watch);

	link->readable = true;
	weft_shm_mark_pending(link);
}

static struct weft_shm_link *new_link(struct weft_shm *shm)
{
	struct weft_shm_link *link =
		weft_zalloc(shm->path.ctx->env, sizeof(*link));

	if (!link)
		return NULL;
	link->link.path = &shm->path;
	link->watch.ready = on_readable;
	link->socket = -1;
	link->pair_fd = -1;
	for (int i = 0; i < WEFT_SHM_FDS; i++)
		link->peer_fds[i] = -1;
	weft_list_init(&link->watched);
	weft_list_init(&link->pending);
	weft_list_init(&link->offered);
	weft_list_init(&link->unreleased);
	weft_list_append(&shm->unjoined, &link->node);
	return link;
}

static int watch_socket(struct weft_shm_link *link, int fd)
{
	const int err = weft_watch_control(&link->link.path->ctx->watcher, fd,
					   &link->watch);

	link->socket = fd;
	link->greeting = 0;
	trace_link(link, "%s%s%s", link->initiator ? "connected" : "accepted",
		   err ? ", but " : "", err ? weft_last_error() : "");
	if (err)
		weft_fd_close(&link->socket);
	return err;
}

static void unwatch_socket(struct weft_shm_link *link)
{
	if (link->socket >= 0)
		weft_unwatch_control(&link->link.path->ctx->watcher,
				     link->socket);
	link->readable = false;
}

static void drop_socket(struct weft_shm_link *link)
{
	unwatch_socket(link);
	weft_fd_close(&link->socket);
}

/* It goes first in the next poll, since its HELLO has most likely come. */
static void add_stranger(struct weft_shm *shm, struct weft_shm_link *link)
{
	link->stranger = true;
	shm->stranger_count++;
	weft_list_append(&shm->strangers, &link->offered);
	weft_list_append(shm->pending.next, &link->pending);
	on_readable(&link->watch);
}

static void forget_stranger(struct weft_shm_link *link)
{
	weft_shm_of(link->link.path)->stranger_count -= link->stranger;
	link->stranger = false;
	weft_list_remove(&link->offered);
}

/*
 * On a crowded node, many peers lose their core between connecting and sending
 * the HELLO. If we are connecting to them too, each costs a second descriptor.
 * One that is dropped connects again at its next retry.
 */
void weft_shm_limit_strangers(struct weft_shm *shm)
{
	while (shm->stranger_count > MAX_STRANGERS)
		weft_shm_close_link(&weft_container(shm->strangers.next,
						    struct weft_shm_link,
						    offered)
					     ->link);
}

void weft_shm_accept(struct weft_watch *watch)
{
	struct weft_shm *shm =
		weft_container(watch, struct weft_shm, listener_watch);
	int fd = 0;

	/* No more than the next poll will read. */
	for (int i = 0; i < WEFT_SHM_CM_MSGS / 2; i++) {
		struct weft_shm_link *link;

		fd = weft_socket_accept(&shm->listener);
		if (fd < 0)
			break;
		link = new_link(shm);
		if (!link)
			weft_fd_close(&(int){ fd });
		else if (watch_socket(link, fd))
			weft_shm_close_link(&link->link);
		else
			add_stranger(shm, link);
	}
	if (fd < 0 && fd != -EAGAIN && !shm->warned) {
		shm->warned = true;
		weft_log(&shm->path.ctx->log, WEFT_LOG_ERROR, "%s",
			 weft_last_error());
	}
}

int weft_shm_open_link(struct weft_path *path, struct weft_bytes peer,
		       struct weft_link *offered, struct weft_link **out)
{
	struct weft_shm *shm = weft_shm_of(path);
	struct weft_shm_address address;
	struct weft_shm_link *link;

	if (offered) {
		link = weft_shm_link(offered);
		if (!weft_list_linked(&link->offered) || link->peer_board)
			return weft_fail(-EPROTO, "it connected over a socket "
						  "that is already in use");
		weft_list_remove(&link->offered);
	} else {
		link = new_link(shm);
		if (!link)
			return weft_fail_memory();
		link->initiator = true;
	}
	memcpy(&address, peer.data, sizeof(address));
	link->peer_id = address.id;
	weft_shm_offer_token(link);
	*out = &link->link;
	return 0;
}

int weft_shm_join_link(struct weft_link *base,
		       const struct weft_link_params *params)
{
	struct weft_shm_link *link = weft_shm_link(base);
	int *fds = link->peer_fds;

	memcpy(&link->peer_token, params, sizeof(link->peer_token));
	if (link->initiator)
		link->pair = weft_shm_attach(fds[WEFT_SHM_PAIR_FD],
					     sizeof(*link->pair));
	else
		link->pair =
			weft_shm_create(sizeof(*link->pair), &link->pair_fd);
	if (link->pair)
		link->peer_board = weft_shm_attach(fds[WEFT_SHM_BOARD_FD],
						   sizeof(*link->peer_board));
	if (!link->peer_board)
		return -ENOMEM;
	weft_fd_close(&fds[WEFT_SHM_PAIR_FD]);
	weft_fd_close(&fds[WEFT_SHM_BOARD_FD]);
	link->bell = weft_shm_of(base->path)->joins++ % WEFT_SHM_BELLS;

	trace_link(link, "mapped the rings at %p and the peer's board at %p",
		   (void *)link->pair, (void *)link->peer_board);
	link->out.ring = link->initiator ? &link->pair->from_initiator
					 : &link->pair->to_initiator;
	link->in.ring = link->initiator ? &link->pair->to_initiator
					: &link->pair->from_initiator;
	weft_list_move(&weft_shm_of(base->path)->joined, &link->node);
	weft_list_move(&weft_shm_of(base->path)->watched, &link->watched);
	return 0;
}

static void end_delay(struct weft_shm_link *link)
{
	weft_shm_of(link->link.path)->delayed -= link->delayed;
	link->delayed = false;
}

void weft_shm_close_link(struct weft_link *base)
{
	struct weft_shm_link *link = weft_shm_link(base);
	struct weft_shm *shm = weft_shm_of(base->path);

	if (link->cell_count)
		weft_shm_reclaim(link, link->hung_up
					       ? link->out.position
					       : weft_ring_refresh(&link->out));
	weft_shm_revoke_token(link);
	end_delay(link);
	forget_stranger(link);
	weft_list_remove(&link->watched);
	weft_list_remove(&link->pending);
	link->flushing = false;
	/* The peer may read our cells until it hangs up too; wait for that. */
	if (link->cell_count) {
		trace_link(link, "closed, but the peer may still read %u cells",
			   link->cell_count);
		shutdown(link->socket, SHUT_WR);
		weft_list_move(&shm->unjoined, &link->node);
		return;
	}
	drop_socket(link);
	weft_list_move(&shm->closed, &link->node);
}

/* Unmapping does not affect the peer, which has its own mappings. */
void weft_shm_free_closed(struct weft_shm *shm)
{
	weft_list_for_each_entry(struct weft_shm_link, link, &shm->closed,
				 node) {
		if (link->pair)
			munmap(link->pair, sizeof(*link->pair));
		if (link->peer_board)
			munmap(link->peer_board, sizeof(*link->peer_board));
		weft_fd_close(&link->pair_fd);
		for (int i = 0; i < WEFT_SHM_FDS; i++)
			weft_fd_close(&link->peer_fds[i]);
		shm->path.ctx->env->free(link);
	}
	weft_list_init(&shm->closed);
}

static void connect_socket(struct weft_shm_link *link)
{
	int err = weft_socket_connect(WEFT_SHM_SERVICE, link->peer_id);

	link->backlog_full = err == -EAGAIN;
	if (err >= 0)
		err = watch_socket(link, err);
	else
		weft_trace(&link->link.path->ctx->log,
			   "shm: cannot connect to worker %016" PRIx64 ": %s",
			   link->peer_id, strerror(-err));
	if (err == -ECONNREFUSED)
		fail_link(link, -EHOSTDOWN,
			  "its process has ended or closed its worker");
	else if (err == -EACCES)
		fail_link(link, err, "it belongs to another user");
	else if (err && err != -EAGAIN)
		fail_link(link, err,
			  "cannot open a local socket; raise 'ulimit -n' "
			  "if it is too low");
}

/*
 * A user may have only 'ulimit -n' descriptors in flight, which the first
 * contact of a few dozen ranks can reach. An ACCEPT that is refused then has
 * most of a handshake behind it, so it waits for its retry, and new HELLOs wait
 * for that.
 */
static void on_greeting_failed(struct weft_shm_link *link)
{
	struct weft_shm *shm = weft_shm_of(link->link.path);

	if (errno == ETOOMANYREFS)
		shm->connect_at = shm->path.ctx->env->now() + CONNECT_PAUSE;
	if (link->initiator) {
		drop_socket(link);
	} else if (!link->delayed) {
		link->delayed = true;
		/* Each holds a second descriptor meanwhile. */
		if (++shm->delayed > MAX_DELAYED)
			fail_link(link, -EAGAIN,
				  "our descriptors did not leave");
	}
}

static bool may_connect(const struct weft_shm *shm)
{
	return shm->path.ctx->env->now() >= shm->connect_at;
}

void weft_shm_send_cm_msg(struct weft_path *path, struct weft_bytes peer,
			  struct weft_link *base, struct weft_bytes bytes)
{
	const struct weft_shm *shm = weft_shm_of(path);
	struct weft_shm_link *link = weft_shm_link(base);
	const int fds[WEFT_SHM_FDS] = { shm->board_fd, link->pair_fd };
	const size_t fd_bytes =
		sizeof(fds) - (link->initiator ? sizeof(int) : 0);
	const uint64_t hash = weft_hash(bytes.data, bytes.len) | 1;
	struct iovec iov = { (void *)bytes.data, bytes.len };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union fd_space space = { 0 };

	(void)peer;
	if (link->socket < 0 && base->conn && link->initiator &&
	    !link->peer_board && may_connect(shm))
		connect_socket(link);
	/* A socket loses nothing, so a retry is needed only on a new one. */
	if (link->socket < 0 || hash == link->greeting)
		return;
	/*
	 * The first cm_msg on a link that we own carries our descriptors. A
	 * peer that is being rejected must not get access to our memory.
	 */
	if (base->conn && !link->greeting &&
	    (link->initiator || link->peer_board)) {
		space.header.cmsg_level = SOL_SOCKET;
		space.header.cmsg_type = SCM_RIGHTS;
		space.header.cmsg_len = CMSG_LEN(fd_bytes);
		memcpy(CMSG_DATA(&space.header), fds, fd_bytes);
		message.msg_control = &space;
		message.msg_controllen = CMSG_SPACE(fd_bytes);
	}
	if (sendmsg(link->socket, &message, MSG_NOSIGNAL) < 0) {
		trace_link(link, "dropped a cm_msg: %s", strerror(errno));
		if (message.msg_control)
			on_greeting_failed(link);
	} else if (message.msg_control) {
		end_delay(link);
		link->greeting = hash;
		weft_fd_close(&link->pair_fd);
	}
}

/*
 * A peer that runs either answers or closes the socket, and the kernel closes
 * it for one that has died.
 */
enum weft_cm_presence weft_shm_presence(struct weft_link *base,
					uint64_t peer_id)
{
	const struct weft_shm_link *link = weft_shm_link(base);

	(void)peer_id;
	if (link->backlog_full || (link->socket >= 0 && !link->hung_up))
		return WEFT_CM_STOPPED;
	return WEFT_CM_NO_SIGN;
}

static void store_peer_fds(struct weft_shm_link *link, struct msghdr *message)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(message);
	size_t count;

	if (!header || header->cmsg_type != SCM_RIGHTS)
		return;
	count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
	trace_link(link, "received %zu descriptors%s", count,
		   message->msg_flags & MSG_CTRUNC ? ", and lost others" : "");
	for (size_t i = 0; i < count; i++) {
		int fd;

		memcpy(&fd, CMSG_DATA(header) + i * sizeof(fd), sizeof(fd));
		if (link->peer_board || i >= WEFT_SHM_FDS) {
			close(fd);
			continue;
		}
		weft_fd_close(&link->peer_fds[i]);
		link->peer_fds[i] = weft_fd_private(fd);
	}
}

static void on_hang_up(struct weft_shm_link *link)
{
	trace_link(link, "the peer hung up %s the link was joined",
		   link->peer_board ? "after" : "before");
	link->hung_up = link->peer_board;
	if (!link->link.conn) {
		weft_shm_close_link(&link->link);
	} else if (link->hung_up) {
		/*
		 * Keep our end open: the peer takes its closing to mean that we
		 * have finished reading its cells.
		 */
		unwatch_socket(link);
		fail_link(link, -EHOSTDOWN,
			  "its process has ended without disconnecting");
	} else {
		/*
		 * The peer closed the socket without accepting. The next retry
		 * of the handshake connects a new one.
		 */
		drop_socket(link);
	}
}

size_t weft_shm_receive(struct weft_shm_link *link,
			uint8_t to[WEFT_CM_PACKET_MAX])
{
	struct weft_shm *shm = weft_shm_of(link->link.path);
	struct iovec iov = { to, WEFT_CM_PACKET_MAX };
	union fd_space space;
	struct msghdr message = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &space,
		.msg_controllen = sizeof(space),
	};
	ssize_t len;

	/*
	 * ECONNRESET is reported once, ahead of any messages that are still
	 * queued, so read again to get those.
	 */
	do
		len = recvmsg(link->socket, &message, MSG_CMSG_CLOEXEC);
	while (len < 0 && errno == ECONNRESET);
	/* If more is queued, the socket stays readable in the control set. */
	link->readable = false;
	if (len < 0 && errno == EAGAIN)
		return 0;
	if (len >= 0)
		store_peer_fds(link, &message);
	if (len <= 0)
		on_hang_up(link);
	if (len <= WEFT_SHM_WAKE_BYTES)
		return 0;
	forget_stranger(link);
	if (!link->link.conn)
		weft_list_append(&shm->offered, &link->offered);
	return (size_t)len;
}
