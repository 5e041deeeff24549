// SPDX-License-Identifier: BSD-3-Clause
/*
 * The messages on a link's socket, and how they hand over shared memory.
 *
 * Descriptors are passed with SCM_RIGHTS. But a user may have only 'ulimit -n'
 * of them in flight, over all processes, and the first contact of a few dozen
 * ranks reaches that. The sender then names its descriptors instead, and the
 * receiver opens them in /proc. If that is refused too, as between PID
 * namespaces, the handshake's retries wait until descriptors can be passed.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fork.h"
#include "mem/memfd.h"
#include "net/path/shm/shm.h"

enum {
	/* A HELLO by name keeps its rings' descriptor open until the answer. */
	MAX_NAMED_PAIRS = 64,
};

/* Before new links try again to pass descriptors, if nothing else works. */
#define REFUSED_PAUSE (20 * WEFT_MS)
/* The same, once so many are named. An answer to any of those ends it. */
#define NAMED_PAUSE (500 * WEFT_MS)

/* The number may be another file's by the time it is read, hence the rest. */
struct name {
	uint64_t fd;
	uint64_t device;
	uint64_t inode;
};

/* What comes before each cm_msg. */
struct envelope {
	uint32_t name_count;
	uint32_t refuses_names; /* if so, no cm_msg follows */
	struct name names[WEFT_SHM_FDS];
};

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(WEFT_SHM_FDS * sizeof(int))];
};

/* Return: 0 or a negative errno. */
static int send_message(const struct weft_shm_link *link,
			const struct envelope *envelope,
			struct weft_bytes bytes, const int *fds, size_t count)
{
	struct iovec iov[] = { { (void *)envelope, sizeof(*envelope) },
			       { (void *)bytes.data, bytes.len } };
	struct msghdr message = { .msg_iov = iov,
				  .msg_iovlen = WEFT_COUNT(iov) };
	union fd_space space = { 0 };
	int err;

	if (count) {
		space.header.cmsg_level = SOL_SOCKET;
		space.header.cmsg_type = SCM_RIGHTS;
		space.header.cmsg_len = CMSG_LEN(count * sizeof(int));
		memcpy(CMSG_DATA(&space.header), fds, count * sizeof(int));
		message.msg_control = &space;
		message.msg_controllen = CMSG_SPACE(count * sizeof(int));
	}
	if (sendmsg(link->socket, &message, MSG_NOSIGNAL) >= 0)
		return 0;
	err = errno;
	weft_shm_trace(link, "a message did not leave: %s", strerror(err));
	return -err;
}

void weft_shm_send_plain(const struct weft_shm_link *link,
			 struct weft_bytes bytes)
{
	send_message(link, &(struct envelope){ 0 }, bytes, NULL, 0);
}

static int send_names(const struct weft_shm_link *link, struct weft_bytes bytes,
		      const int *fds, uint32_t count)
{
	struct envelope envelope = { .name_count = count };

	for (uint32_t i = 0; i < count; i++) {
		struct stat file;

		if (fstat(fds[i], &file))
			return -errno;
		envelope.names[i] = (struct name){ (uint64_t)fds[i],
						   file.st_dev, file.st_ino };
	}
	return send_message(link, &envelope, bytes, NULL, 0);
}

static void pause_connects(struct weft_shm *shm)
{
	shm->paused_until =
		shm->path.ctx->env->now() + (shm->named_pairs == MAX_NAMED_PAIRS
						     ? NAMED_PAUSE
						     : REFUSED_PAUSE);
}

bool weft_shm_is_paused(const struct weft_shm *shm)
{
	return shm->paused_until &&
	       shm->path.ctx->env->now() < shm->paused_until;
}

bool weft_shm_send_with_memory(struct weft_shm_link *link,
			       struct weft_bytes bytes)
{
	struct weft_shm *shm = weft_shm_of(link->link.path);
	const int fds[WEFT_SHM_FDS] = { [WEFT_SHM_BOARD_FD] = shm->board_fd,
					[WEFT_SHM_PAIR_FD] = link->pair_fd };
	const uint32_t count = link->initiator ? WEFT_SHM_FDS : 1;
	const int err =
		send_message(link, &(struct envelope){ 0 }, bytes, fds, count);

