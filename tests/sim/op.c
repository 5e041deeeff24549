// SPDX-License-Identifier: BSD-3-Clause
/* Starting operations, and holding each outcome against the reference. */
#include "tests/sim/op.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tests/sim/reference.h"

struct op **all_ops;
uint32_t op_count;

static struct op *op_new(struct node *node, struct node *other,
			 struct order order, bool is_send)
{
	struct op *op = resize(NULL, sizeof(*op));

	*op = (struct op){
		.id = op_count,
		.is_send = is_send,
		.owner = node,
		.other = other,
		.order = order,
	};
	weft_list_init(&op->node);
	payload_make(op);
	if (!(op_count & (op_count - 1)))
		all_ops = resize(all_ops,
				 (2 * (size_t)op_count + 1) * sizeof(*all_ops));
	all_ops[op_count++] = op;
	node->pending++;
	trace("%d starts %s %u: peer %d, tag %" PRIx64
	      ", %zu bytes, flags %#x, "
	      "shape %d",
	      node->index, is_send ? "send" : "receive", op->id,
	      other ? other->index : -1, order.tag, order.len, order.flags,
	      order.shape);
	return op;
}

/* A graceful shutdown excuses only what its worker never accepted. */
static bool is_excused(const struct op *op, int status)
{
	const struct node *node = op->owner;
	const struct node *other = op->match ? op->match->owner : op->other;
	const bool other_left = other && other->life != NODE_RUNNING;

	if (status == -ECANCELED)
		return op->cancelled;
	if (status == -EIO &&
	    (op->payload.broke || (op->match && op->match->payload.broke)))
		return true;
	if (node_is_faulty(node) || (other && node_is_faulty(other)))
		return true;
	if (op->is_send)
		return other_left;
	if (op->match)
		return other == node && other_left;
	return other_left ||
	       (node->life != NODE_RUNNING && status == -ESHUTDOWN);
}

static void end(struct op *op, int status, size_t used)
{
	trace("%d ends %u with %d", op->owner->index, op->id, status);
	op->done = true;
	op->done_at = world.now;
	op->status = status;
	op->owner->pending--;
	if (op->is_send)
		payload_verify(op, op, op->order.len);
	else
		weft_list_remove(&op->node);
	payload_poison(op, op->is_send ? op->order.len : used);
}

static void end_in_failure(struct op *op, int status)
{
	if (!is_excused(op, status))
		fail("%s %u of worker %d failed for no reason: %s",
		     op->is_send ? "send" : "receive", op->id, op->owner->index,
		     strerror(-status));
	end(op, status, op->match || op->owner->unsure ? op->order.len : 0);
}

static void check_send(struct op *op, const struct weft_completion *completion)
{
	expect(completion->len == op->order.len && !op->payload.broke);
	expect(!op->dropped);
	if (op->order.flags & WEFT_SEND_SYNC && !op->taken &&
	    !op->other->unsure)
		fail("synchronous send %u completed before its receive",
		     op->id);
	end(op, 0, 0);
}

static void check_sender(const struct op *op, weft_peer_t handle)
{
	struct contact *contact = node_contact(op->owner, op->match->owner);

	if (!contact->adds)
		contact->handle = handle;
	else if (contact->added_at <= op->id)
		expect(handle == contact->handle);
}

static void check_receive(struct op *op,
			  const struct weft_completion *completion)
{
	const struct op *message;
	size_t len;

	if (op->owner->unsure)
		op->match = reference_message(completion->data);
	message = op->match;
	if (!message || message->id != completion->data)
		fail("receive %u got message %u, but the reference gives it %d",
		     op->id, completion->data, message ? (int)message->id : -1);
	len = op_is_probe(op) ? 0 : weft_min(op->order.len, message->order.len);
	expect(completion->tag == message->order.tag);
	expect(completion->sent_len == message->order.len);
	expect(completion->len == len && !op->payload.broke);
	expect(!completion->status ==
	       (op_is_probe(op) || len == message->order.len));
	expect(!completion->message == !(op->order.flags & WEFT_RECV_CLAIM));
	check_sender(op, completion->peer);
	op->claimed = completion->message;
	payload_verify(op, message, len);
	end(op, completion->status, len);
}

void op_complete(struct node *node, const struct weft_completion *completion)
{
	struct op *op = completion->context;
	const int status = completion->status;

	expect(op && op->owner == node);
	if (op->done)
		fail("operation %u completed twice", op->id);
	if (op->complete)
		op->complete(op, completion);
	else if (op->is_send && !status)
		check_send(op, completion);
	else if (!op->is_send && (!status || status == -EMSGSIZE))
		check_receive(op, completion);
	else
		end_in_failure(op, status);
}

int op_handle_of(struct node *node, const struct node *other,
		 weft_peer_t *handle)
{
	int err = 0;

	*handle = WEFT_ANY_PEER;
	if (!other)
		return 0;
	if (!node_contact(node, other)->adds)
		err = node_add(node, other);
	*handle = node_contact(node, other)->handle;
	return err;
}

