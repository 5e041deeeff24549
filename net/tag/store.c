// SPDX-License-Identifier: BSD-3-Clause
/* Storing messages, claiming them, and prefetching held payloads. */
#include "net/tag/store.h"

#include "net/tag/flow.h"

/* Of the held messages on each side of one that is received. */
enum {
	MAX_READ_AHEAD = 256,
	MAX_LOOK_AHEAD = 2048,
};

/* A claim's id is checked like any handle, which an address could not be. */
struct weft_claim {
	struct weft_slot slot;
	struct weft_message *message;
};

/* Most unexpected messages are short, and a pool is faster than malloc(). */
struct small_message {
	struct weft_slot slot;
	struct weft_message message;
	char payload[40];
};

static struct weft_conn *conn_of(const struct weft_message *message)
{
	return message->envelope.peer->conn;
}

static struct weft_rts_message *held_at(struct weft_list *in_held)
{
	return weft_container(in_held, struct weft_rts_message, in_held);
}

static void mark_answered(struct weft_rts_message *stored)
{
	weft_tag_conn(conn_of(&stored->message))->unanswered -=
		!!stored->source.rts.op;
	stored->source.rts.op = 0;
	weft_list_remove(&stored->in_held);
}

static void free_message(struct weft_tag *tag, struct weft_message *message)
{
	const struct weft_env *env = tag->transport->ctx.env;
	struct weft_rts_message *stored = weft_rts_message(message);

	if (stored)
		mark_answered(stored);
	if (stored && stored->prefetched) {
		tag->prefetched -= message->envelope.len;
		env->free((void *)message->payload);
	}
	weft_flow_credit(tag, conn_of(message), message->cost);
	weft_peer_put(tag->transport, message->envelope.peer);
	if (weft_likely(message->pooled))
		weft_pool_put(
			&tag->small_messages,
			&weft_container(message, struct small_message, message)
				 ->slot);
	else
		env->free(message);
}

/* Start @op on @message, which is on no list and is not being prefetched. */
static void consume(struct weft_tag *tag, struct weft_op *op,
		    struct weft_message *message)
{
	const struct weft_rts_message *stored = weft_rts_message(message);

	if (weft_unlikely(stored && stored->status))
		weft_tag_report(tag->transport, op, &message->envelope,
				stored->status);
	else
		weft_tag_accept(tag->transport, op, &message->envelope,
				message->payload,
				weft_message_remote_op(message)
					? &stored->source
					: NULL);
	free_message(tag, message);
}

static void on_prefetched(struct weft_transport *transport, struct weft_op *op)
{
	struct weft_rts_message *stored = op->result.context;
	struct weft_op *waiter = weft_tag_op(op)->waiter;

	stored->status = op->result.status;
	stored->prefetch = NULL;
	weft_op_free(transport, op);
	if (waiter)
		consume(weft_tag_of(transport), waiter, &stored->message);
}

static const struct weft_rndv_kind prefetch_kind = {
	.op = { .name = "prefetch from", .done = on_prefetched },
};

/* A receive whose message is still being prefetched. */
static const struct weft_op_state behind_prefetch = {
	.name = "receiving data",
	.queue = WEFT_QUEUE_NONE,
};

/*
 * Fetch a held payload to the heap. A worker that is shutting down must not
 * connect for that, since its final DISCONNECT may be out already.
 *
 * Return: false if it stays held, to be fetched by its receive.
 */
static bool prefetch(struct weft_tag *tag, struct weft_rts_message *stored)
{
	struct weft_transport *transport = tag->transport;
	struct weft_message *message = &stored->message;
	const struct weft_rndv_source source = stored->source;
	const size_t len = message->envelope.len;
	struct weft_conn *conn = conn_of(message);
	struct weft_op *op;
	char *space;

	if (conn->peer->status ||
	    (!conn->open && transport->phase != WEFT_RUNNING))
		return false;
	/* A byte more, since allocating nothing may return NULL. */
	space = transport->ctx.env->alloc(len + 1);
	op = space ? weft_op_new(transport, &prefetch_kind.op, conn->peer,
				 stored)
		   : NULL;
	if (!op) {
		transport->ctx.env->free(space);
		return false;
	}
	op->buffer.base = space;
	op->result.len = len;
	weft_tag_op(op)->waiter = NULL;
	mark_answered(stored);
	stored->prefetch = op;
	stored->prefetched = true;
	message->payload = space;
	message->cost += (uint32_t)len;
	tag->prefetched += len;
	weft_flow_charge(tag, conn, len);
	weft_tag_fetch(op, &message->envelope, &source);
	return true;
}

int weft_store_on_flush(struct weft_conn *conn,
			const struct weft_record *record)
{
	struct weft_list *held = &weft_tag_conn(conn)->held;

	(void)record;
	while (!weft_list_empty(held) &&
	       prefetch(weft_tag_of(conn->transport), held_at(held->next)))
		;
	return 0;
}

