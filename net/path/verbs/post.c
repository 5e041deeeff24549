// SPDX-License-Identifier: BSD-3-Clause
/* Posting work requests: sends, reads, credits and receive buffers. */
#include <arpa/inet.h>

#include "net/path/verbs/verbs.h"

enum {
	/*
	 * Send slots that data may not use, so that credits can always be
	 * returned. Otherwise two peers with full send queues could deadlock.
	 */
	SPARE_SLOTS = 4,
	PIGGYBACK_CREDITS = WEFT_VERBS_CREDITS / 4,
};

static bool has_slot(const struct weft_verbs_link *link, unsigned int spare)
{
	const struct weft_verbs *verbs = weft_verbs_of(link->link.path);

	return link->slots + spare < link->max_slots &&
	       verbs->slots + spare < verbs->max_slots && !link->fault;
}

WEFT_NOINLINE static void on_post_failed(struct weft_verbs_link *link, int err)
{
	weft_verbs_trace(link, "ibv_post_send failed: %s", strerror(err));
	weft_verbs_fault(link, "the device refused a work request");
}

/* Return: whether it was posted. If not, the link has failed. */
static bool post(struct weft_verbs_link *link, struct ibv_send_wr *wr,
		 union weft_verbs_id id)
{
	struct weft_verbs *verbs = weft_verbs_of(link->link.path);
	struct ibv_send_wr *bad;
	int err;

	link->slots++;
	verbs->slots++;
	/*
	 * Signal once per quarter of the send queue. Also signal everything
	 * once half of the shared slots are in use: an unsignalled request
	 * holds its slot until a later signalled one on that QP completes, so
	 * idle links could otherwise hold them all.
	 */
	if (weft_unlikely(++link->unsignalled == verbs->link_slots / 4 ||
			  2 * verbs->slots + SPARE_SLOTS > verbs->max_slots)) {
		wr->send_flags |= IBV_SEND_SIGNALED;
		/*
		 * Sends to stopped peers keep their slots. So that the last
		 * quarter lasts for many links, each gets one at a time.
		 */
		if (4 * verbs->slots > 3 * verbs->max_slots)
			link->max_slots = SPARE_SLOTS;
	}
	if (wr->send_flags & IBV_SEND_SIGNALED) {
		id.slots = (uint8_t)link->unsignalled;
		link->unsignalled = 0;
	}
	id.serial = link->serial;
	wr->wr_id = id.wr_id;
	err = ibv_post_send(link->qp, wr, &bad);
	if (weft_likely(!err))
		return true;
	on_post_failed(link, err);
	return false;
}

static void attach_credits(struct weft_verbs_link *link, struct ibv_send_wr *wr)
{
	wr->opcode = IBV_WR_SEND_WITH_IMM;
	wr->imm_data = htonl(link->owed);
	link->owed = 0;
}

WEFT_NOINLINE static void *reserve_spare(struct weft_verbs_link *link,
					 size_t *room)
{
	link->reserved = weft_verbs_spare(link);
	if (link->reserved)
		*room = WEFT_VERBS_PACKET;
	return link->reserved;
}

void *weft_verbs_reserve(struct weft_link *base, size_t *room)
{
	struct weft_verbs_link *link = weft_verbs_link(base);
	struct weft_verbs *verbs = weft_verbs_of(base->path);

	if (!link->credits || !has_slot(link, SPARE_SLOTS))
		return NULL;
	if (weft_has_share(link->buffers, verbs->free_buffers.count)) {
		*room = WEFT_VERBS_PACKET;
		link->reserved = weft_verbs_buffer(
			verbs, verbs->receive_count +
				       weft_verbs_top(&verbs->free_buffers));
	} else if (*room <= link->max_inline) {
		*room = link->max_inline;
		link->reserved = verbs->scratch;
	} else {
		return reserve_spare(link, room);
	}
	return link->reserved;
}

void weft_verbs_commit(struct weft_link *base, size_t len, bool last)
{
	struct weft_verbs_link *link = weft_verbs_link(base);
	struct weft_verbs *verbs = weft_verbs_of(base->path);
	struct ibv_sge sge = { (uintptr_t)link->reserved, (uint32_t)len,
			       verbs->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = last ? IBV_SEND_SIGNALED : 0,
	};
	union weft_verbs_id id = { .kind = WEFT_VERBS_PLAIN, .last = last };

	if (weft_likely(len <= link->max_inline)) {
		wr.send_flags |= IBV_SEND_INLINE;
	} else if (weft_unlikely(link->reserved == link->spare.base)) {
		wr.send_flags |= IBV_SEND_SIGNALED;
		id.kind = WEFT_VERBS_SPARE;
		sge.lkey = link->spare_mr->lkey;
		link->spare_busy = true;
	} else {
		wr.send_flags |= IBV_SEND_SIGNALED;
		id.kind = WEFT_VERBS_BUFFERED;
		id.index =
			verbs->free_buffers.items[--verbs->free_buffers.count];
		verbs->buffer_owners[id.index] = link;
		link->buffers++;
	}
	if (link->owed >= PIGGYBACK_CREDITS)
		attach_credits(link, &wr);
	link->credits--;
	post(link, &wr, id);
}

