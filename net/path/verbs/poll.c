// SPDX-License-Identifier: BSD-3-Clause
/* Turning completions into events. */
#include <arpa/inet.h>
#include <errno.h>

#include "ibv/queues.h"
#include "net/path/verbs/verbs.h"

/*
 * Repost receives only once 1/REFILL_SHARE of them are used, to save doorbells.
 */
enum {
	REFILL_SHARE = 16
};

#define REPOST_INTERVAL (10 * WEFT_MS) /* after a failure */

static const char *describe_wc_status(const struct weft_verbs *verbs,
				      enum ibv_wc_status status)
{
	if (verbs->down)
		return "our own port is down";
	if (status == IBV_WC_RETRY_EXC_ERR)
		return "its port no longer acknowledges; the process has "
		       "ended, or the network between us is down";
	return ibv_wc_status_str(status);
}

/* A failed completion's opcode is undefined, so name the one in its wr_id. */
WEFT_NOINLINE static void trace_failed_wc(const struct weft_verbs *verbs,
					  const struct ibv_wc *wc)
{
	static const char *const opcodes[] = {
		[WEFT_VERBS_RECEIVE] = "RECV",
		[WEFT_VERBS_PLAIN] = "inline SEND or probe",
		[WEFT_VERBS_BUFFERED] = "SEND",
		[WEFT_VERBS_READ] = "RDMA_READ",
		[WEFT_VERBS_SPARE] = "SEND",
	};
	const union weft_verbs_id id = { .wr_id = wc->wr_id };

	if (wc->status == IBV_WC_SUCCESS)
		return;
	weft_trace(
		&verbs->path.ctx->log,
		"verbs %s: QP %#x: %s failed: %s (status %d, vendor_err %#x)",
		verbs->port.name, wc->qp_num, opcodes[id.kind],
		ibv_wc_status_str(wc->status), wc->status, wc->vendor_err);
}

static bool on_receive(struct weft_verbs *verbs, const struct ibv_wc *wc,
		       union weft_verbs_id id, struct weft_event *event)
{
	struct weft_verbs_link *link = weft_verbs_find_link(verbs, wc->qp_num);
	uint32_t immediate = 0;