/*
 * Return: the bits in which the tag of the next receive is likely to differ
 * from @now, going by the last. Prefetching any others would fill the budget
 * with payloads that nobody takes. Callers tend to put a channel, such as MPI's
 * communicator, in the upper half of a tag.
 */
static uint64_t likely_change(const struct weft_tag *tag, uint64_t now)
{
	const uint64_t change = now ^ tag->last_rts_tag;

	return change > UINT32_MAX ? UINT64_MAX : change ? UINT32_MAX : 0;
}

/*
 * Fetching each held message on its own would cost a round trip for each. A
 * program is likely to go on in one direction, so fetch its neighbours too.
 */
static void read_ahead(struct weft_tag *tag, struct weft_rts_message *stored,
		       bool forward)
{
	const struct weft_list *head =
		&weft_tag_conn(conn_of(&stored->message))->held;
	const uint64_t now = stored->message.envelope.tag;
	const uint64_t ignore = likely_change(tag, now);
	const struct weft_list *skipped = &stored->in_held;

	for (int seen = 0, fetched = 0;
	     seen < MAX_LOOK_AHEAD && fetched < MAX_READ_AHEAD; seen++) {
		struct weft_list *node =
			forward ? skipped->next : skipped->prev;

		if (node == head || tag->prefetched >= tag->flow.budget / 2)
			return;
		if ((held_at(node)->message.envelope.tag ^ now) & ~ignore)
			skipped = node;
		else if (prefetch(tag, held_at(node)))
			fetched++;
		else
			return;
	}
}

void weft_store_receive(struct weft_tag *tag, struct weft_op *op,
			struct weft_message *message)
{
	struct weft_rts_message *stored = weft_rts_message(message);

	if (weft_unlikely(stored && weft_list_linked(&stored->in_held))) {
		read_ahead(tag, stored, true);
		read_ahead(tag, stored, false);
	}
	if (stored)
		tag->last_rts_tag = message->envelope.tag;
	if (weft_unlikely(stored && stored->prefetch)) {
		weft_tag_op(stored->prefetch)->waiter = op;
		op->state = &behind_prefetch;
		return;
	}
	consume(tag, op, message);
}

/* Fill in all that an RTS adds. @rest is the room behind @stored. */
static void keep_rts(struct weft_rts_message *stored,
		     const struct weft_arrival *arrival, void *rest)
{
	struct weft_tag_conn *part =
		weft_tag_conn(arrival->envelope.peer->conn);

	stored->source = *arrival->source;
	if (stored->source.flags & WEFT_RTS_IPC)
		stored->source.ipc_handle =
			memcpy(rest, stored->source.ipc_handle,
			       sizeof(struct weft_gpu_ipc_handle));
	stored->prefetch = NULL;
	stored->prefetched = false;
	stored->status = 0;
	weft_list_init(&stored->in_held);
	if (arrival->flags & (WEFT_RTS_HELD | WEFT_RTS_PREFETCH))
		weft_list_append(&part->held, &stored->in_held);
	part->unanswered++;
}

/* Return: a message with @size bytes in all, and its cost set; or NULL. */
static struct weft_message *new_message(struct weft_tag *tag, size_t size)
{
	const bool pooled =
		size <= sizeof(struct small_message) -
				offsetof(struct small_message, message);
	struct small_message *small =
		pooled ? weft_pool_get(&tag->small_messages) : NULL;
	struct weft_message *message =
		small ? &small->message : tag->transport->ctx.env->alloc(size);

	if (!message)
		return NULL;
	message->pooled = small;
	message->cost = (uint32_t)(small ? sizeof(*small) : size);
	return message;
}

struct weft_message *weft_store_add(struct weft_tag *tag,
				    const struct weft_arrival *arrival)
{
	struct weft_context *ctx = &tag->transport->ctx;
	const size_t head = arrival->source ? sizeof(struct weft_rts_message)
					    : sizeof(struct weft_message);
	const size_t rest = arrival->payload ? arrival->envelope.len
			    : arrival->flags & WEFT_RTS_IPC
				    ? sizeof(struct weft_gpu_ipc_handle)
				    : 0;
	struct weft_message *message = new_message(tag, head + rest);
	char *behind;

	if (!message)
		return NULL;
	behind = (char *)message + head;
	message->envelope = arrival->envelope;
	message->payload = arrival->payload ? behind : NULL;
	message->came_by_rts = arrival->source;
	if (arrival->payload)
		weft_copy(behind, arrival->payload, rest);
	if (arrival->source)
		keep_rts(weft_rts_message(message), arrival, behind);
	message->envelope.peer->refs++;
	/* A receive from this peer must now search first. */
	message->envelope.peer->checked = false;
	weft_unexpected_add(&tag->unexpected, message);
	ctx->counters[WEFT_COUNTER_UNEXPECTED]++;
	weft_flow_charge(tag, conn_of(message), message->cost);
	if (weft_unlikely(arrival->flags & WEFT_RTS_PREFETCH))
		prefetch(tag, weft_rts_message(message));
	return message;
}

