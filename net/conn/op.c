// SPDX-License-Identifier: BSD-3-Clause
/* How every operation ends. */
#include "net/conn/op.h"

#include <inttypes.h>

const struct weft_op_state weft_op_draining = {
	.name = "waiting for its last copies",
	.queue = WEFT_QUEUE_NONE,
};

const struct weft_op_state weft_op_completed = {
	.name = "complete",
	.queue = WEFT_QUEUE_NONE,
};

/* Return: false if something still uses the buffer. */
static bool release_buffer(struct weft_op *op)
{
	if (op->reads || op->users)
		return false;
	if (op->mr) {
		/*
		 * After a failure the peer may yet use the rkey, so revoke it.
		 */
		weft_cache_put(op->mr,
			       op->result.status && op->kind->is_source);
		op->mr = NULL;
	}
	if (op->proxy)
		op->proxy->release(op);
	return true;
}

WEFT_NOINLINE static void trace_failure(const struct weft_transport *transport,
					const struct weft_op *op)
{
	char name[WEFT_NAME_MAX];

	weft_trace(&transport->ctx.log, "%s %s failed, op=%#" PRIx64 ": %s",
		   op->kind->name, weft_peer_name(op->peer, name), op->slot.id,
		   strerror(-op->result.status));
}

WEFT_NOINLINE void weft_op_finish(struct weft_transport *transport,
				  struct weft_op *op, int status)
{
	struct weft_peer *peer = op->peer;

	if (weft_unlikely(status)) {
		op->result.status = status;
		trace_failure(transport, op);
	}
	if (weft_unlikely(op->mr || op->proxy || op->reads || op->users) &&
	    !release_buffer(op)) {
		op->state = &weft_op_draining;
		weft_list_move(&transport->draining, &op->node);
		return;
	}
	op->state = &weft_op_completed;
	weft_list_move(&transport->completions, &op->node);
	if (weft_unlikely(op->kind->done))
		op->kind->done(transport, op);
	if (peer)
		weft_peer_put(transport, peer);
}

bool weft_op_finish_all(struct weft_transport *transport,
			struct weft_list *list, int status)
{
	const bool any = !weft_list_empty(list);

	while (!weft_list_empty(list))
		weft_op_finish(transport, weft_op_at(list->next), status);
	return any;
}

void weft_op_visit(struct weft_transport *transport,
		   void (*visit)(struct weft_op *op, void *arg), void *arg)
{
	for (uint32_t i = 0; i < transport->ops.capacity; i++) {
		struct weft_op *op = weft_pool_at(&transport->ops, i);

		if (op && op->state != &weft_op_completed)
			visit(op, arg);
	}
}
