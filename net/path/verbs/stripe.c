// SPDX-License-Identifier: BSD-3-Clause
/*
 * Splitting one RDMA read into stripes, one for the link's main port and one
 * for each rail. A stripe that fails on a rail is retried on the main port. The
 * read completes when all its stripes have.
 */
#include <errno.h>

#include "net/path/verbs/verbs.h"

enum {
	STRIPE_ALIGNMENT = 4096
};

struct stripe {
	struct striped_read *striped;
	struct weft_list node; /* on @stripe_retries, while it awaits a retry */
	size_t offset;
	size_t len;
	struct weft_verbs *rail; /* of its first try, or NULL */
};

struct striped_read {
	struct weft_slot slot;
	struct weft_verbs *verbs;
	struct weft_read read;
	/*
	 * Identifies the main link. It is not a pointer, since that link may be
	 * destroyed while stripes are still in flight on its rails.
	 */
	uint64_t qpn;
	uint32_t serial;
	unsigned int pending;
	int status;
	struct stripe stripes[WEFT_VERBS_PORTS];
};

void weft_verbs_open_stripes(struct weft_verbs *verbs)
{
	struct weft_context *ctx = verbs->path.ctx;

	weft_pool_init(&verbs->striped_reads, ctx->env,
		       sizeof(struct striped_read));
	weft_undo_push(&ctx->undo, weft_pool_destroy, &verbs->striped_reads);
}

void weft_verbs_register_on_rails(const struct weft_verbs *verbs,
				  struct weft_mr *mr)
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
static uint32_t rkey_for(const struct weft_read *read, unsigned int partner)
{
	const uint64_t keys[WEFT_VERBS_RAILS] = { read->key >> 32,
						  read->more_rkeys,
						  read->more_rkeys >> 32 };

	return (uint32_t)keys[partner];
}

/*
 * Return: whether rail @index can take a stripe of @read now. Registers the
 * destination on that rail if need be.
 */
static bool prepare_rail(struct weft_verbs_link *link, size_t index,
			 const struct weft_read *read)
{
	const struct weft_verbs_link *rail = link->rails[index];
	void **ibv_mr = &read->mr->more_handles[index];

	if (!rail || !rail->verified || !rkey_for(read, rail->partner) ||
	    !weft_verbs_can_read(rail))
		return false;
	if (!*ibv_mr)
		*ibv_mr = weft_verbs_register(weft_verbs_of(rail->link.path),
					      read->mr);
	return *ibv_mr;
}

static bool post_stripe(struct weft_verbs_link *link, struct stripe *stripe,
			const struct ibv_mr *ibv_mr, uint64_t key)
{
	const struct weft_read *whole = &stripe->striped->read;
	const struct weft_read read = {
		.to = (char *)whole->to + stripe->offset,
		.len = stripe->len,
		.address = whole->address + stripe->offset,
		.key = key,
		.cookie = stripe,
	};

	return weft_verbs_post_read(link, &read, ibv_mr, true);
}

static bool post_on_main(struct weft_verbs_link *link, struct stripe *stripe)
{
	const struct weft_read *read = &stripe->striped->read;

	return post_stripe(link, stripe, read->mr->handle, read->key);
}

static void queue_retry(struct stripe *stripe)
{
	struct weft_verbs *verbs = stripe->striped->verbs;

	weft_trace(&verbs->path.ctx->log,
		   "verbs %s: stripe of %zu bytes at offset %zu failed; "
		   "retrying on %s",
		   stripe->rail->port.name, stripe->len, stripe->offset,
		   verbs->port.name);
	weft_list_append(&verbs->stripe_retries, &stripe->node);
	verbs->path.ctx->wake_sleepers = true;
}

