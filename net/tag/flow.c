// SPDX-License-Identifier: BSD-3-Clause
/* When to send XOFF and XON, and what an XOFF says is wanted. */
#include "net/tag/flow.h"

#include "net/conn/record.h"

/* With more receives posted than this, all tags count as wanted. */
enum {
	MAX_RECEIVES_LISTED = 1024
};

/* A sender that has our XOFF. */
struct weft_pause {
	struct weft_list in_paused;
	struct weft_conn *conn;
	struct weft_wants wants; /* by receives that name it */
	size_t review_at;	 /* bytes stored */
};

_Static_assert(2 * WEFT_HEADER + WEFT_WANTS * sizeof(struct weft_pattern) <=
		       WEFT_URGENT_MAX,
	       "a FLUSH and an XOFF");

/* Only the latest state is sent, so a change needs no memory. */
static size_t write_due(struct weft_conn *conn, char *to)
{
	struct weft_tag_conn *part = weft_tag_conn(conn);
	struct weft_header header = { .type = WEFT_RECORD_FLUSH };
	struct weft_wants wants = { 0 };
	size_t used = 0;

	if (part->flush_due)
		used = weft_record_put(to, header, NULL, 0, 0);
	if (part->pause) {
		wants = part->pause->wants;
		weft_wants_merge(&wants,
				 &weft_tag_of(conn->transport)->flow.from_any);
	}
	header.type = part->pause ? WEFT_RECORD_XOFF : WEFT_RECORD_XON;
	if (part->flow_due)
		used += weft_record_put(to + used, header, wants.patterns,
					wants.count * sizeof(*wants.patterns),
					0);
	part->flush_due = false;
	part->flow_due = false;
	return used;
}

void weft_flow_send_due(struct weft_conn *conn)
{
	const struct weft_tag_conn *part = weft_tag_conn(conn);

	conn->urgent = part->flow_due || part->flush_due ? write_due : NULL;
	weft_conn_activate(conn);
}

static void announce(struct weft_conn *conn)
{
	weft_tag_conn(conn)->flow_due = true;
	weft_flow_send_due(conn);
}

static void announce_to_all(struct weft_flow *flow)
{
	weft_list_for_each_entry(struct weft_pause, pause, &flow->paused,
				 in_paused)
		announce(pause->conn);
}

static struct weft_wants wants_of(const struct weft_list *receives)
{
	struct weft_wants wants = { 0 };
	unsigned int count = 0;

	weft_list_for_each(node, receives) {
		const struct weft_op *op = weft_op_at(node);

		if (++count > MAX_RECEIVES_LISTED)
			return (struct weft_wants){ 1, { { 0, UINT64_MAX } } };
		weft_wants_add(&wants,
			       (struct weft_pattern){ op->result.tag,
						      weft_posted_ignore(op) });
	}
	return wants;
}

/* The paused senders may believe that more is wanted, but never less. */
static void list_wants_from_any(struct weft_tag *tag)
{
	struct weft_wants told = tag->flow.from_any;

	tag->flow.from_any = wants_of(&tag->posted.from_any);
	if (weft_wants_merge(&told, &tag->flow.from_any))
		announce_to_all(&tag->flow);
}

/*
 * A receive that ends does not take its tag off the list, so a flood with that
 * tag would get through. Hence the list is made anew whenever the sender's
 * messages have grown by another part of the budget.
 */
static void list_wants(struct weft_tag *tag, struct weft_pause *pause)
{
	struct weft_conn *conn = pause->conn;

	pause->wants = wants_of(&conn->queues[WEFT_QUEUE_PASSIVE]);
	pause->review_at = weft_tag_conn(conn)->stored +
			   weft_max(tag->flow.budget / 16, 64 * WEFT_KIB);
	announce(conn);
}

/* Without memory the sender goes on, and its next message brings us back. */
static void pause_sender(struct weft_tag *tag, struct weft_conn *conn)
{
	struct weft_context *ctx = &tag->transport->ctx;
	struct weft_pause *pause = ctx->env->alloc(sizeof(*pause));

	if (!pause)
		return;
	/* @from_any is kept up only while some sender is paused. */
	if (weft_list_empty(&tag->flow.paused))
		list_wants_from_any(tag);
	pause->conn = conn;
	weft_list_append(&tag->flow.paused, &pause->in_paused);
	weft_tag_conn(conn)->pause = pause;
	ctx->counters[WEFT_COUNTER_HOLDS]++;
	list_wants(tag, pause);
}

/* Shares keep one sender's flood from slowing those that send little. */
static size_t share(const struct weft_flow *flow)
{
	return flow->budget / weft_max(flow->senders, 1);
}

WEFT_NOINLINE static void on_over_budget(struct weft_tag *tag,
					 struct weft_conn *conn)
{
	struct weft_tag_conn *part = weft_tag_conn(conn);

	if (!part->pause && part->stored > share(&tag->flow)) {
		pause_sender(tag, conn);
	} else if (part->pause && part->stored >= part->pause->review_at) {
		list_wants_from_any(tag);
		list_wants(tag, part->pause);
	}
}

void weft_flow_charge(struct weft_tag *tag, struct weft_conn *conn,
		      size_t bytes)
{
	struct weft_tag_conn *part = weft_tag_conn(conn);

	tag->flow.senders += !part->stored;
	part->stored += bytes;
	tag->flow.used += bytes;
	if (weft_unlikely(tag->flow.used > tag->flow.budget))
		on_over_budget(tag, conn);
}

/* Resuming at half keeps XON and XOFF from following each message. */
WEFT_NOINLINE static void resume_if_drained(struct weft_tag *tag,
					    struct weft_conn *conn)
{
	struct weft_tag_conn *part = weft_tag_conn(conn);
	const struct weft_flow *flow = &tag->flow;

	if (flow->used > flow->budget / 2 && part->stored > share(flow) / 2)
		return;
	weft_list_remove(&part->pause->in_paused);
	tag->transport->ctx.env->free(part->pause);
	part->pause = NULL;
	announce(conn);
}

void weft_flow_credit(struct weft_tag *tag, struct weft_conn *conn,
		      size_t bytes)
{
	struct weft_tag_conn *part = weft_tag_conn(conn);
	struct weft_flow *flow = &tag->flow;

	flow->used -= bytes;
	part->stored -= bytes;
	flow->senders -= !part->stored;
	if (weft_unlikely(part->pause))
		resume_if_drained(tag, conn);
}

void weft_flow_want(struct weft_tag *tag, const struct weft_peer *peer,
		    struct weft_pattern pattern)
{
	struct weft_pause *pause;

	if (weft_likely(weft_list_empty(&tag->flow.paused)))
		return;
	if (!peer) {
		if (weft_wants_add(&tag->flow.from_any, pattern))
			announce_to_all(&tag->flow);
		return;
	}
	pause = peer->conn ? weft_tag_conn(peer->conn)->pause : NULL;
	if (pause && weft_wants_add(&pause->wants, pattern))
		announce(peer->conn);
}
