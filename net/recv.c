// SPDX-License-Identifier: BSD-3-Clause
/* Accepting receives and probes, and what happens when one matches. */
#include "net/recv.h"

#include <errno.h>

#include "core/sized.h"
#include "net/direct.h"
#include "net/worker.h"

enum {
	PROBE = WEFT_RECV_PEEK | WEFT_RECV_CLAIM,
	KNOWN_FLAGS = WEFT_BLOCKING | PROBE | WEFT_RECV_IMMEDIATE,
};

static void describe(struct weft_op *op, const struct weft_message *message)
{
	if (!op->peer) {
		op->peer = message->peer;
		op->peer->refs++;
	}
	op->result.peer = message->peer->slot.id;
	op->result.tag = message->tag;
	op->result.data = message->data;
	op->result.sent_len = message->offer.len;
}

void weft_recv_answer(struct weft_worker *worker, struct weft_op *op,
		      const struct weft_message *message)
{
	const bool has_all =
		!op->result.len || message->flags & WEFT_RTS_INLINE;
	struct weft_peer *peer = op->peer;

	if (peer->status) {
		weft_op_finish(worker, op,
			       has_all ? 0 : weft_peer_refuse(worker, peer));
		return;
	}
	op->remote_op = message->offer.send;
	op->moved = 0;
	if (has_all) {
		weft_conn_park(peer->conn, op, WEFT_OP_TO_ANSWER);
	} else if (message->flags & WEFT_RTS_RKEY) {
		op->remote_address = message->offer.address;
		op->remote_key = message->offer.key;
		op->remote_more_keys = message->more_rkeys;
		op->keyed_for = message->keyed_for;
		weft_conn_park(peer->conn, op, WEFT_OP_TO_READ);
	} else if (message->flags & WEFT_RTS_IPC && op->stage &&
		   weft_direct_fetch(op, message)) {
		weft_conn_park(peer->conn, op, WEFT_OP_READING);
	} else {
		weft_conn_park(peer->conn, op, WEFT_OP_TO_PULL);
	}
}

void weft_recv_accept(struct weft_worker *worker, struct weft_op *op,
		      const struct weft_message *message)
{
	struct weft_completion *result = &op->result;

	describe(op, message);
	if (weft_unlikely(message->status)) {
		result->len = 0;
		weft_op_finish(worker, op, message->status);
		return;
	}
	if (weft_unlikely(result->len < result->sent_len))
		result->status = -EMSGSIZE;
	else
		result->len = result->sent_len;
	if (message->flags & WEFT_RTS_INLINE &&
	    weft_buffer_unpack(&op->buffer, 0, message->payload, result->len))
		result->status = -EIO;
	if (weft_unlikely(message->offer.send))
		weft_recv_answer(worker, op, message);
	else
		weft_op_finish(worker, op, 0);
}

/* Give a stored message to a receive or a probe. */
static void take(struct weft_worker *worker, struct weft_op *op,
		 struct weft_message *message)
{
	if (!(op->flags & PROBE)) {
		weft_flow_consume(worker, op, message);
		return;
	}
	describe(op, message);
	op->result.len = 0;
	if (op->flags & WEFT_RECV_CLAIM) {
		weft_match_forget(&worker->match, message);
		weft_list_append(&worker->claimed, &message->in_order);
		op->result.message = message;
	}
	weft_op_finish(worker, op, 0);
}

/* @op, if not NULL, is the oldest receive that matched it. */
WEFT_APART static int deliver(struct weft_worker *worker, struct weft_op *op,
			      const struct weft_message *message)
{
	struct weft_match *match = &worker->match;
	struct weft_message *stored;

	if (weft_likely(op && !(op->flags & PROBE))) {
		weft_recv_accept(worker, op, message);
		return 0;
	}
	stored = weft_flow_store(worker, message);
	if (!stored) {
		if (op)
			weft_op_finish(worker, op, -ENOMEM);
		return -ENOMEM;
	}
	/* Any number of peeks may see it before something takes it. */
	while (op) {
		const bool stays = op->flags & WEFT_RECV_PEEK;

		take(worker, op, stored);
		op = stays ? weft_match_receive(match, message->peer,
						message->tag)
			   : NULL;
	}
	return 0;
}

int weft_recv_offer(struct weft_worker *worker,
		    const struct weft_message *offer)
{
	return deliver(
		worker,
		weft_match_receive(&worker->match, offer->peer, offer->tag),
		offer);
}

