// SPDX-License-Identifier: BSD-3-Clause
/* The sockets of links: accepting, connecting, cm_msgs and hang-ups. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <weft.h>

#include "core/fork.h"
#include "net/path/shm/shm.h"

enum {
	MAX_STRANGERS = 128,
};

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

static int watch_socket(struct weft_shm_link *link, int fd)
{
	const int err = weft_watch_control(&link->link.path->ctx->watcher, fd,
					   &link->watch);

	link->watch.ready = on_readable;
	link->socket = fd;
	link->greeting = 0;
	weft_shm_trace(link, "%s%s%s",
		       link->initiator ? "connected" : "accepted",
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

void weft_shm_drop_socket(struct weft_shm_link *link)
{
	unwatch_socket(link);
	weft_fd_close(&link->socket);
}

/* It goes first in the next poll, since its HELLO has most likely come. */
static void add_stranger(struct weft_shm *shm, struct weft_shm_link *link)
{
	link->stranger = true;
	shm->stranger_count++;
	shm->accepted_in_a_row++;
	weft_list_append(&shm->strangers, &link->offered);
	weft_list_append(shm->pending.next, &link->pending);
	on_readable(&link->watch);
}

void weft_shm_forget_stranger(struct weft_shm_link *link)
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
		link = weft_shm_new_link(shm);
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

static bool has_unread_stranger(const struct weft_shm *shm)
{
	return shm->stranger_count &&
	       weft_container(shm->strangers.prev, struct weft_shm_link,
			      offered)
		       ->readable;
}

/* Return: whether a peer has connected whose HELLO the next poll may yield. */
static bool look_for_requests(struct weft_shm *shm)
{
	struct pollfd listener = { shm->listener.fd, POLLIN, 0 };

	/* An accept() that finds nothing costs several times as much. */
	if (!has_unread_stranger(shm) && poll(&listener, 1, 0) > 0)
		weft_shm_accept(&shm->listener_watch);
	if (has_unread_stranger(shm))
		return true;
	shm->accepted_in_a_row = 0;
	return false;
}

/*
 * In an all-to-all, half of the peers have connected to us by the time we turn
 * to them. Reading their HELLOs first saves a second socket and pair of rings.
 * Requests that never stop coming go first only for one full backlog.
 */
bool weft_shm_defers_connects(struct weft_path *path)
{
	struct weft_shm *shm = weft_shm_of(path);
	const bool defers =
		weft_shm_is_paused(shm) ||
		(look_for_requests(shm) && shm->accepted_in_a_row < SOMAXCONN);

	shm->deferred |= defers;
	return defers;
}

/* The next retry of the handshake starts again, with a new socket and rings. */
static void abandon_socket(struct weft_shm_link *link)
{
	weft_shm_drop_socket(link);
	weft_shm_close_pair_fd(link);
	if (link->pair)
		munmap(link->pair, sizeof(*link->pair));
	link->pair = NULL;
}

/*
 * The rings come first. Connecting wakes the peer, which should find the HELLO
 * there and not need a second wake-up.
 */
static void connect_socket(struct weft_shm_link *link)
{
	int err;

	link->pair = weft_shm_create(sizeof(*link->pair), &link->pair_fd);
	if (!link->pair) {
		weft_shm_close_pair_fd(link);
		fail_link(link, -ENOMEM,
			  "cannot create shared memory; raise 'ulimit -n' or "
			  "'ulimit -v' if it is too low");
		return;
	}
	err = weft_socket_connect(WEFT_SHM_SERVICE, link->peer_id);
	link->backlog_full = err == -EAGAIN;
	if (err >= 0)
		err = watch_socket(link, err);
	else
		weft_trace(&link->link.path->ctx->log,
			   "shm: cannot connect to worker %016" PRIx64 ": %s",
			   link->peer_id, strerror(-err));
	if (err)
		abandon_socket(link);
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
 * A peer that waits sees a packet as soon as a cm_msg, and any packet counts as
 * a CONFIRM. Return: whether an empty one was sent, which needs no system call.
 * If the peer leaves just then, the timer of its handshake finds the packet.
 */
static bool confirm_in_ring(struct weft_shm_link *link)
{
	size_t room = 0;

	if (!link->initiator || !link->peer_board || link->out.position ||
	    !atomic_load_explicit(&link->peer_board->activity.attendants,
				  memory_order_relaxed) ||
	    !weft_shm_reserve(&link->link, &room))
		return false;
	weft_shm_commit(&link->link, 0, false);
	return true;
}

/* A socket loses nothing, so a retry is needed only on a new one. */
static void greet(struct weft_shm_link *link, struct weft_bytes bytes)
{
	uint64_t hash;

	if (link->socket < 0 && link->initiator && !link->peer_board &&
	    !weft_shm_is_paused(weft_shm_of(link->link.path)))
		connect_socket(link);
	if (link->socket < 0)
		return;
	hash = weft_hash(bytes.data, offsetof(struct weft_cm_packet, secret)) |
	       1;
	if (hash == link->greeting)
		return;
	if (link->greeting)
		weft_shm_send_plain(link, bytes);
	else if (weft_shm_send_with_memory(link, bytes))
		link->greeting = hash;
	else if (link->initiator)
		abandon_socket(link);
}

/*
 * Only a HELLO or an ACCEPT carries our memory, so a peer that is being
 * rejected gets no access to it.
 */
void weft_shm_send_cm_msg(struct weft_path *path, struct weft_bytes peer,
			  struct weft_link *base, struct weft_bytes bytes)
{
	const uint8_t type =
		((const uint8_t *)
			 bytes.data)[offsetof(struct weft_cm_packet, type)];
	struct weft_shm_link *link = weft_shm_link(base);

	(void)path;
	(void)peer;
	if (type == WEFT_CM_HELLO || type == WEFT_CM_ACCEPT)
		greet(link, bytes);
	else if (link->socket >= 0 &&
		 !(type == WEFT_CM_CONFIRM && confirm_in_ring(link)))
		weft_shm_send_plain(link, bytes);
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

static void on_hang_up(struct weft_shm_link *link)
{
	weft_shm_trace(link, "the peer hung up %s the link was joined",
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
		/* The peer closed the socket without accepting. */
		abandon_socket(link);
	}
}

/* The peer could not open our memory by name, and has dropped our greeting. */
static void on_names_refused(struct weft_shm_link *link)
{
	link->names_refused = true;
	link->greeting = 0;
	if (link->initiator && !link->peer_board)
		abandon_socket(link);
}

size_t weft_shm_receive(struct weft_shm_link *link,
			uint8_t to[WEFT_CM_PACKET_MAX])
{
	const ssize_t len = weft_shm_read_message(link, to);

	/* If more is queued, the socket stays readable in the control set. */
	link->readable = false;
	if (len == -EPIPE)
		on_hang_up(link);
	else if (len == -EACCES)
		on_names_refused(link);
	if (len <= 0)
		return 0;
	weft_shm_forget_stranger(link);
	if (!link->link.conn)
		weft_list_append(&weft_shm_of(link->link.path)->offered,
				 &link->offered);
	return (size_t)len;
}
