// SPDX-License-Identifier: BSD-3-Clause
/* Turning completions into events. */
#include <arpa/inet.h>
#include <errno.h>

#include "ibv/queues.h"
#include "net/path/verbs/verbs.h"

/* Reposting in batches, each this share of the pool, saves doorbells. */
enum {
	REFILL_SHARE = 16
};

static const char *explain(const struct weft_verbs *verbs,
			   enum ibv_wc_status status)
{
	if (verbs->down)
		return "our own port is down";
	if (status == IBV_WC_RETRY_EXC_ERR)
		return "its port no longer acknowledges; the process has "
		       "ended, or the network between us is down";
	return ibv_wc_status_str(status);
}

static bool on_receive(struct weft_verbs *verbs, const struct ibv_wc *wc,
		       union weft_verbs_id id, struct weft_event *event)
{
	struct weft_verbs_link *link = weft_verbs_find_link(verbs, wc->qp_num);
	uint32_t immediate = 0;

	weft_verbs_push(&verbs->spent, id.index);
	if (weft_unlikely(!link || wc->status != IBV_WC_SUCCESS)) {
		/* A flush may be the last word of the number's former owner. */
		if (link && wc->status != IBV_WC_WR_FLUSH_ERR)
			weft_verbs_fault(link, explain(verbs, wc->status));
		return false;
	}
	if (wc->wc_flags & IBV_WC_WITH_IMM) {
		immediate = ntohl(wc->imm_data);
		link->credits = (unsigned int)weft_min(
			link->credits + immediate % WEFT_VERBS_GREETING,
			WEFT_VERBS_CREDITS);
	}
	if (!wc->byte_len)
		return false;
	if (++link->owed >= WEFT_VERBS_CREDITS / 2 && link->link.conn)
		weft_list_move(&verbs->owing, &link->owing);
	event->kind = WEFT_EVENT_PACKET;
	event->link = &link->link;
	event->bytes.data = weft_verbs_buffer(verbs, id.index);
	event->bytes.len = wc->byte_len;
	if (weft_likely(immediate < WEFT_VERBS_GREETING))
		return true;
	weft_verbs_on_greeting(link, event->bytes);
	return false;
}

/* Return: whether there is an @event. */
static bool end_read(struct weft_verbs *verbs, uint8_t index, int status,
		     struct weft_event *event)
{
	struct weft_verbs_read *read = &verbs->reads[index];

	read->link = NULL;
	weft_verbs_push(&verbs->free_reads, index);
	*event = (struct weft_event){
		.kind = WEFT_EVENT_READ,
		.status = status,
		.cookie = read->cookie,
	};
	return !read->piece || weft_verbs_end_stripe(verbs, event);
}

static bool on_send(struct weft_verbs *verbs, const struct ibv_wc *wc,
		    union weft_verbs_id id, struct weft_event *event)
{
	struct weft_verbs_link *link = weft_verbs_find_link(verbs, wc->qp_num);
	const bool failed = wc->status != IBV_WC_SUCCESS;

	/* Some drivers still deliver for a queue pair that is destroyed. */
	if (!link || link->serial != id.serial)
		return false;
	link->slots -= id.slots;
	verbs->slots -= id.slots;
	if (weft_unlikely(failed))
		weft_verbs_fault(link, explain(verbs, wc->status));
	if (id.kind == WEFT_VERBS_READ) {
		link->reads--;
		if (!failed)
			return end_read(verbs, id.index, 0, event);
		weft_verbs_lose_read(verbs, id.index);
		return false;
	}
	if (id.kind == WEFT_VERBS_BUFFERED)
		weft_verbs_free_buffer(verbs, id.index);
	*event = (struct weft_event){ .kind = WEFT_EVENT_FLUSHED,
				      .link = &link->link };
	return id.last && !failed;
}

static unsigned int poll_completions(struct weft_verbs *verbs,
				     struct weft_event *events,
				     unsigned int max)
{
	unsigned int count = 0;
	int asked, got;

	do {
		struct ibv_wc wc[WEFT_VERBS_BATCH];

		asked = (int)weft_min(max - count, WEFT_VERBS_BATCH);
		got = asked ? ibv_poll_cq(verbs->cq, asked, wc) : -1;
		for (int i = 0; i < got; i++) {
			const union weft_verbs_id id = { .wr_id = wc[i].wr_id };

			count += id.kind == WEFT_VERBS_RECEIVE
					 ? on_receive(verbs, &wc[i], id,
						      &events[count])
					 : on_send(verbs, &wc[i], id,
						   &events[count]);
		}
	} while (got == asked);
	return count;
}

