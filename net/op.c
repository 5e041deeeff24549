// SPDX-License-Identifier: BSD-3-Clause
/* How every operation ends. */
#include "net/op.h"

#include <errno.h>

#include "net/access.h"
#include "net/pieces.h"
#include "net/serve.h"
#include "net/stage.h"
#include "net/worker.h"

/* Return: whether no device uses the buffer any more. */
static bool release_buffer(struct weft_op *op)
{
	if (op->reads || op->copies)
		return false;
	if (op->mr) {
		/* A failed send's key may still be in the peer's hands. */
		weft_cache_put(op->mr,
			       op->result.status && (op->flags & WEFT_OP_SEND));
		op->mr = NULL;
	}
	if (op->stage)
		weft_stage_end(op);
	return true;
}

/* Each of these may take the completion back, and free @op. */
WEFT_APART static void follow_up(struct weft_worker *worker, struct weft_op *op)
{
	if (op->flags & WEFT_OP_ACCESS)
		weft_access_ended(worker, op);
	else if (op->flags & WEFT_OP_SERVED)
		weft_serve_ended(worker, op);
	else if (op->flags & WEFT_OP_PIECE)
		weft_pieces_ended(worker, op);
	else
		weft_flow_pulled(worker, op);
}

WEFT_APART void weft_op_finish(struct weft_worker *worker, struct weft_op *op,
			       int status)
{
	struct weft_peer *peer = op->peer;

	if (status)
		op->result.status = status;
	if (weft_unlikely(op->mr || op->stage || op->reads || op->copies) &&
	    !release_buffer(op)) {
		op->state = WEFT_OP_DRAINING;
		weft_list_move(&worker->stalled, &op->node);
		return;
	}
	weft_list_remove(&op->node);
	weft_op_complete(worker, op);
	if (weft_unlikely(op->flags & WEFT_OP_FOLLOWED))
		follow_up(worker, op);
	if (peer)
		weft_peer_put(worker, peer);
}

bool weft_op_fail_all(struct weft_worker *worker, struct weft_list *list,
		      int status)
{
	const bool any = !weft_list_empty(list);

	while (!weft_list_empty(list))
		weft_op_finish(worker, weft_op_at(list->next), status);
	return any;
}

void weft_op_visit(struct weft_worker *worker,
		   void (*visit)(struct weft_op *op, void *arg), void *arg)
{
	for (uint32_t i = 0; i < worker->ops.capacity; i++) {
		struct weft_op *op = weft_pool_at(&worker->ops, i);

		if (op && op->state != WEFT_OP_COMPLETE)
			visit(op, arg);
	}
}

static int cancel(struct weft_worker *worker, weft_op_t handle)
{
	struct weft_op *op = weft_pool_find(&worker->ops, handle);

	if (!op)
		return weft_fail(-ESTALE, "the operation has already completed "
					  "and been collected");
	if (op->state == WEFT_OP_POSTED)
		weft_match_unpost(&worker->match, op);
	else if (op->state != WEFT_OP_TO_SEND)
		return weft_fail(-EBUSY, "the operation is already under way");
	op->result.len = 0;
	weft_op_finish(worker, op, -ECANCELED);
	return 0;
}

int weft_cancel(struct weft_worker *worker, weft_op_t op)
{
	int err = weft_worker_enter(worker);

	if (err)
		return err;
	err = cancel(worker, op);
	weft_worker_leave(worker);
	return err;
}
