// SPDX-License-Identifier: BSD-3-Clause
/*
 * The order of an origin's requests to a peer: the window, fences and flushes.
 * Every request is answered, so a flush sends nothing: it completes when all
 * that came before it has.
 */
#include "net/conn/failure.h"
#include "net/rma/origin.h"

/*
 * The window is full, or a fence holds it. It must not wait in the outbox,
 * where it would block our answers to the peer's requests, while the peer's
 * outbox may be blocked in the same way.
 */
static const struct weft_op_state deferred = {
	.name = "behind other RMA operations",
	.queue = WEFT_QUEUE_RMA,
};

static const struct weft_op_state flushing = {
	.name = "behind other RMA operations",
	.queue = WEFT_QUEUE_NONE,
};

static struct weft_rma_op *in_order_at(struct weft_list *node)
{
	return weft_container(node, struct weft_rma_op, origin.in_order);
}

static void review_busy(struct weft_conn *conn)
{
	struct weft_rma_conn *part = weft_rma_conn(conn);

	if (weft_list_empty(&part->in_order) && !part->failure)
		weft_list_remove(&part->in_busy);
	else if (!weft_list_linked(&part->in_busy))
		weft_list_append(&weft_rma_of(conn->transport)->busy,
				 &part->in_busy);
}

/*
 * A quiet request has no completion, so the next flush must report its failure.
 * Each entry of the in-order list carries the failure of the quiet requests
 * between itself and the entry before it, and the connection that of those
 * behind the last. An entry that leaves hands its own on.
 */
static void join_order(struct weft_conn *conn, struct weft_rma_op *op)
{
	struct weft_rma_conn *part = weft_rma_conn(conn);

	op->origin.failure = part->failure;
	op->origin.begun = false;
	op->origin.released = false;
	part->failure = 0;
	weft_list_append(&part->in_order, &op->origin.in_order);
	review_busy(conn);
}

static void leave_order(struct weft_rma_conn *part, struct weft_rma_op *op)
{
	struct weft_list *next = op->origin.in_order.next;
	int *failure = next == &part->in_order
			       ? &part->failure
			       : &in_order_at(next)->origin.failure;

	if (op->origin.failure)
		*failure = op->origin.failure;
	weft_list_remove(&op->origin.in_order);
}

void weft_rma_note_failure(struct weft_conn *conn, int status)
{
	if (!weft_rma_conn(conn)->failure)
		weft_rma_conn(conn)->failure = status;
	review_busy(conn);
}

void weft_rma_join(struct weft_conn *conn, struct weft_op *op)
{
	weft_conn_enqueue(conn, op, &deferred);
	join_order(conn, weft_rma_op(op));
}

struct weft_op *weft_rma_admit(struct weft_conn *conn)
{
	struct weft_rma_conn *part = weft_rma_conn(conn);
	struct weft_op *op = weft_conn_first(conn, WEFT_QUEUE_RMA);

	if (!op || conn->peer->status || part->mid_accumulate ||
	    part->begun + weft_rma_op(op)->origin.share > WEFT_RMA_WINDOW ||
	    (op->flags & WEFT_ACCESS_FENCE && part->begun))
		return NULL;
	part->begun += weft_rma_op(op)->origin.share;
	weft_rma_op(op)->origin.begun = true;
	return op;
}

static void finish_due_flushes(struct weft_conn *conn)
{
	struct weft_list *in_order = &weft_rma_conn(conn)->in_order;

	while (!weft_list_empty(in_order)) {
		struct weft_rma_op *flush = in_order_at(in_order->next);

		if (flush->rndv.op.state != &flushing)
			return;
		weft_list_remove(&flush->origin.in_order);
		weft_op_finish(conn->transport, &flush->rndv.op,
			       flush->origin.failure ? flush->origin.failure
						     : conn->peer->status);
	}
}

void weft_rma_leave(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_rma_op *request = weft_rma_op(op);

	if (request->origin.begun)
		weft_rma_conn(conn)->begun -= request->origin.share;
	if (op->flags & WEFT_ACCESS_QUIET && !request->origin.failure)
		request->origin.failure = op->result.status;
	leave_order(weft_rma_conn(conn), request);
	finish_due_flushes(conn);
	review_busy(conn);
}

int weft_rma_find_peer(struct weft_transport *transport, weft_peer_t handle,
		       struct weft_peer **peer)
{
	*peer = weft_peer_of(transport, handle);
	if (transport->phase != WEFT_RUNNING)
		return weft_transport_refuse();
	if (!*peer)
		return weft_peer_stale(handle);
	return (*peer)->status ? weft_peer_refuse(*peer) : 0;
}