WEFT_APART static unsigned int
poll_rare(struct weft_verbs *verbs, struct weft_event *events, unsigned int max)
{
	struct weft_bytes packets[WEFT_UD_BATCH];
	struct weft_verbs_stack *lost = &verbs->lost_reads;
	unsigned int count = 0, cm_msgs = 0;

	weft_list_for_each_entry(struct weft_verbs_link, link, &verbs->faulty,
				 faulty) {
		if (count == max)
			break;
		weft_list_remove(&link->faulty);
		events[count++] =
			weft_event_broken(&link->link, -EHOSTDOWN, link->fault);
	}
	/* After the fault, which tells the cause. */
	while (lost->count && count < max)
		count += end_read(verbs, lost->items[--lost->count], -EHOSTDOWN,
				  &events[count]);
	if (verbs->cm_msgs_waiting && count < max) {
		cm_msgs = weft_ud_receive(&verbs->ud, packets, max - count);
		verbs->cm_msgs_waiting = cm_msgs;
	}
	for (unsigned int i = 0; i < cm_msgs; i++)
		events[count++] =
			(struct weft_event){ .kind = WEFT_EVENT_CM_MSG,
					     .bytes = packets[i] };
	return count;
}

/* Only when the completion queue is empty, and no event names a link. */
WEFT_APART static void bury(struct weft_verbs *verbs)
{
	const uint64_t now = verbs->path.ctx->env->now();

	weft_list_for_each_entry(struct weft_verbs_link, link, &verbs->dying,
				 node)
		if (link->destroy_at <= now)
			weft_verbs_destroy_link(link);
}

static bool has_rare(const struct weft_verbs *verbs)
{
	return verbs->cm_msgs_waiting || verbs->lost_reads.count ||
	       !weft_list_empty(&verbs->faulty);
}

/* The main port's own poll, less what a rail does not have. */
static unsigned int poll_rail(struct weft_verbs *rail,
			      struct weft_event *events, unsigned int max)
{
	unsigned int count = poll_completions(rail, events, max);

	if (!count && !weft_list_empty(&rail->dying))
		bury(rail);
	if (has_rare(rail))
		count += poll_rare(rail, events + count, max - count);
	return count;
}

WEFT_APART static unsigned int poll_rails(struct weft_verbs *verbs,
					  struct weft_event *events,
					  unsigned int max)
{
	unsigned int count = 0;

	for (size_t i = 0; i < verbs->rail_count && count < max;) {
		struct weft_verbs *rail = verbs->rails[i];
		const struct weft_event *polled = events + count;
		unsigned int got = 0;

		if (rail->slots || has_rare(rail) ||
		    !weft_list_empty(&rail->dying))
			got = poll_rail(rail, events + count, max - count);
		for (unsigned int j = 0; j < got; j++)
			if (!weft_verbs_on_rail_event(&polled[j]))
				events[count++] = polled[j];
		i += !got;
	}
	return count +
	       weft_verbs_retry_stripes(verbs, events + count, max - count);
}

unsigned int weft_verbs_poll(struct weft_path *path, struct weft_event *events,
			     unsigned int max)
{
	struct weft_verbs *verbs = weft_verbs_of(path);
	unsigned int count = 0;

	/* First, so that a flood of data cannot keep a dial waiting. */
	if (weft_unlikely(has_rare(verbs)))
		count = poll_rare(verbs, events, max / 2);
	if (weft_unlikely(verbs->rail_count))
		count += poll_rails(verbs, events + count, max / 4);
	count += poll_completions(verbs, events + count, max - count);
	if (count)
		return count;
	if (weft_unlikely(!weft_list_empty(&verbs->dying)))
		bury(verbs);
	if (weft_unlikely(has_rare(verbs)))
		count = poll_rare(verbs, events, max / 2);
	/* This poll may have freed the slot that one waits for. */
	if (weft_unlikely(!weft_list_empty(&verbs->second_tries)))
		count += weft_verbs_retry_stripes(verbs, events + count,
						  max - count);
	if (!count)
		weft_verbs_release(path);
	return count;
}

void weft_verbs_release(struct weft_path *path)
{
	struct weft_verbs *verbs = weft_verbs_of(path);

	if (verbs->spent.count * REFILL_SHARE >= verbs->receive_count)
		weft_verbs_refill(verbs);
	weft_list_for_each_entry(struct weft_verbs_link, link, &verbs->owing,
				 owing)
		weft_verbs_repay(link);
	if (weft_unlikely(verbs->ud.lent_count))
		weft_ud_release(&verbs->ud);
}

static uint64_t arm(struct weft_verbs *verbs)
{
	const struct weft_verbs_link *oldest =
		weft_list_first(struct weft_verbs_link, &verbs->dying, node);

	weft_queues_rearm(verbs->cq);
	if (!oldest)
		return WEFT_NEVER;
	return weft_until(oldest->destroy_at, verbs->path.ctx->env->now());
}

uint64_t weft_verbs_arm(struct weft_path *path)
{
	struct weft_verbs *verbs = weft_verbs_of(path);
	uint64_t nap = arm(verbs);

	for (size_t i = 0; i < verbs->rail_count; i++)
		nap = weft_min(nap, arm(verbs->rails[i]));
	return nap;
}
