// SPDX-License-Identifier: BSD-3-Clause
/* The budget for unexpected messages. */
#include "net/flow.h"

#include <errno.h>

#include "net/recv.h"
#include "net/worker.h"

#define PATIENCE (5 * WEFT_SECOND)

/* Envelopes are free: nothing smaller could be stored in their place. */
static size_t cost(const struct weft_message *message)
{
	return message->payload ? sizeof(*message) + message->offer.len : 0;
}

static void free_message(struct weft_worker *worker,
			 struct weft_message *message)
{
	const struct weft_env *env = worker->ctx.env;

	worker->flow.used -= cost(message);
	if (message->payload != message + 1)
		env->free((void *)message->payload);
	weft_peer_put(worker, message->peer);
	env->free(message);
}

static void hold(struct weft_worker *worker, struct weft_conn *conn)
{
	if (weft_list_linked(&conn->holding))
		return;
	weft_list_append(&worker->flow.holding, &conn->holding);
	worker->ctx.counters[WEFT_COUNTER_HOLDS]++;
	weft_conn_wake(conn);
}

/* A closing worker dials for no pull: its last goodbye may be out already. */
static bool is_held_back(const struct weft_message *message)
{
	const struct weft_conn *conn = message->peer->conn;

	return message->flags & WEFT_RTS_HELD && !message->payload &&
	       !message->peer->status &&
	       (conn->open || conn->worker->phase == WEFT_RUNNING);
}

/* Return: false if there is no room for it. */
static bool pull(struct weft_worker *worker, struct weft_message *message)
{
	const struct weft_env *env = worker->ctx.env;
	struct weft_op *op;
	char *space;

	if (worker->flow.used > worker->flow.budget)
		return false;
	space = env->alloc(message->offer.len + 1);
	op = space ? weft_op_new(worker, message->peer, 0, NULL) : NULL;
	if (!op) {
		env->free(space);
		return false;
	}
	op->flags = WEFT_OP_INTERNAL;
	op->buffer.base = space;
	op->result.len = message->offer.len;
	op->result.message = message;
	op->taker = NULL;
	message->pull = op;
	message->payload = space;
	worker->flow.used += cost(message);
	weft_recv_accept(worker, op, message);
	return true;
}

/* Pull what was held back, oldest first; if all fits, let the senders go on. */
static void relieve(struct weft_worker *worker)
{
	weft_list_for_each(node, &worker->match.arrivals)
		if (is_held_back(weft_message_at(node)) &&
		    !pull(worker, weft_message_at(node)))
			return;
	if (worker->flow.used > worker->flow.budget)
		return;
	weft_list_for_each_safe(node, &worker->flow.holding) {
		weft_list_remove(node);
		weft_conn_wake(weft_container(node, struct weft_conn, holding));
	}
}

struct weft_message *weft_flow_store(struct weft_worker *worker,
				     const struct weft_message *arrival)
{
	const bool shared = arrival->flags & WEFT_RTS_IPC;
	const size_t len = arrival->payload ? arrival->offer.len
			   : shared	    ? sizeof(struct weft_gpu_ipc_handle)
					    : 0;
	struct weft_message *message =
		worker->ctx.env->alloc(sizeof(*message) + len);
	struct weft_conn *conn = arrival->peer->conn;

	if (!message)
		return NULL;
	*message = *arrival;
	if (arrival->payload)
		message->payload = memcpy(message + 1, arrival->payload, len);
	else if (shared)
		message->ipc_handle =
			memcpy(message + 1, arrival->ipc_handle, len);
	message->peer->refs++;
	weft_match_keep(&worker->match, message);
	worker->ctx.counters[WEFT_COUNTER_UNEXPECTED]++;
	worker->flow.used += cost(message);

	/* An envelope may have crossed our RESUME, or met a lack of buffers. */
	if (weft_unlikely(worker->flow.used > worker->flow.budget) ||
	    (weft_unlikely(is_held_back(message)) &&
	     !weft_list_linked(&conn->holding) && !pull(worker, message)))
		hold(worker, conn);
	return message;
}

