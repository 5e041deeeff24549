// SPDX-License-Identifier: BSD-3-Clause
/*
 * RDMA reads. A long one is split into stripes: one for each rail, and one or
 * two for the channel's own port. A stripe that fails on a rail is retried on
 * that port. The read completes when all its stripes have.
 */
#include <errno.h>

#include "net/path/verbs/post.h"
#include "net/path/verbs/rdma.h"

enum {
	STRIPE_ALIGNMENT = 4096,
	MAX_STRIPES = WEFT_VERBS_PORTS * WEFT_VERBS_LANES,
};

struct stripe {
	struct striped_read *striped;
	struct weft_list node; /* on @stripe_retries, while it awaits a retry */
	size_t offset;
	size_t len;
	struct weft_verbs_port *port; /* of its first try */
};

struct striped_read {
	struct weft_slot slot;
	struct weft_read read;
	/*
	 * Identifies the long lane. It is not a pointer, since that QP may be
	 * destroyed while stripes are still in flight on rails.
	 */
	struct weft_verbs_port *port;
	uint32_t qpn;
	uint32_t serial;
	unsigned int pending;
	int status;
	struct stripe stripes[MAX_STRIPES];
};

void weft_verbs_open_stripes(struct weft_verbs *verbs)
{
	struct weft_context *ctx = verbs->replay.path.ctx;

	weft_list_init(&verbs->stripe_retries);
	weft_pool_init(&verbs->striped_reads, ctx->env,
		       sizeof(struct striped_read));
	weft_undo_push(&ctx->undo, weft_pool_destroy, &verbs->striped_reads);
}

static unsigned int partner_of(const struct weft_verbs_qp *qp)
{
	return weft_verbs_is_rail(qp)
		       ? qp->partner
		       : weft_route_theirs(qp->channel->base.route);
}

/*
 * Whether both buffers are registered at @qp's ends. It registers ours if need
 * be. The peer's always is on its main port, where zero is a valid key.
 */
static bool has_keys(const struct weft_verbs_qp *qp,
		     const struct weft_read *read)
{
	return (!partner_of(qp) || weft_verbs_rkey(read, partner_of(qp))) &&
	       weft_verbs_mr_on(qp->port, read->mr);
}

/* Post all of @read, or with @stripe that part of it. */
static bool post(struct weft_verbs_qp *qp, const struct weft_read *read,
		 struct stripe *stripe)
{
	struct weft_read part = *read;

	part.key = weft_verbs_rkey(read, partner_of(qp));
	if (stripe) {
		part.to = (char *)read->to + stripe->offset;
		part.address += stripe->offset;
		part.len = stripe->len;
		part.cookie = stripe;
	}
	return weft_verbs_post_read(
		qp, &part, weft_verbs_mr_on(qp->port, read->mr), stripe);
}

static void queue_retry(struct stripe *stripe)
{
	struct weft_verbs_port *home = stripe->striped->port;

	weft_verbs_trace_port(stripe->port,
			      "stripe of %zu bytes at offset %zu failed; "
			      "retrying on %s",
			      stripe->len, stripe->offset, home->port.name);
	weft_list_append(&home->verbs->stripe_retries, &stripe->node);
	weft_verbs_add_chore(home->verbs);
}

/* Return: how many @qps can take a stripe now. The long lane is the last. */
static size_t choose_qps(struct weft_verbs_channel *channel,
			 const struct weft_read *read,
			 struct weft_verbs_qp *qps[MAX_STRIPES])
{
	struct weft_verbs_qp *const *lanes = channel->lanes;
	size_t count = 0;

	if (channel->rail_state == WEFT_VERBS_RAILS_UNUSED &&
	    channel->port->verbs->port_count > 1 &&
	    (read->key >> 32 || read->more_rkeys))
		weft_verbs_send_rail_setup(channel);
	for (size_t i = 0; i < WEFT_VERBS_PORTS; i++) {
		for (size_t lane = 0; lane < WEFT_VERBS_LANES; lane++) {
			struct weft_verbs_qp *qp = channel->rails[i][lane];

			if (qp && qp->verified && weft_verbs_can_read(qp) &&
			    has_keys(qp, read))
				qps[count++] = qp;
		}
	}
	if (channel->port->port.read_qps > 1 &&
	    weft_verbs_can_read(lanes[WEFT_VERBS_SHORT]))
		qps[count++] = lanes[WEFT_VERBS_SHORT];
	qps[count++] = lanes[WEFT_VERBS_LONG];
	return count;
}