static void on_claim_done(struct weft_transport *transport, struct weft_op *op)
{
	if (!op->result.message)
		weft_pool_put(&weft_tag_of(transport)->claims,
			      &weft_tag_op(op)->claim->slot);
}

static const struct weft_op_kind claim_kind = {
	.name = "receive from",
	.done = on_claim_done,
};

bool weft_store_prepare_claim(struct weft_tag *tag, struct weft_op *op)
{
	struct weft_claim *claim = weft_pool_get(&tag->claims);

	if (!claim)
		return false;
	claim->message = NULL;
	weft_tag_op(op)->claim = claim;
	op->kind = &claim_kind;
	return true;
}

/* Return: the handle. */
static struct weft_message *claim_message(struct weft_tag *tag,
					  struct weft_claim *claim,
					  struct weft_message *message)
{
	claim->message = message;
	weft_unexpected_remove(&tag->unexpected, message);
	weft_list_append(&tag->claimed, &message->in_order);
	return (struct weft_message *)(uintptr_t)claim->slot.id;
}

bool weft_store_give(struct weft_tag *tag, struct weft_op *op,
		     struct weft_message *message)
{
	const bool stays = op->flags & WEFT_RECV_PEEK;

	if (weft_unlikely(op->flags & WEFT_RECV_CLAIM))
		op->result.message =
			claim_message(tag, weft_tag_op(op)->claim, message);
	if (weft_unlikely(op->flags & WEFT_RECV_PROBE)) {
		weft_tag_report(tag->transport, op, &message->envelope, 0);
		return stays;
	}
	weft_unexpected_remove(&tag->unexpected, message);
	weft_store_receive(tag, op, message);
	return false;
}

struct weft_message *weft_store_claimed(const struct weft_tag *tag,
					const struct weft_message *handle)
{
	const struct weft_claim *claim =
		weft_pool_find(&tag->claims, (uintptr_t)handle);

	return claim ? claim->message : NULL;
}

void weft_store_unclaim(struct weft_tag *tag, const struct weft_message *handle)
{
	struct weft_claim *claim =
		weft_pool_find(&tag->claims, (uintptr_t)handle);

	weft_list_remove(&claim->message->in_order);
	weft_pool_put(&tag->claims, &claim->slot);
}

static bool probe_now(struct weft_tag *tag, const struct weft_recv_args *args,
		      struct weft_message *message)
{
	struct weft_message *handle = NULL;

	if (args->flags & WEFT_RECV_CLAIM) {
		struct weft_claim *claim = weft_pool_get(&tag->claims);

		if (!claim)
			return false;
		handle = claim_message(tag, claim, message);
	}
	weft_tag_begin_result(args->result, args->context);
	weft_tag_set_result(args->result, &message->envelope, SIZE_MAX);
	args->result->len = 0;
	args->result->message = handle;
	return true;
}

bool weft_store_take_now(struct weft_tag *tag,
			 const struct weft_recv_args *args,
			 struct weft_message *message)
{
	struct weft_buffer buffer = { .base = args->buf,
				      .layout = args->layout };

	if (args->flags & WEFT_RECV_PROBE)
		return probe_now(tag, args, message);
	if (message->came_by_rts ||
	    (args->layout && args->layout->kind == WEFT_LAYOUT_STREAM))
		return false;
	if (args->message)
		weft_store_unclaim(tag, args->message);
	else
		weft_unexpected_remove(&tag->unexpected, message);
	weft_tag_begin_result(args->result, args->context);
	weft_tag_deliver(&buffer, args->len, &message->envelope,
			 message->payload, args->result);
	free_message(tag, message);
	return true;
}

void weft_store_drop(struct weft_tag *tag, struct weft_message *message)
{
	weft_unexpected_remove(&tag->unexpected, message);
	free_message(tag, message);
}

static void free_all(void *arg)
{
	struct weft_tag *tag = arg;

	weft_list_for_each_safe(node, &tag->unexpected.arrivals)
		weft_store_drop(tag, weft_message_at(node));
	weft_list_for_each_safe(node, &tag->claimed)
		free_message(tag, weft_message_at(node));
	weft_pool_destroy(&tag->claims);
	weft_pool_destroy(&tag->small_messages);
}

void weft_store_init(struct weft_tag *tag)
{
	struct weft_context *ctx = &tag->transport->ctx;

	weft_list_init(&tag->claimed);
	weft_pool_init(&tag->claims, ctx->env, sizeof(struct weft_claim));
	weft_pool_init(&tag->small_messages, ctx->env,
		       sizeof(struct small_message));
	weft_undo_push(&ctx->undo, free_all, tag);
}