static int send_either_way(struct weft_worker *worker,
			   const struct weft_send_args *args)
{
	if (!args->flags && !args->layout && chance(50) &&
	    weft_try_send(worker, args->peer, args->tag, args->data, args->buf,
			  args->len))
		return WEFT_DONE;
	return weft_send_ex(worker, args);
}

static int receive_either_way(struct weft_worker *worker,
			      const struct weft_recv_args *args)
{
	if (!args->flags && !args->layout && !args->ignore && !args->message &&
	    chance(50))
		*args->op = weft_try_recv(worker, args->peer, args->tag,
					  args->buf, args->len, args->context);
	return *args->op ? WEFT_PENDING : weft_recv_ex(worker, args);
}

struct op *op_send(struct node *node, struct node *to, struct order order)
{
	struct weft_send_args args = { .size = sizeof(args) };
	int result = op_handle_of(node, to, &args.peer);
	struct op *op = op_new(node, to, order, true);

	args.tag = order.tag;
	args.flags = order.flags;
	args.data = op->id;
	args.buf = op->payload.base;
	args.len = order.len;
	args.layout = payload_layout(op);
	args.context = op;
	args.op = &op->handle;
	if (!result)
		result = send_either_way(node_enter(node), &args);
	if (order.flags & WEFT_SEND_SYNC)
		expect(result != WEFT_DONE);
	if (result == WEFT_DONE)
		end(op, result, 0);
	else if (result != WEFT_PENDING)
		end_in_failure(op, result);
	return op;
}

static void refused(struct op *op, int result)
{
	if (op->match && result != -ENOMEM && !op->owner->unsure)
		fail("receive %u missed message %u: %s", op->id, op->match->id,
		     strerror(-result));
	op->match = NULL;
	if (result == -ENOMSG && op->order.flags & WEFT_RECV_IMMEDIATE)
		end(op, result, 0);
	else
		end_in_failure(op, result);
}

struct op *op_recv(struct node *node, struct node *from, struct order order)
{
	const bool immediate = order.flags & WEFT_RECV_IMMEDIATE;
	struct weft_recv_args args = { .size = sizeof(args) };
	int result = op_handle_of(node, from, &args.peer);
	struct op *op = op_new(node, from, order, false);
	struct weft_completion completion;

	args.tag = order.tag;
	args.ignore = order.ignore;
	args.flags = order.flags;
	args.buf = op->payload.base;
	args.len = order.len;
	args.layout = payload_layout(op);
	args.context = op;
	args.op = &op->handle;
	args.message = order.claim ? order.claim->claimed : NULL;
	args.result = order.at_once || immediate ? &completion : NULL;

	/* A stream must match in the call; a probe polls first. */
	op->match = reference_look(op);
	if (!result)
		result = receive_either_way(node_enter(node), &args);
	op->match = reference_look(op);
	if (result < 0) {
		refused(op, result);
		return op;
	}
	if (order.claim)
		order.claim->claimed = NULL;
	reference_post(op);
	expect(result == WEFT_DONE ? args.result != NULL : !immediate);
	if (result == WEFT_DONE)
		op_complete(node, &completion);
	return op;
}

static void after_cancel(struct op *op, int err)
{
	trace("%d cancels %u: %d", op->owner->index, op->id, err);
	expect((err == -ESTALE) == op->done);
	if (err) {
		/* Only a peer's failure ends a receive behind our back. */
		expect(op->is_send || op->other || op->owner->unsure ||
		       !weft_list_linked(&op->node));
		return;
	}
	expect(op->is_send ? !op->arrived : !op->match || op->owner->unsure);
	op->cancelled = true;
	weft_list_remove(&op->node);
}

void op_cancel(struct op *op)
{
	after_cancel(op, weft_cancel(node_enter(op->owner), op->handle));
}

void op_cancel_remote(struct op *op)
{
	int result;

	/* The reference cannot tell whether a short one has been prefetched. */
	if (op->is_send && !(op->order.flags & WEFT_SEND_SYNC) &&
	    op->order.len <= op->owner->traits.eager_limit) {
		op_cancel(op);
		return;
	}
	result = weft_cancel_remote(node_enter(op->owner), op->handle);
	op->cancel_asked |= result == WEFT_PENDING;
	if (result != WEFT_PENDING)
		after_cancel(op, result);
}

void op_forget_all(void)
{
	/* Ids begin anew. */
	for (uint32_t i = 0; i < op_count; i++)
		if (all_ops[i]->arrived)
			node_contact(all_ops[i]->other, all_ops[i]->owner)
				->latest = 0;
	for (; op_count; op_count--) {
		payload_free(all_ops[op_count - 1]);
		free(all_ops[op_count - 1]);
	}
}
