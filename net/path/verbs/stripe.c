// SPDX-License-Identifier: BSD-3-Clause
/*
 * One read in pieces, over a link and its rails. A piece that fails on a rail
 * is read again over the link, and the read ends only with its last piece.
 */
#include <errno.h>

#include "net/path/verbs/verbs.h"

enum {
	PIECE_ALIGNMENT = 4096
};

struct piece {
	struct stripe *stripe;
	struct weft_list node; /* while it waits for its second try */
	size_t offset;
	size_t len;
	struct weft_verbs *rail; /* of its first try, or NULL */
};

struct stripe {
	struct weft_slot slot;
	struct weft_verbs *verbs;
	struct weft_read read;
	/* The link may be destroyed before its rails are. */
	uint64_t qpn;
	uint32_t serial;
	unsigned int pending;
	int status;
	struct piece pieces[WEFT_VERBS_PORTS];
};

void weft_verbs_open_stripes(struct weft_verbs *verbs)
{
	struct weft_context *ctx = verbs->path.ctx;

	weft_pool_init(&verbs->stripes, ctx->env, sizeof(struct stripe));
	weft_undo_push(&ctx->undo, weft_pool_destroy, &verbs->stripes);
}

void weft_verbs_share_mr(const struct weft_verbs *verbs, struct weft_mr *mr)
{
	uint64_t keys[WEFT_VERBS_RAILS] = { 0 };

	for (size_t i = 0; i < verbs->rail_count; i++) {
		struct ibv_mr *ibv_mr =
			weft_verbs_register(verbs->rails[i], mr);

		mr->more_handles[i] = ibv_mr;
		keys[i] = ibv_mr ? ibv_mr->rkey : 0;
	}
	mr->key |= keys[0] << 32;
	mr->more_rkeys = keys[1] | keys[2] << 32;
}

/* Return: zero if the source is not registered on that rail of the peer's. */
static uint32_t key_for(const struct weft_read *read, unsigned int partner)
{
	const uint64_t keys[WEFT_VERBS_RAILS] = { read->key >> 32,
						  read->more_rkeys,
						  read->more_rkeys >> 32 };

	return (uint32_t)keys[partner];
}

static bool can_share(struct weft_verbs_link *link, size_t index,
		      const struct weft_read *read)
{
	const struct weft_verbs_link *rail = link->rails[index];
	void **ibv_mr = &read->mr->more_handles[index];

	if (!rail || !rail->proven || !key_for(read, rail->partner) ||
	    !weft_verbs_can_read(rail))
		return false;
	if (!*ibv_mr)
		*ibv_mr = weft_verbs_register(weft_verbs_of(rail->link.path),
					      read->mr);
	return *ibv_mr;
}

static bool post_piece(struct weft_verbs_link *link, struct piece *piece,
		       const struct ibv_mr *ibv_mr, uint64_t key)
{
	const struct weft_read *whole = &piece->stripe->read;
	const struct weft_read read = {
		.to = (char *)whole->to + piece->offset,
		.len = piece->len,
		.address = whole->address + piece->offset,
		.key = key,
		.cookie = piece,
	};

	return weft_verbs_post_read(link, &read, ibv_mr, true);
}

static bool post_on_main(struct weft_verbs_link *link, struct piece *piece)
{
	const struct weft_read *read = &piece->stripe->read;

	return post_piece(link, piece, read->mr->handle, read->key);
}

static void try_again(struct piece *piece)
{
	struct weft_verbs *verbs = piece->stripe->verbs;

	weft_list_append(&verbs->second_tries, &piece->node);
	verbs->path.ctx->wake_sleepers = true;
}

static void cut(struct stripe *stripe, unsigned int count)
{
	const size_t len = stripe->read.len;
	const size_t share = weft_round_up(len / count, PIECE_ALIGNMENT);

	for (size_t i = 0; i < count; i++)
		stripe->pieces[i] = (struct piece){
			.stripe = stripe,
			.offset = i * share,
			.len = i + 1 < count ? share : len - i * share,
		};
	stripe->pending = count;
}

bool weft_verbs_stripe(struct weft_verbs_link *link,
		       const struct weft_read *read)
{
	struct weft_verbs *verbs = weft_verbs_of(link->link.path);
	size_t rails[WEFT_VERBS_RAILS];
	unsigned int count = 0;
	struct stripe *stripe;

	if (link->rail_state == WEFT_VERBS_RAILS_UNUSED && !link->fault)
		weft_verbs_greet(link);
	for (size_t i = 0; i < verbs->rail_count; i++)
		if (can_share(link, i, read))
			rails[count++] = i;
	stripe = count ? weft_pool_get(&verbs->stripes) : NULL;
	if (!stripe)
		return weft_verbs_post_read(link, read, read->mr->handle,
					    false);

	stripe->verbs = verbs;
	stripe->read = *read;
	stripe->qpn = link->by_qpn.key;
	stripe->serial = link->serial;
	stripe->status = 0;
	cut(stripe, count + 1);
	if (!post_on_main(link, &stripe->pieces[count])) {
		weft_pool_put(&verbs->stripes, &stripe->slot);
		return false;
	}
	for (size_t i = 0; i < count; i++) {
		struct weft_verbs_link *rail = link->rails[rails[i]];
		struct piece *piece = &stripe->pieces[i];

		piece->rail = verbs->rails[rails[i]];
		if (!post_piece(rail, piece, read->mr->more_handles[rails[i]],
				key_for(read, rail->partner)))
			try_again(piece);
	}
	return true;
}

/* Only a second try that works shows that the peer is not to blame. */
static void blame(struct weft_verbs *rail)
{
	if (!rail->down && !rail->blamed)
		weft_log(&rail->path.ctx->log, WEFT_LOG_WARN,
			 "%s no longer reaches a peer, so long messages go on "
			 "over the other ports; check the link at both ends",
			 rail->port.name);
	rail->blamed = true;
}

bool weft_verbs_end_stripe(struct weft_verbs *over, struct weft_event *event)
{
	struct piece *piece = event->cookie;
	struct stripe *stripe = piece->stripe;

	if (event->status && over->main) {
		try_again(piece);
		return false;
	}
	if (event->status)
		stripe->status = event->status;
	else if (over->main)
		over->path.ctx->counters[WEFT_COUNTER_STRIPED] += piece->len;
	else if (piece->rail)
		blame(piece->rail);
	if (--stripe->pending)
		return false;
	event->status = stripe->status;
	event->cookie = stripe->read.cookie;
	weft_pool_put(&stripe->verbs->stripes, &stripe->slot);
	return true;
}

unsigned int weft_verbs_retry_stripes(struct weft_verbs *verbs,
				      struct weft_event *events,
				      unsigned int max)
{
	unsigned int count = 0;

	weft_list_for_each_entry(struct piece, piece, &verbs->second_tries,
				 node) {
		struct weft_verbs_link *link =
			weft_verbs_find_link(verbs, piece->stripe->qpn);

		if (link && link->serial == piece->stripe->serial &&
		    !link->fault) {
			if (post_on_main(link, piece))
				weft_list_remove(&piece->node);
		} else if (count < max) {
			weft_list_remove(&piece->node);
			events[count] = (struct weft_event){
				.kind = WEFT_EVENT_READ,
				.status = -EHOSTDOWN,
				.cookie = piece,
			};
			count += weft_verbs_end_stripe(verbs, &events[count]);
		}
	}
	return count;
}