	weft_verbs_push(&verbs->to_repost, id.index);
	if (weft_unlikely(!link || wc->status != IBV_WC_SUCCESS)) {
		trace_failed_wc(verbs, wc);
		/*
		 * A flush error may belong to a destroyed QP whose number this
		 * link has reused, so it does not fail the link.
		 */
		if (link && wc->status != IBV_WC_WR_FLUSH_ERR)
			weft_verbs_fault(link,
					 describe_wc_status(verbs, wc->status));
		return false;
	}
	if (wc->wc_flags & IBV_WC_WITH_IMM) {
		immediate = ntohl(wc->imm_data);
		link->credits = (unsigned int)weft_min(
			link->credits + immediate % WEFT_VERBS_RAIL_SETUP,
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
	if (weft_likely(immediate < WEFT_VERBS_RAIL_SETUP))
		return true;
	weft_verbs_on_rail_setup(link, event->bytes);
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
	return !read->is_stripe || weft_verbs_end_stripe(verbs, event);
}

static void on_spare_sent(const struct weft_verbs *verbs,
			  struct weft_verbs_link *link)
{
	link->spare_busy = false;
	if (verbs->free_buffers.count)
		weft_verbs_drop_spare(link);
}

static bool on_send(struct weft_verbs *verbs, const struct ibv_wc *wc,
		    union weft_verbs_id id, struct weft_event *event)
{
	struct weft_verbs_link *link = weft_verbs_find_link(verbs, wc->qp_num);
	const bool failed = wc->status != IBV_WC_SUCCESS;

	/*
	 * Some drivers deliver completions of a QP after it is destroyed, and
	 * its number may have been reused. The serial tells.
	 */
	if (!link || link->serial != id.serial)
		return false;
	link->slots -= id.slots;
	verbs->slots -= id.slots;
	link->max_slots = verbs->link_slots;
	if (weft_unlikely(failed)) {
		trace_failed_wc(verbs, wc);
		weft_verbs_fault(link, describe_wc_status(verbs, wc->status));
	}
	if (id.kind == WEFT_VERBS_READ) {
		link->reads--;
		if (!failed)
			return end_read(verbs, id.index, 0, event);
		weft_verbs_fail_read(verbs, id.index);
		return false;
	}
	if (id.kind == WEFT_VERBS_BUFFERED)
		weft_verbs_free_buffer(verbs, id.index);
	else if (weft_unlikely(id.kind == WEFT_VERBS_SPARE))
		on_spare_sent(verbs, link);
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

WEFT_NOINLINE static unsigned int poll_pending(struct weft_verbs *verbs,
					       struct weft_event *events,
					       unsigned int max)
{
	struct weft_bytes packets[WEFT_UD_BATCH];
	struct weft_verbs_stack *failed = &verbs->failed_reads;
	unsigned int count = 0, cm_msgs = 0;

	weft_list_for_each_entry(struct weft_verbs_link, link, &verbs->faulty,
				 faulty) {
		if (count == max)
			break;
		weft_list_remove(&link->faulty);
		events[count++] =
			weft_event_broken(&link->link, -EHOSTDOWN, link->fault);
	}
	/*
	 * Report failed reads after their link's fault, which gives the cause.
	 */
	while (failed->count && count < max)
		count += end_read(verbs, failed->items[--failed->count],
				  -EHOSTDOWN, &events[count]);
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

/*
 * Destroy the closed links whose wait is over. Call only when the CQ is empty
 * and no unreleased event points to a link.
 */
WEFT_NOINLINE static void destroy_closed_links(struct weft_verbs *verbs)
{
	const uint64_t now = verbs->path.ctx->env->now();

	weft_list_for_each_entry(struct weft_verbs_link, link, &verbs->closed,
				 node)
		if (link->destroy_at <= now)
			weft_verbs_destroy_link(link);
}

static bool has_pending(const struct weft_verbs *verbs)
{
	return verbs->cm_msgs_waiting || verbs->failed_reads.count ||
	       !weft_list_empty(&verbs->faulty);
}

/* Like weft_verbs_poll(), for a rail, which has no receives and no rails. */
static unsigned int poll_rail(struct weft_verbs *rail,
			      struct weft_event *events, unsigned int max)
{
	unsigned int count = poll_completions(rail, events, max);

	if (!count && !weft_list_empty(&rail->closed))
		destroy_closed_links(rail);
	if (has_pending(rail))
		count += poll_pending(rail, events + count, max - count);
	return count;
}

WEFT_NOINLINE static unsigned int poll_rails(struct weft_verbs *verbs,
					     struct weft_event *events,
					     unsigned int max)
{
	unsigned int count = 0;

	for (size_t i = 0; i < verbs->rail_count && count < max;) {
		struct weft_verbs *rail = verbs->rails[i];
		const struct weft_event *polled = events + count;
		unsigned int got = 0;

		if (rail->slots || has_pending(rail) ||
		    !weft_list_empty(&rail->closed))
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

	/*
	 * cm_msgs and faults first, so that heavy traffic cannot starve them.
	 */
	if (weft_unlikely(has_pending(verbs)))
		count = poll_pending(verbs, events, max / 2);
	if (weft_unlikely(verbs->rail_count))
		count += poll_rails(verbs, events + count, max / 4);
	count += poll_completions(verbs, events + count, max - count);
	if (count)
		return count;
	if (weft_unlikely(!weft_list_empty(&verbs->closed)))
		destroy_closed_links(verbs);
	if (weft_unlikely(has_pending(verbs)))
		count = poll_pending(verbs, events, max / 2);
	/* This poll may have freed a send slot that a stripe's retry needs. */
	if (weft_unlikely(!weft_list_empty(&verbs->stripe_retries)))
		count += weft_verbs_retry_stripes(verbs, events + count,
						  max - count);
	if (!count)
		weft_verbs_release(path);
	return count;
}

/*
 * Return: whether reposting has failed for so long that it has been reported.
 */
static bool check_repost(struct weft_verbs *verbs, int err, uint64_t *since)
{
	const struct weft_context *ctx = verbs->path.ctx;

	if (!err) {
		*since = 0;
		return false;
	}
	/* With no receive posted, no completion would prompt the retry. */
	verbs->wake_at =
		weft_min(verbs->wake_at, ctx->env->now() + REPOST_INTERVAL);
	if (!weft_keeps_failing(ctx, since, WEFT_REPOST_PATIENCE))
		return false;
	if (!verbs->warned_reposts)
		weft_log(
			&ctx->log, WEFT_LOG_ERROR,
			"%s no longer takes receives: %s; see the kernel's log",
			verbs->port.name, strerror(-err));
	verbs->warned_reposts = true;
	return true;
}

/* Peers retry for ever at an empty SRQ, so nothing else would fail. */
WEFT_NOINLINE static void repost_to_srq(struct weft_verbs *verbs)
{
	if (check_repost(verbs, weft_verbs_refill(verbs),
			 &verbs->no_srq_posts_since))
		weft_verbs_fault_all(verbs,
				     "our device no longer takes receives");
}

/* Links do not need these receives, and a handshake has its timeout. */
WEFT_NOINLINE static void repost_to_ud(struct weft_verbs *verbs)
{
	check_repost(verbs, weft_ud_release(&verbs->ud),
		     &verbs->no_ud_posts_since);
}

void weft_verbs_release(struct weft_path *path)
{
	struct weft_verbs *verbs = weft_verbs_of(path);

	if (verbs->to_repost.count * REFILL_SHARE >= verbs->receive_count)
		repost_to_srq(verbs);
	weft_list_for_each_entry(struct weft_verbs_link, link, &verbs->owing,
				 owing)
		weft_verbs_return_credits(link);
	if (weft_unlikely(verbs->ud.unreleased_count))
		repost_to_ud(verbs);
}

static uint64_t arm(struct weft_verbs *verbs)
{
	const struct weft_verbs_link *oldest =
		weft_list_first(struct weft_verbs_link, &verbs->closed, node);
	const uint64_t wake_at = weft_min(
		verbs->wake_at, oldest ? oldest->destroy_at : WEFT_NEVER);
	uint64_t now;

	weft_queues_rearm(verbs->cq);
	if (wake_at == WEFT_NEVER)
		return WEFT_NEVER;
	now = verbs->path.ctx->env->now();
	if (verbs->wake_at <= now)
		verbs->wake_at = WEFT_NEVER;
	return weft_until(wake_at, now);
}

uint64_t weft_verbs_arm(struct weft_path *path)
{
	struct weft_verbs *verbs = weft_verbs_of(path);
	uint64_t timeout = arm(verbs);

	for (size_t i = 0; i < verbs->rail_count; i++)
		timeout = weft_min(timeout, arm(verbs->rails[i]));
	return timeout;
}
