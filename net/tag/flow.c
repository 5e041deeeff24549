// SPDX-License-Identifier: BSD-3-Clause
/* The budget for unexpected messages. */
#include "net/tag/flow.h"

#include "net/tag/deliver.h"

#define PATIENCE (5 * WEFT_SECOND)

/* Envelopes are free: nothing smaller could be stored in their place. */
static size_t cost(const struct weft_message *message)
{
	return message->payload ? sizeof(*message) + message->envelope.len : 0;
}

static void free_message(struct weft_tag *tag, struct weft_message *message)
{
	const struct weft_env *env = tag->transport->ctx.env;

	tag->flow.used -= cost(message);
	if (message->payload != message + 1)
		env->free((void *)message->payload);
	weft_peer_put(tag->transport, message->envelope.peer);
	env->free(message);
}

static void consume(struct weft_tag *tag, struct weft_op *op,
		    struct weft_message *message)
{
	weft_tag_accept(tag->transport, op, message);
	free_message(tag, message);
}

/* If the opposite record has not left yet, the two cancel out. */
static void announce(struct weft_conn *conn, uint8_t type)
{
	conn->urgent = conn->urgent ? 0 : type;
	weft_conn_activate(conn);
}

static void pause_sender(struct weft_tag *tag, struct weft_conn *conn)
{
	struct weft_list *in_paused = &weft_tag_conn(conn)->in_paused;

	if (weft_list_linked(in_paused))
		return;
	weft_list_append(&tag->flow.paused, in_paused);
	tag->transport->ctx.counters[WEFT_COUNTER_HOLDS]++;
	announce(conn, WEFT_RECORD_XOFF);
}

int weft_flow_on_record(struct weft_conn *conn,
			const struct weft_record *record)
{
	weft_tag_conn(conn)->got_xoff = record->header.type == WEFT_RECORD_XOFF;
	return 0;
}

/* Every link starts as if after an XON. */
void weft_flow_on_link_closed(struct weft_conn *conn)
{
	struct weft_tag_conn *part = weft_tag_conn(conn);

	part->got_xoff = false;
	conn->urgent =
		weft_list_linked(&part->in_paused) ? WEFT_RECORD_XOFF : 0;
}

/*
 * A worker that is shutting down must not connect for a prefetch, since its
 * final DISCONNECT may be out already.
 */
static bool can_prefetch(const struct weft_message *message)
{
	const struct weft_peer *peer = message->envelope.peer;

	return message->held && !message->payload && !peer->status &&
	       (peer->conn->open ||
		peer->conn->transport->phase == WEFT_RUNNING);
}

static void on_prefetched(struct weft_transport *transport, struct weft_op *op)
{
	struct weft_message *message = op->result.message;
	struct weft_op *waiter = weft_tag_op(op)->waiter;

	message->status = op->result.status;
	message->prefetch = NULL;
	message->source.rts.op = 0;
	weft_op_free(transport, op);
	if (waiter)
		consume(weft_tag_of(transport), waiter, message);
}

static const struct weft_rndv_kind prefetch_kind = {
	.op = { .name = "receive from", .done = on_prefetched },
};

/* A receive whose message is still being prefetched. */
static const struct weft_op_state behind_prefetch = {
	.name = "receiving data",
	.queue = WEFT_QUEUE_NONE,
};

/* Fetch a held message's payload to the heap. Return: false without room. */
static bool prefetch(struct weft_tag *tag, struct weft_message *message)
{
	const struct weft_envelope *envelope = &message->envelope;
	const struct weft_env *env = tag->transport->ctx.env;
	struct weft_op *op;
	char *space;

	if (tag->flow.used > tag->flow.budget)
		return false;
	/* One more, since no bytes might give NULL. */
	space = env->alloc(envelope->len + 1);
	op = space ? weft_op_new(tag->transport, &prefetch_kind.op,
				 envelope->peer, NULL)
		   : NULL;
	if (!op) {
		env->free(space);
		return false;
	}
	op->buffer.base = space;
	op->result.len = envelope->len;
	op->result.message = message;
	weft_tag_op(op)->waiter = NULL;
	message->prefetch = op;
	message->payload = space;
	tag->flow.used += cost(message);
	weft_tag_fetch(op, envelope, &message->source);
	return true;
}

/* Prefetch what was held back, oldest first. If all of it fits, send XON. */
static void resume_senders(struct weft_tag *tag)
{
	weft_list_for_each(node, &tag->match.arrivals)
		if (can_prefetch(weft_message_at(node)) &&
		    !prefetch(tag, weft_message_at(node)))
			return;
	if (tag->flow.used > tag->flow.budget)
		return;
	weft_list_for_each_entry(struct weft_tag_conn, part, &tag->flow.paused,
				 in_paused) {
		weft_list_remove(&part->in_paused);
		announce(part->conn, WEFT_RECORD_XON);
	}
}

