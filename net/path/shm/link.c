// SPDX-License-Identifier: BSD-3-Clause
/* The life cycle of a shared-memory link, and its mappings. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <weft.h>

#include "core/fork.h"
#include "net/path/shm/shm.h"

struct weft_shm_link *weft_shm_new_link(struct weft_shm *shm)
{
	struct weft_shm_link *link =
		weft_zalloc(shm->path.ctx->env, sizeof(*link));

	if (!link)
		return NULL;
	link->link.path = &shm->path;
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
		link = weft_shm_new_link(shm);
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
	weft_shm_close_pair_fd(link);
	if (!link->initiator)
		link->pair = weft_shm_attach(fds[WEFT_SHM_PAIR_FD],
					     sizeof(*link->pair));
	else if (!link->pair)
		return weft_fail(-EPROTO, "it accepted over another socket");
	if (link->pair)
		link->peer_board = weft_shm_attach(fds[WEFT_SHM_BOARD_FD],
						   sizeof(*link->peer_board));
	if (!link->peer_board)
		return -ENOMEM;
	weft_fd_close(&fds[WEFT_SHM_PAIR_FD]);
	weft_fd_close(&fds[WEFT_SHM_BOARD_FD]);
	link->bell = weft_shm_of(base->path)->joins++ % WEFT_SHM_BELLS;

	weft_shm_trace(link,
		       "mapped the rings at %p and the peer's board at %p",
		       (void *)link->pair, (void *)link->peer_board);
	link->out.ring = link->initiator ? &link->pair->from_initiator
					 : &link->pair->to_initiator;
	link->in.ring = link->initiator ? &link->pair->to_initiator
					: &link->pair->from_initiator;
	/*
	 * Unlike a write fault, a read fault also maps the nearby pages that
	 * the peer has touched, which saves the fault on the other ring.
	 */
	weft_ring_refresh(&link->out);
	weft_list_move(&weft_shm_of(base->path)->joined, &link->node);
	weft_list_move(&weft_shm_of(base->path)->watched, &link->watched);
	return 0;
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
	weft_shm_close_pair_fd(link);
	weft_shm_forget_stranger(link);
	weft_list_remove(&link->watched);
	weft_list_remove(&link->pending);
	link->flushing = false;
	/* The peer may read our cells until it hangs up too; wait for that. */
	if (link->cell_count) {
		weft_shm_trace(link,
			       "closed, but the peer may still read %u cells",
			       link->cell_count);
		shutdown(link->socket, SHUT_WR);
		weft_list_move(&shm->unjoined, &link->node);
		return;
	}
	weft_shm_drop_socket(link);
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
		for (int i = 0; i < WEFT_SHM_FDS; i++)
			weft_fd_close(&link->peer_fds[i]);
		shm->path.ctx->env->free(link);
	}
	weft_list_init(&shm->closed);
}