static void split_into_stripes(struct striped_read *striped, unsigned int count)
{
	const size_t len = striped->read.len;
	const size_t share = weft_round_up(len / count, STRIPE_ALIGNMENT);

	for (size_t i = 0; i < count; i++)
		striped->stripes[i] = (struct stripe){
			.striped = striped,
			.offset = i * share,
			.len = i + 1 < count ? share : len - i * share,
		};
	striped->pending = count;
}

bool weft_verbs_read_striped(struct weft_verbs_link *link,
			     const struct weft_read *read)
{
	struct weft_verbs *verbs = weft_verbs_of(link->link.path);
	size_t rails[WEFT_VERBS_RAILS];
	unsigned int count = 0;
	struct striped_read *striped;

	if (link->rail_state == WEFT_VERBS_RAILS_UNUSED && !link->fault)
		weft_verbs_send_rail_setup(link);
	for (size_t i = 0; i < verbs->rail_count; i++)
		if (prepare_rail(link, i, read))
			rails[count++] = i;
	striped = count ? weft_pool_get(&verbs->striped_reads) : NULL;
	if (!striped)
		return weft_verbs_post_read(link, read, read->mr->handle,
					    false);

	striped->verbs = verbs;
	striped->read = *read;
	striped->qpn = link->by_qpn.key;
	striped->serial = link->serial;
	striped->status = 0;
	split_into_stripes(striped, count + 1);
	if (!post_on_main(link, &striped->stripes[count])) {
		weft_pool_put(&verbs->striped_reads, &striped->slot);
		return false;
	}
	for (size_t i = 0; i < count; i++) {
		struct weft_verbs_link *rail = link->rails[rails[i]];
		struct stripe *stripe = &striped->stripes[i];

		stripe->rail = verbs->rails[rails[i]];
		if (!post_stripe(rail, stripe, read->mr->more_handles[rails[i]],
				 rkey_for(read, rail->partner)))
			queue_retry(stripe);
	}
	return true;
}

/*
 * Called when a stripe that failed on @rail has succeeded on the main port.
 * Only that shows that the rail is at fault and the peer is alive.
 */
static void warn_rail_failed(struct weft_verbs *rail)
{
	if (!rail->down && !rail->warned_unreachable)
		weft_log(&rail->path.ctx->log, WEFT_LOG_WARN,
			 "%s no longer reaches a peer, so long messages go on "
			 "over the other ports; check the link at both ends",
			 rail->port.name);
	rail->warned_unreachable = true;
}

bool weft_verbs_end_stripe(struct weft_verbs *port, struct weft_event *event)
{
	struct stripe *stripe = event->cookie;
	struct striped_read *striped = stripe->striped;

	if (event->status && port->main) {
		queue_retry(stripe);
		return false;
	}
	if (event->status)
		striped->status = event->status;
	else if (port->main)
		port->path.ctx->counters[WEFT_COUNTER_STRIPED] += stripe->len;
	else if (stripe->rail)
		warn_rail_failed(stripe->rail);
	if (--striped->pending)
		return false;
	event->status = striped->status;
	event->cookie = striped->read.cookie;
	weft_pool_put(&striped->verbs->striped_reads, &striped->slot);
	return true;
}

unsigned int weft_verbs_retry_stripes(struct weft_verbs *verbs,
				      struct weft_event *events,
				      unsigned int max)
{
	unsigned int count = 0;

	weft_list_for_each_entry(struct stripe, stripe, &verbs->stripe_retries,
				 node) {
		struct weft_verbs_link *link =
			weft_verbs_find_link(verbs, stripe->striped->qpn);

		if (link && link->serial == stripe->striped->serial &&
		    !link->fault) {
			if (post_on_main(link, stripe))
				weft_list_remove(&stripe->node);
		} else if (count < max) {
			weft_list_remove(&stripe->node);
			events[count] = (struct weft_event){
				.kind = WEFT_EVENT_READ,
				.status = -EHOSTDOWN,
				.cookie = stripe,
			};
			count += weft_verbs_end_stripe(verbs, &events[count]);
		}
	}
	return count;
}