WEFT_APART static int deliver_eager(struct weft_worker *worker,
				    struct weft_op *op, struct weft_peer *peer,
				    struct weft_header header,
				    const void *payload)
{
	struct weft_message message;

	/* Not an initialiser, since clearing a struct this size is slow. */
	message.peer = peer;
	message.tag = header.tag;
	message.data = header.data;
	message.flags = WEFT_RTS_INLINE;
	message.status = 0;
	message.offer = (struct weft_rts){ .len = header.len };
	message.payload = payload;
	message.pull = NULL;
	return deliver(worker, op, &message);
}

static bool is_plain(const struct weft_op *op, size_t len)
{
	return !(op->flags & PROBE) && !op->buffer.layout &&
	       len <= op->result.len;
}

/* Field by field: a whole struct would be built on the stack, and stall. */
static void set_outcome(struct weft_completion *result, void *context,
			const struct weft_peer *peer, struct weft_header header)
{
	result->context = context;
	result->status = 0;
	result->data = header.data;
	result->tag = header.tag;
	result->peer = peer->slot.id;
	result->len = header.len;
	result->sent_len = header.len;
	result->message = NULL;
	result->reserved = 0;
}

WEFT_HOT WEFT_APART int weft_recv_eager(struct weft_worker *worker,
					struct weft_peer *peer,
					struct weft_header header,
					const void *payload)
{
	struct weft_op *op =
		weft_match_receive(&worker->match, peer, header.tag);

	if (!op || !is_plain(op, header.len))
		return deliver_eager(worker, op, peer, header, payload);
	weft_copy(op->buffer.base, payload, header.len);
	set_outcome(&op->result, op->result.context, peer, header);
	weft_op_complete(worker, op);
	if (op->peer)
		weft_peer_put(worker, peer);
	return 0;
}

bool weft_recv_quickly(struct weft_worker *worker, struct weft_peer *peer,
		       struct weft_header header, const void *payload)
{
	struct weft_op *op = weft_match_first(&worker->match, peer, header.tag);
	void *to;

	if (weft_unlikely(!op || !is_plain(op, header.len) ||
			  worker->results == worker->results_end ||
			  !weft_list_empty(&worker->completions)))
		return false;
	to = op->buffer.base;
	set_outcome(worker->results++, op->result.context, peer, header);
	worker->match.posted.count--;
	weft_list_remove(&op->node);
	weft_pool_put(&worker->ops, &op->slot);
	weft_copy(to, payload, header.len);
	weft_peer_put(worker, peer);
	return true;
}

WEFT_APART static int check(const struct weft_recv_args *args)
{
	const uint64_t probe = args->flags & PROBE;

	if (args->flags & ~(uint64_t)KNOWN_FLAGS || probe == PROBE ||
	    (probe && args->message))
		return weft_fail(-EINVAL, "this receive cannot have flags %#x",
				 (unsigned int)args->flags);
	if (args->flags & WEFT_RECV_IMMEDIATE && !(probe && args->result))
		return weft_fail(-EINVAL,
				 "WEFT_RECV_IMMEDIATE needs a result, and "
				 "WEFT_RECV_PEEK or WEFT_RECV_CLAIM");
	return probe ? 0
		     : weft_buffer_check(args->buf, args->len, args->layout);
}

static struct weft_op *new_receive(struct weft_worker *worker,
				   struct weft_peer *peer,
				   const struct weft_recv_args *args)
{
	struct weft_op *op =
		weft_op_new(worker, peer, args->tag, args->context);

	if (weft_unlikely(!op))
		return NULL;
	op->flags = (uint32_t)args->flags;
	op->ignore = args->ignore;
	op->buffer.base = args->buf;
	op->buffer.layout = args->layout;
	op->result.len = args->flags & PROBE ? 0 : args->len;
	if (args->op)
		*args->op = op->slot.id;
	return op;
}

WEFT_APART static int take_now(struct weft_worker *worker, struct weft_op *op,
			       struct weft_message *message,
			       struct weft_completion *result)
{
	take(worker, op, message);
	if (!weft_list_empty(&worker->busy))
		weft_conn_tend_all(worker);
	if (!result || op->state != WEFT_OP_COMPLETE)
		return WEFT_PENDING;
	weft_op_collect(worker, op, result);
	return WEFT_DONE;
}

static bool is_claimed(const struct weft_worker *worker,
		       const struct weft_message *message)
{
	weft_list_for_each(node, &worker->claimed)
		if (weft_message_at(node) == message)
			return true;
	return false;
}