/* A flush of all peers has a part for each, and counts them as its users. */
static void on_flushed(struct weft_transport *transport, struct weft_op *op)
{
	struct weft_op *all = weft_rma_op(op)->origin.flush_of_all;

	if (!all)
		return;
	if (op->result.status && !all->result.status) {
		all->result.status = op->result.status;
		all->result.peer = op->result.peer;
	}
	weft_op_free(transport, op);
	if (!--all->users)
		weft_op_finish(transport, all, 0);
}

static const struct weft_op_kind flush_kind = { .name = "flush of",
						.done = on_flushed };
static const struct weft_op_kind flush_all_kind = { .name = "flush of" };

static bool queue_flush(struct weft_conn *conn, struct weft_op *all,
			void *context)
{
	struct weft_op *op =
		weft_op_new(conn->transport, &flush_kind, conn->peer, context);

	if (!op)
		return false;
	op->state = &flushing;
	weft_rma_op(op)->origin.flush_of_all = all;
	join_order(conn, weft_rma_op(op));
	return true;
}

/*
 * Return: whether no request needs the caller's buffers any more. Those that
 * are marked are always the oldest, so each is looked at only once.
 */
static bool release_all(struct weft_conn *conn)
{
	struct weft_list *in_order = &weft_rma_conn(conn)->in_order;
	struct weft_list *node = in_order->prev;

	for (; node != in_order && !in_order_at(node)->origin.released;
	     node = node->prev) {
		struct weft_op *op = &in_order_at(node)->rndv.op;

		if (op->state == &flushing || !weft_rma_release(conn, op))
			return false;
	}
	for (node = node->next; node != in_order; node = node->next)
		in_order_at(node)->origin.released = true;
	return true;
}

/* A flush with nothing in flight: report a failure that is left over. */
static int flush_at_once(struct weft_conn *conn)
{
	const int failure = weft_rma_conn(conn)->failure;

	if (!failure)
		return WEFT_DONE;
	weft_rma_conn(conn)->failure = 0;
	review_busy(conn);
	return weft_fail(failure,
			 "a quiet RMA operation on this peer failed: %s",
			 weft_refusal_reason(failure));
}

int weft_rma_flush(struct weft_rma *rma, const struct weft_flush_args *args)
{
	struct weft_peer *peer;
	const int err = weft_rma_find_peer(rma->transport, args->peer, &peer);

	if (err || !peer->conn)
		return err;
	if (weft_list_empty(&weft_rma_conn(peer->conn)->in_order))
		return flush_at_once(peer->conn);
	if (args->flags & WEFT_FLUSH_LOCAL && release_all(peer->conn))
		return WEFT_DONE;
	return queue_flush(peer->conn, NULL, args->context)
		       ? WEFT_PENDING
		       : weft_fail_memory();
}

static void flush_one_of_all(struct weft_conn *conn, struct weft_op *all,
			     bool local)
{
	if (local && !weft_rma_conn(conn)->failure && release_all(conn))
		return;
	if (!queue_flush(conn, all, NULL)) {
		all->result.status = -ENOMEM;
		return;
	}
	all->users++;
	finish_due_flushes(conn);
	review_busy(conn);
}

int weft_rma_flush_all(struct weft_rma *rma, const struct weft_flush_args *args)
{
	struct weft_transport *transport = rma->transport;
	struct weft_list round;
	struct weft_op *all;

	if (transport->phase != WEFT_RUNNING)
		return weft_transport_refuse();
	all = weft_op_new(transport, &flush_all_kind, NULL, args->context);
	if (!all)
		return weft_fail_memory();
	all->state = &flushing;
	all->users = 1;
	weft_list_take(&round, &rma->busy);
	while (!weft_list_empty(&round)) {
		const struct weft_rma_conn *part =
			weft_list_first(struct weft_rma_conn, &round, in_busy);

		weft_list_move(&rma->busy, round.next);
		flush_one_of_all(weft_container(part, struct weft_conn,
						parts[WEFT_RMA_SLOT]),
				 all, args->flags & WEFT_FLUSH_LOCAL);
	}
	if (--all->users)
		return WEFT_PENDING;
	/* A failure leaves as a completion, which can name the peer. */
	if (all->result.status) {
		weft_op_finish(transport, all, 0);
		return WEFT_PENDING;
	}
	weft_op_free(transport, all);
	return WEFT_DONE;
}