struct weft_message *weft_flow_store(struct weft_tag *tag,
				     const struct weft_message *arrival)
{
	struct weft_context *ctx = &tag->transport->ctx;
	const bool ipc = arrival->source.flags & WEFT_RTS_IPC;
	const size_t len = arrival->payload ? arrival->envelope.len
			   : ipc	    ? sizeof(struct weft_gpu_ipc_handle)
					    : 0;
	struct weft_message *message = ctx->env->alloc(sizeof(*message) + len);
	struct weft_conn *conn = arrival->envelope.peer->conn;

	if (!message)
		return NULL;
	*message = *arrival;
	message->prefetch = NULL;
	message->status = 0;
	if (arrival->payload)
		message->payload = memcpy(message + 1, arrival->payload, len);
	else if (ipc)
		message->source.ipc_handle =
			memcpy(message + 1, arrival->source.ipc_handle, len);
	message->envelope.peer->refs++;
	weft_match_keep(&tag->match, message);
	ctx->counters[WEFT_COUNTER_UNEXPECTED]++;
	tag->flow.used += cost(message);

	/*
	 * A held message can also come from a sender that is not paused: it
	 * crossed our XON, or its link had no room for the payload.
	 */
	if (weft_unlikely(tag->flow.used > tag->flow.budget) ||
	    (weft_unlikely(can_prefetch(message)) &&
	     !weft_list_linked(&weft_tag_conn(conn)->in_paused) &&
	     !prefetch(tag, message)))
		pause_sender(tag, conn);
	return message;
}

void weft_flow_give(struct weft_tag *tag, struct weft_op *op,
		    struct weft_message *message)
{
	struct weft_flow *flow = &tag->flow;
	const bool makes_room = cost(message);

	if (op->flags & WEFT_RECV_CLAIM) {
		weft_match_forget(&tag->match, message);
		weft_list_append(&tag->claimed, &message->in_order);
		op->result.message = message;
	}
	if (op->flags & WEFT_RECV_PROBE) {
		weft_tag_report(tag->transport, op, &message->envelope, 0);
		return;
	}
	if (weft_list_linked(&message->in_bin))
		weft_match_forget(&tag->match, message);
	else
		weft_list_remove(&message->in_order); /* it was claimed */

	if (weft_unlikely(message->prefetch)) {
		weft_tag_op(message->prefetch)->waiter = op;
		op->state = &behind_prefetch;
	} else {
		consume(tag, op, message);
	}
	if (makes_room)
		flow->starved_since = WEFT_NEVER;
	if (weft_unlikely(!weft_list_empty(&flow->paused)) &&
	    flow->used <= flow->budget / 2)
		resume_senders(tag);
}

static bool has_rts(const struct weft_list *messages,
		    const struct weft_peer *peer)
{
	weft_list_for_each(node, messages)
		if (weft_message_at(node)->envelope.peer == peer &&
		    weft_message_at(node)->source.rts.op)
			return true;
	return false;
}

bool weft_flow_owes_answer(const struct weft_conn *conn)
{
	const struct weft_tag *tag = weft_tag_of(conn->transport);

	return has_rts(&tag->match.arrivals, conn->peer) ||
	       has_rts(&tag->claimed, conn->peer);
}

int weft_flow_probe_missed(struct weft_tag *tag)
{
	/* No reason is set: formatting one would double a probe's cost. */
	tag->flow.probe_missed = true;
	return -ENOMSG;
}

static bool holds_anything(const struct weft_tag *tag)
{
	weft_list_for_each(node, &tag->match.arrivals)
		if (can_prefetch(weft_message_at(node)))
			return true;
	return false;
}

static void double_budget(struct weft_tag *tag)
{
	struct weft_flow *flow = &tag->flow;

	if (!flow->warned)
		weft_log(&tag->transport->ctx.log, WEFT_LOG_WARN,
			 "%zu bytes of messages wait for their receives, and "
			 "the program seems to need more of them buffered; "
			 "the limit doubles after every 5 s of this. Post "
			 "receives earlier, or raise WEFT_UNEXPECTED_LIMIT",
			 flow->used);
	flow->warned = true;
	flow->budget = weft_max(2 * flow->budget, 64 * WEFT_KIB);
}

void weft_flow_review(struct weft_tag *tag, bool waiting, uint64_t now)
{
	struct weft_flow *flow = &tag->flow;

	/*
	 * Any wait counts, not only one for a sender that we hold back: the
	 * rank that we wait for may itself be waiting for that sender.
	 */
	waiting |= flow->probe_missed;
	flow->probe_missed = false;
	if (weft_list_empty(&flow->paused)) {
		flow->starved_since = WEFT_NEVER;
		return;
	}
	resume_senders(tag);
	if (!waiting || !holds_anything(tag)) {
		flow->starved_since = WEFT_NEVER;
	} else if (flow->starved_since == WEFT_NEVER) {
		flow->starved_since = now;
	} else if (now - flow->starved_since >= PATIENCE) {
		double_budget(tag);
		resume_senders(tag);
		flow->starved_since = now;
	}
}

void weft_flow_discard(void *arg)
{
	struct weft_tag *tag = arg;

	weft_list_for_each_safe(node, &tag->match.arrivals)
		free_message(tag, weft_message_at(node));
	weft_list_for_each_safe(node, &tag->claimed)
		free_message(tag, weft_message_at(node));
}