WEFT_APART static int receive(struct weft_worker *worker,
			      const struct weft_recv_args *args)
{
	const bool on_device =
		!(args->flags & PROBE) &&
		weft_on_device(worker, args->buf, args->len, args->layout);
	struct weft_message *message = args->message;
	struct weft_peer *peer = NULL;
	struct weft_op *op;

	if (weft_unlikely(worker->phase != WEFT_RUNNING))
		return weft_worker_refuse();
	if (weft_unlikely(args->flags & WEFT_RECV_IMMEDIATE))
		weft_progress_for_caller(worker);
	if (message && !is_claimed(worker, message))
		return weft_fail(
			-ESTALE,
			"the message is not claimed; it can be received once, "
			"from the worker that claimed it");
	if (weft_likely(!message)) {
		peer = weft_pool_find(&worker->peers, args->peer);
		if (weft_unlikely(!peer && args->peer != WEFT_ANY_PEER))
			return weft_peer_stale(args->peer);
		message = weft_match_message(&worker->match, peer, args->tag,
					     args->ignore);
	}
	if (!message && weft_unlikely(peer && peer->status))
		return weft_peer_refuse(worker, peer);
	if (!message && weft_unlikely(args->flags & WEFT_RECV_IMMEDIATE))
		return weft_flow_probe_missed(worker);

	op = new_receive(worker, peer, args);
	if (weft_unlikely(!op))
		return weft_fail_memory();
	if (on_device && !weft_stage_begin(worker, op))
		return WEFT_PENDING;
	if (message)
		return take_now(worker, op, message, args->result);
	weft_match_post(&worker->match, op);
	return WEFT_PENDING;
}

/* The fast path: a plain receive from a known peer, with nothing to take. */
static inline weft_op_t post_plain(struct weft_worker *worker,
				   weft_peer_t handle, uint64_t tag, void *buf,
				   size_t len, void *context)
{
	struct weft_peer *peer = weft_peer_of(worker, handle);
	struct weft_op *op;

	if (weft_unlikely(!buf || !peer || peer->status ||
			  weft_gpu_possible(&worker->ctx.gpu) ||
			  (weft_unlikely(worker->match.unexpected.count) &&
			   weft_match_message(&worker->match, peer, tag, 0)) ||
			  worker->phase != WEFT_RUNNING || !worker->ops.free))
		return 0;
	op = weft_op_new(worker, peer, tag, context);
	op->flags = 0;
	op->ignore = 0;
	op->buffer.base = buf;
	op->result.len = len;
	weft_match_post_exact(&worker->match, op, peer, tag);
	return op->slot.id;
}

WEFT_HOT weft_op_t weft_try_recv(struct weft_worker *worker, weft_peer_t peer,
				 uint64_t tag, void *buf, size_t len,
				 void *context)
{
	weft_op_t op;

	if (weft_unlikely(weft_worker_enter(worker)))
		return 0;
	op = post_plain(worker, peer, tag, buf, len, context);
	weft_worker_leave(worker);
	return op;
}

WEFT_HOT int weft_recv_ex(struct weft_worker *worker,
			  const struct weft_recv_args *args)
{
	struct weft_recv_args known;
	weft_op_t op = 0;
	int result = 0;
	bool plain;

	if (weft_unlikely(!args || args->size != sizeof(known))) {
		result = weft_sized_read(&known, sizeof(known), args);
		if (result)
			return result;
		args = &known;
	}
	plain = args->buf && !(args->flags & ~(uint64_t)WEFT_BLOCKING) &&
		!args->ignore && !args->layout && !args->message;
	if (weft_unlikely(!plain))
		result = check(args);
	if (!result)
		result = weft_worker_enter(worker);
	if (weft_unlikely(result))
		return result;
	if (plain)
		op = post_plain(worker, args->peer, args->tag, args->buf,
				args->len, args->context);
	if (op && args->op)
		*args->op = op;
	result = op ? WEFT_PENDING : receive(worker, args);
	weft_worker_flush_for(worker, args->flags);
	weft_worker_leave(worker);
	return result;
}

int weft_recv(struct weft_worker *worker, weft_peer_t peer, uint64_t tag,
	      void *buf, size_t len, void *context)
{
	const struct weft_recv_args args = {
		.size = sizeof(args),
		.peer = peer,
		.tag = tag,
		.buf = buf,
		.len = len,
		.context = context,
	};

	return weft_recv_ex(worker, &args);
}