/*
 * Return credits in a zero-length send, which needs no credit itself. Also
 * retries a rail set-up message that found no room.
 */
void weft_verbs_return_credits(struct weft_verbs_link *link)
{
	struct ibv_send_wr wr = { 0 };

	if (weft_unlikely(link->rail_setup_due))
		weft_verbs_send_rail_setup(link);
	if (link->owed >= WEFT_VERBS_CREDITS / 2 && has_slot(link, 0)) {
		attach_credits(link, &wr);
		post(link, &wr,
		     (union weft_verbs_id){ .kind = WEFT_VERBS_PLAIN });
	}
	if ((link->owed < WEFT_VERBS_CREDITS / 2 && !link->rail_setup_due) ||
	    link->fault)
		weft_list_remove(&link->owing);
}

bool weft_verbs_can_read(const struct weft_verbs_link *link)
{
	return weft_has_share(
		       link->reads,
		       weft_verbs_of(link->link.path)->free_reads.count) &&
	       has_slot(link, SPARE_SLOTS);
}

bool weft_verbs_post_read(struct weft_verbs_link *link,
			  const struct weft_read *read, const struct ibv_mr *mr,
			  bool is_stripe)
{
	struct weft_verbs *verbs = weft_verbs_of(link->link.path);
	struct ibv_sge sge = { (uintptr_t)read->to, (uint32_t)read->len,
			       mr->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { read->address, (uint32_t)read->key },
	};
	union weft_verbs_id id = { .kind = WEFT_VERBS_READ };

	if (!weft_verbs_can_read(link))
		return false;
	id.index = weft_verbs_top(&verbs->free_reads);
	if (!post(link, &wr, id))
		return false;
	verbs->free_reads.count--;
	link->reads++;
	verbs->reads[id.index] =
		(struct weft_verbs_read){ link, read->cookie, is_stripe };
	return true;
}

bool weft_verbs_read(struct weft_link *base, const struct weft_read *read)
{
	struct weft_verbs_link *link = weft_verbs_link(base);
	struct weft_verbs *verbs = weft_verbs_of(base->path);

	/* A read waits behind the sends that a stopped peer does not take. */
	if (!verbs->free_reads.count) {
		base->reads_starved = weft_keeps_failing(verbs->path.ctx,
							 &verbs->no_reads_since,
							 WEFT_POOL_PATIENCE);
		if (!base->reads_starved)
			verbs->wake_at = weft_min(verbs->wake_at,
						  verbs->no_reads_since +
							  WEFT_POOL_PATIENCE);
		return false;
	}
	base->reads_starved = false;
	verbs->no_reads_since = 0;
	if (read->len >= WEFT_VERBS_STRIPE_MIN &&
	    (read->key >> 32 || read->more_rkeys) && verbs->rail_count)
		return weft_verbs_read_striped(link, read);
	return weft_verbs_post_read(link, read, read->mr->handle, false);
}

/*
 * Probe with a zero-length RDMA write. The peer's NIC acknowledges it even if
 * the process is stopped, and it fails only if the QP or the network is gone.
 */
void weft_verbs_probe(struct weft_link *base)
{
	struct weft_verbs_link *link = weft_verbs_link(base);
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE,
				  .send_flags = IBV_SEND_SIGNALED };
	/*
	 * On a rail, @last raises WEFT_EVENT_FLUSHED, which verifies the rail.
	 */
	const union weft_verbs_id id = { .kind = WEFT_VERBS_PLAIN,
					 .last = link->main != NULL };

	/*
	 * A signalled request in flight would fail too, so it serves as the
	 * probe.
	 */
	if (link->slots == link->unsignalled && has_slot(link, 0))
		post(link, &wr, id);
}

int weft_verbs_refill(struct weft_verbs *verbs)
{
	struct weft_verbs_stack *to_repost = &verbs->to_repost;

	while (to_repost->count) {
		struct ibv_recv_wr wrs[WEFT_VERBS_BATCH], *bad;
		struct ibv_sge sges[WEFT_VERBS_BATCH];
		const size_t count =
			weft_min(to_repost->count, WEFT_VERBS_BATCH);
		int err;

		for (size_t i = 0; i < count; i++) {
			const union weft_verbs_id id = {
				.kind = WEFT_VERBS_RECEIVE,
				.index = to_repost->items[to_repost->count - 1 -
							  i],
			};

			sges[i] = (struct ibv_sge){
				(uintptr_t)weft_verbs_buffer(verbs, id.index),
				WEFT_VERBS_PACKET, verbs->lkey
			};
			wrs[i] = (struct ibv_recv_wr){
				id.wr_id, i + 1 < count ? &wrs[i + 1] : NULL,
				&sges[i], 1
			};
		}
		bad = wrs;
		err = ibv_post_srq_recv(verbs->srq, wrs, &bad);
		to_repost->count -= err ? (size_t)(bad - wrs) : count;
		if (err)
			return -err;
	}
	return 0;
}
