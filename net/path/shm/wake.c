// SPDX-License-Identifier: BSD-3-Clause
/*
 * Waking a peer that sleeps. It raises a flag on its board, and whoever clears
 * that flag sends a datagram to its wake socket. That has a name, so unlike an
 * eventfd it costs no descriptor for each peer.
 */
#include <errno.h>
#include <sys/socket.h>

#include "net/path/shm/shm.h"

#define SERVICE "wake"

/*
 * A sender stores its record and then loads our @sleeping flag, with no fence
 * between them, since that would cost every message. So there is a race: the
 * sender reads the flag just before we set it, while its record is still in its
 * store buffer and our last poll misses it. Nobody would wake us. The first
 * sleep after setting the flag is therefore short, and the poll after it finds
 * the record.
 */
#define FIRST_SLEEP WEFT_MS

int weft_shm_open_wake(struct weft_shm *shm)
{
	struct weft_context *ctx = shm->path.ctx;
	const int err = weft_socket_bind_datagrams(&shm->wake_fd, SERVICE,
						   ctx->id, &ctx->undo);

	return err ? err : weft_watch_data(&ctx->watcher, shm->wake_fd);
}

/*
 * Datagrams count against our socket until they are read, so some hundred peers
 * that have not run yet can fill it. The link's own socket is then the way: it
 * wakes the peer's service thread, whose progress wakes the sleeper.
 */
void weft_shm_wake(const struct weft_shm_link *link)
{
	if (atomic_exchange(&link->peer_board->sleeping, WEFT_SHM_AWAKE) &&
	    weft_socket_signal(weft_shm_of(link->link.path)->wake_fd, SERVICE,
			       link->peer_id))
		send(link->socket, "", WEFT_SHM_WAKE_BYTES, MSG_NOSIGNAL);
}

static bool waits_for_room(struct weft_shm *shm)
{
	if (!shm->refused)
		return false;
	weft_list_for_each_entry(struct weft_shm_link, link, &shm->joined, node)
		if (link->refused)
			return true;
	shm->refused = false;
	return false;
}

/* No descriptor shows that a connect which was deferred may now be made. */
static uint64_t time_to_connect(struct weft_shm *shm)
{
	if (!shm->deferred)
		return WEFT_NEVER;
	shm->deferred = false;
	return weft_max(
		weft_until(shm->paused_until, shm->path.ctx->env->now()),
		FIRST_SLEEP);
}

uint64_t weft_shm_arm(struct weft_path *path)
{
	struct weft_shm *shm = weft_shm_of(path);
	const uint32_t wants = waits_for_room(shm) ? WEFT_SHM_WANTS_ROOM_TOO
						   : WEFT_SHM_WANTS_DATA;

	weft_socket_drain(shm->wake_fd);
	if (atomic_exchange(&shm->board->sleeping, wants) >= wants)
		return time_to_connect(shm);
	return FIRST_SLEEP;
}