	if (err != -ETOOMANYREFS) {
		weft_shm_close_pair_fd(link);
		return !err;
	}
	if (link->names_refused ||
	    (link->initiator && shm->named_pairs == MAX_NAMED_PAIRS)) {
		pause_connects(shm);
		return false;
	}
	if (send_names(link, bytes, fds, count))
		return false;
	link->pair_is_named = link->initiator;
	if (link->pair_is_named && ++shm->named_pairs == MAX_NAMED_PAIRS)
		pause_connects(shm);
	return true;
}

void weft_shm_close_pair_fd(struct weft_shm_link *link)
{
	struct weft_shm *shm = weft_shm_of(link->link.path);

	if (link->pair_is_named && shm->named_pairs-- == MAX_NAMED_PAIRS)
		shm->paused_until = 0;
	link->pair_is_named = false;
	weft_fd_close(&link->pair_fd);
}

static void keep_peer_fd(struct weft_shm_link *link, size_t index, int fd)
{
	if (link->peer_board || index >= WEFT_SHM_FDS) {
		weft_fd_close(&fd);
		return;
	}
	weft_fd_close(&link->peer_fds[index]);
	link->peer_fds[index] = fd;
}

static void keep_passed(struct weft_shm_link *link, struct msghdr *message)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(message);
	size_t count;

	if (!header || header->cmsg_type != SCM_RIGHTS)
		return;
	count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
	weft_shm_trace(link, "received %zu descriptors%s", count,
		       message->msg_flags & MSG_CTRUNC ? ", and lost others"
						       : "");
	for (size_t i = 0; i < count; i++) {
		int fd;

		memcpy(&fd, CMSG_DATA(header) + i * sizeof(fd), sizeof(fd));
		keep_peer_fd(link, i, weft_fd_private(fd));
	}
}

/* Return: a descriptor or a negative errno. */
static int open_name(pid_t pid, const struct name *name)
{
	const struct stat file = { .st_dev = name->device,
				   .st_ino = name->inode };

	return weft_memfd_open(pid, (int)name->fd, &file);
}

/* Return: false if the peer has to pass its descriptors after all. */
static bool open_names(struct weft_shm_link *link,
		       const struct envelope *envelope)
{
	const pid_t pid = weft_socket_peer_pid(link->socket);

	for (size_t i = 0; i < weft_min(envelope->name_count, WEFT_SHM_FDS);
	     i++) {
		const int fd = open_name(pid, &envelope->names[i]);

		if (fd >= 0) {
			keep_peer_fd(link, i, fd);
			continue;
		}
		weft_shm_trace(link, "cannot open the memory of process %d: %s",
			       (int)pid, strerror(-fd));
		/* Passing would not help. Joining fails, and says why. */
		return fd == -EMFILE;
	}
	return true;
}

ssize_t weft_shm_read_message(struct weft_shm_link *link,
			      uint8_t to[WEFT_CM_PACKET_MAX])
{
	struct envelope envelope;
	struct iovec iov[] = { { &envelope, sizeof(envelope) },
			       { to, WEFT_CM_PACKET_MAX } };
	union fd_space space;
	struct msghdr message = {
		.msg_iov = iov,
		.msg_iovlen = WEFT_COUNT(iov),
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
	if (len < 0)
		return errno == EAGAIN ? 0 : -EPIPE;
	keep_passed(link, &message);
	if (!len)
		return -EPIPE;
	_Static_assert(WEFT_SHM_WAKE_BYTES < sizeof(envelope), "is no cm_msg");
	if ((size_t)len < sizeof(envelope))
		return 0;
	if (envelope.refuses_names)
		return -EACCES;
	if (!envelope.name_count || open_names(link, &envelope))
		return len - (ssize_t)sizeof(envelope);
	send_message(link, &(struct envelope){ .refuses_names = true },
		     (struct weft_bytes){ 0 }, NULL, 0);
	return 0;
}
