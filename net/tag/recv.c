// SPDX-License-Identifier: BSD-3-Clause
/* Starting and cancelling receives and probes. */
#include "net/conn/failure.h"
#include "net/conn/service.h"
#include "net/gpu/stage.h"
#include "net/tag/flow.h"

static const struct weft_rndv_kind recv_kind = {
	.op = { .name = "receive from" },
	.may_pipeline = true,
};

static inline struct weft_op *new_receive(struct weft_transport *transport,
					  struct weft_peer *peer,
					  uint64_t wanted, void *buf,
					  size_t len, void *context)
{
	struct weft_op *op =
		weft_op_new(transport, &recv_kind.op, peer, context);

	if (weft_unlikely(!op))
		return NULL;
	op->buffer.base = buf;
	op->result.tag = wanted;
	op->result.len = len;
	return op;
}

weft_op_t weft_tag_post_plain(struct weft_transport *transport,
			      struct weft_tag *tag, weft_peer_t handle,
			      uint64_t wanted, void *buf, size_t len,
			      void *context)
{
	struct weft_peer *peer = weft_peer_of(transport, handle);
	struct weft_op *op;

	if (weft_unlikely(!buf || !peer || peer->status ||
			  weft_gpu_possible(&transport->ctx.gpu) ||
			  (weft_unlikely(tag->match.unexpected.count) &&
			   weft_match_message(&tag->match, peer, wanted, 0)) ||
			  transport->phase != WEFT_RUNNING ||
			  !transport->ops.free))
		return 0;
	op = new_receive(transport, peer, wanted, buf, len, context);
	weft_match_post_exact(&tag->match, op, peer, wanted);
	return op->slot.id;
}

/* @result, if not NULL, takes the completion if there is one at once. */
static int receive_stored(struct weft_tag *tag, struct weft_op *op,
			  struct weft_message *message,
			  struct weft_completion *result)
{
	struct weft_transport *transport = tag->transport;

	weft_flow_give(tag, op, message);
	/* The caller may not poll soon, and the sender waits for the answer. */
	if (!weft_list_empty(&transport->active))
		weft_conn_service_all(transport);
	if (!result || op->state != &weft_op_completed)
		return WEFT_PENDING;
	weft_op_collect(transport, op, result);
	return WEFT_DONE;
}

static bool is_claimed(const struct weft_tag *tag,
		       const struct weft_message *message)
{
	weft_list_for_each(node, &tag->claimed)
		if (weft_message_at(node) == message)
			return true;
	return false;
}

int weft_tag_recv(struct weft_tag *tag, const struct weft_recv_args *args,
		  struct weft_staging *staging)
{
	struct weft_transport *transport = tag->transport;
	struct weft_message *message = args->message;
	struct weft_peer *peer = NULL;
	struct weft_op *op;

	if (weft_unlikely(transport->phase != WEFT_RUNNING))
		return weft_transport_refuse();
	if (message && !is_claimed(tag, message))
		return weft_fail(
			-ESTALE,
			"the message is not claimed; it can be received once, "
			"from the worker that claimed it");
	if (weft_likely(!message)) {
		peer = weft_pool_find(&transport->peers, args->peer);
		if (weft_unlikely(!peer && args->peer != WEFT_ANY_PEER))
			return weft_peer_stale(args->peer);
		message = weft_match_message(&tag->match, peer, args->tag,
					     args->ignore);
	}
	if (!message && weft_unlikely(peer && peer->status))
		return weft_peer_refuse(peer);
	if (!message && weft_unlikely(args->flags & WEFT_RECV_IMMEDIATE))
		return weft_flow_probe_missed(tag);

	op = new_receive(transport, peer, args->tag, args->buf,
			 args->flags & WEFT_RECV_PROBE ? 0 : args->len,
			 args->context);
	if (weft_unlikely(!op))
		return weft_fail_memory();
	op->flags = (uint32_t)args->flags;
	op->buffer.layout = args->layout;
	if (args->op)
		*args->op = op->slot.id;
	if (staging && !weft_stage_begin(staging, op))
		return WEFT_PENDING;
	if (message)
		return receive_stored(tag, op, message, args->result);
	weft_match_post(&tag->match, op, args->ignore);
	return WEFT_PENDING;
}

int weft_tag_cancel(struct weft_tag *tag, weft_op_t handle)
{
	struct weft_op *op = weft_pool_find(&tag->transport->ops, handle);

	if (!op)
		return weft_fail(-ESTALE, "the operation has already completed "
					  "and been collected");
	if (op->state == &weft_match_posted)
		weft_match_unpost(&tag->match, op);
	else if (!weft_tag_is_unsent(op))
		return weft_fail(-EBUSY, "the operation is already under way");
	op->result.len = 0;
	weft_op_finish(tag->transport, op, -ECANCELED);
	return 0;
}

bool weft_tag_fail_posted(struct weft_tag *tag, const struct weft_peer *peer,
			  int status)
{
	struct weft_list posted;

	weft_match_withdraw(&tag->match, peer, &posted);
	return weft_op_finish_all(tag->transport, &posted, status);
}