static void hand_over(struct weft_worker *worker, struct weft_op *op,
		      struct weft_message *message)
{
	weft_recv_accept(worker, op, message);
	free_message(worker, message);
}

void weft_flow_consume(struct weft_worker *worker, struct weft_op *op,
		       struct weft_message *message)
{
	struct weft_flow *flow = &worker->flow;
	const bool makes_room = cost(message);

	if (weft_list_linked(&message->in_bin))
		weft_match_forget(&worker->match, message);
	else
		weft_list_remove(&message->in_order); /* it was claimed */

	if (weft_unlikely(message->flags & WEFT_RTS_HELD && message->pull)) {
		message->pull->taker = op;
		op->state = WEFT_OP_BEHIND_PULL;
		weft_list_move(&worker->stalled, &op->node);
	} else {
		hand_over(worker, op, message);
	}
	if (makes_room)
		flow->starved_since = WEFT_NEVER;
	if (weft_unlikely(!weft_list_empty(&flow->holding)) &&
	    flow->used <= flow->budget / 2)
		relieve(worker);
}

void weft_flow_pulled(struct weft_worker *worker, struct weft_op *pull)
{
	struct weft_message *message = pull->result.message;
	struct weft_op *taker = pull->taker;
	struct weft_completion result;

	weft_op_collect(worker, pull, &result);
	message->status = (int16_t)result.status;
	message->flags = WEFT_RTS_INLINE;
	message->offer.send = 0;
	if (taker)
		hand_over(worker, taker, message);
}

static bool has_offer(const struct weft_list *messages,
		      const struct weft_peer *peer)
{
	weft_list_for_each(node, messages)
		if (weft_message_at(node)->peer == peer &&
		    weft_message_at(node)->offer.send)
			return true;
	return false;
}

bool weft_flow_owes(const struct weft_worker *worker,
		    const struct weft_peer *peer)
{
	return has_offer(&worker->match.arrivals, peer) ||
	       has_offer(&worker->claimed, peer);
}

int weft_flow_probe_missed(struct weft_worker *worker)
{
	/* No reason is set: formatting one would double a probe's cost. */
	worker->flow.probe_missed = true;
	return -ENOMSG;
}

static bool holds_anything(const struct weft_worker *worker)
{
	weft_list_for_each(node, &worker->match.arrivals)
		if (is_held_back(weft_message_at(node)))
			return true;
	return false;
}

static void grow(struct weft_worker *worker)
{
	struct weft_flow *flow = &worker->flow;

	if (!flow->warned)
		weft_log(&worker->ctx.log, WEFT_LOG_WARN,
			 "%zu bytes of messages wait for their receives, and "
			 "the program seems to need more of them buffered; "
			 "the limit doubles after every 5 s of this. Post "
			 "receives earlier, or raise WEFT_UNEXPECTED_LIMIT",
			 flow->used);
	flow->warned = true;
	flow->budget = weft_max(2 * flow->budget, 64 * WEFT_KIB);
}

void weft_flow_review(struct weft_worker *worker, bool waiting, uint64_t now)
{
	struct weft_flow *flow = &worker->flow;

	/*
	 * Any wait counts, not only one for a sender that we hold back: the
	 * rank that we wait for may itself be waiting for that sender.
	 */
	waiting |= flow->probe_missed;
	flow->probe_missed = false;
	if (weft_list_empty(&flow->holding)) {
		flow->starved_since = WEFT_NEVER;
		return;
	}
	relieve(worker);
	if (!waiting || !holds_anything(worker)) {
		flow->starved_since = WEFT_NEVER;
	} else if (flow->starved_since == WEFT_NEVER) {
		flow->starved_since = now;
	} else if (now - flow->starved_since >= PATIENCE) {
		grow(worker);
		relieve(worker);
		flow->starved_since = now;
	}
}

void weft_flow_discard(void *arg)
{
	struct weft_worker *worker = arg;

	weft_list_for_each_safe(node, &worker->match.arrivals)
		free_message(worker, weft_message_at(node));
	weft_list_for_each_safe(node, &worker->claimed)
		free_message(worker, weft_message_at(node));
}