static bool read_striped(struct weft_verbs_channel *channel,
			 const struct weft_read *read)
{
	struct weft_verbs *verbs = channel->port->verbs;
	struct weft_verbs_qp *lane = channel->lanes[WEFT_VERBS_LONG];
	struct weft_verbs_qp *qps[MAX_STRIPES];
	const size_t count = choose_qps(channel, read, qps);
	const size_t share = weft_round_up(read->len / count, STRIPE_ALIGNMENT);
	struct striped_read *striped =
		count > 1 ? weft_pool_get(&verbs->striped_reads) : NULL;

	if (!striped)
		return post(lane, read, NULL);
	striped->read = *read;
	striped->port = lane->port;
	striped->qpn = (uint32_t)lane->by_qpn.key;
	striped->serial = lane->serial;
	striped->status = 0;
	striped->pending = (unsigned int)count;
	for (size_t i = 0; i < count; i++)
		striped->stripes[i] = (struct stripe){
			.striped = striped,
			.offset = i * share,
			.len = i + 1 < count ? share : read->len - i * share,
			.port = qps[i]->port,
		};
	if (!post(lane, read, &striped->stripes[count - 1])) {
		weft_pool_put(&verbs->striped_reads, &striped->slot);
		return false;
	}
	for (size_t i = 0; i + 1 < count; i++)
		if (!post(qps[i], read, &striped->stripes[i]))
			queue_retry(&striped->stripes[i]);
	return true;
}

/* A read waits behind the sends that a stopped peer does not take. */
static bool lacks_reads(struct weft_verbs_port *port, struct weft_link *link)
{
	if (port->free_reads.count) {
		port->no_reads_since = 0;
		return false;
	}
	link->reads_starved =
		weft_keeps_failing(weft_verbs_ctx(port), &port->no_reads_since,
				   WEFT_POOL_PATIENCE);
	if (!link->reads_starved)
		weft_verbs_wake_by(port->verbs,
				   port->no_reads_since + WEFT_POOL_PATIENCE);
	return true;
}

bool weft_verbs_read(struct weft_link *link, const struct weft_read *read)
{
	struct weft_channel *base =
		weft_replay_want_read(weft_replay_link(link));
	struct weft_verbs_channel *channel;

	if (!base)
		return false;
	channel = weft_verbs_channel(base);
	if (!has_keys(channel->lanes[WEFT_VERBS_LONG], read)) {
		link->reads_starved = true;
		return false;
	}
	if (lacks_reads(channel->port, link))
		return false;
	return read->len >= WEFT_VERBS_STRIPE_MIN
		       ? read_striped(channel, read)
		       : post(channel->lanes[WEFT_VERBS_LONG], read, NULL);
}

static bool end_stripe(struct stripe *stripe, struct weft_event *event)
{
	struct striped_read *striped = stripe->striped;

	if (event->status)
		striped->status = event->status;
	if (--striped->pending)
		return false;
	event->status = striped->status;
	event->cookie = striped->read.cookie;
	weft_pool_put(&striped->port->verbs->striped_reads, &striped->slot);
	return true;
}

bool weft_verbs_end_stripe(struct weft_verbs_port *port,
			   struct weft_event *event)
{
	struct stripe *stripe = event->cookie;
	const bool on_rail = port != stripe->striped->port;

	if (event->status && on_rail) {
		queue_retry(stripe);
		return false;
	}
	if (on_rail)
		weft_verbs_ctx(port)->counters[WEFT_COUNTER_STRIPED] +=
			stripe->len;
	/* Only this shows that the rail is at fault, and the peer alive. */
	else if (!event->status && stripe->port != port)
		weft_verbs_notice_detour(stripe->port, "long messages");
	return end_stripe(stripe, event);
}

unsigned int weft_verbs_retry_stripes(struct weft_verbs *verbs,
				      struct weft_event *events,
				      unsigned int max)
{
	unsigned int count = 0;

	weft_list_for_each_entry(struct stripe, stripe, &verbs->stripe_retries,
				 node) {
		const struct striped_read *striped = stripe->striped;
		struct weft_verbs_qp *qp =
			weft_verbs_find_qp(striped->port, striped->qpn);

		if (qp && qp->serial == striped->serial && !qp->closed) {
			if (post(qp, &striped->read, stripe))
				weft_list_remove(&stripe->node);
		} else if (count < max) {
			weft_list_remove(&stripe->node);
			events[count] = (struct weft_event){
				.kind = WEFT_EVENT_READ,
				.status = -EAGAIN,
			};
			count += end_stripe(stripe, &events[count]);
		}
	}
	return count;
}
