// SPDX-License-Identifier: BSD-3-Clause
/*
 * A region is a message's buffer that waits for puts or holds what gets want.
 * Once closed it holds poison, which shows a late access.
 */
#include "tests/sim/rma.h"

#include <stdlib.h>

enum {
	/* Of the bytes that count, from the region's base. */
	OFFSET = 8,
	/* So that a trace tells these from messages. */
	FIRST_ID = 1000000,
};

struct zone {
	struct op op;	/* the memory, and the close */
	struct op kept; /* the memory as the close left it */
	struct zone *older;
	uint64_t right;
	weft_region_t region;
	struct weft_key key;
	bool closing;
	uint64_t adds;	/* that were started */
	uint64_t added; /* and that have succeeded */
};

/* A flush has no zone. */
struct access {
	struct op op;
	struct access *older;
	struct zone *zone;
	weft_peer_t peer;
	int due;	      /* the status that it must get, if any */
	struct access *flush; /* that stands for it, if it is quiet */
	uint64_t old;
};

static struct zone *zones;
static struct access *accesses;
static uint32_t serial;

static void end(struct op *op, int status)
{
	trace("%d ends %u with %d", op->owner->index, op->id, status);
	expect(!op->done);
	op->done = true;
	op->status = status;
}

/* Return: whether @op is now pending. */
static bool pends(struct op *op, int result)
{
	op->owner->pending += result == WEFT_PENDING;
	return result == WEFT_PENDING;
}

static uint64_t word_of(const struct op *op)
{
	uint64_t word;

	memcpy(&word, op->payload.base, sizeof(word));
	return word;
}

static void release(struct zone *zone)
{
	const struct payload *payload = &zone->op.payload;
	struct payload *kept = &zone->kept.payload;

	zone->kept = zone->op;
	kept->memory = memcpy(resize(NULL, payload->size), payload->memory,
			      payload->size);
	kept->base = kept->memory + OFFSET;
	if (zone->right == WEFT_REGION_GET)
		payload_verify(&zone->op, &zone->op, zone->op.order.len);
	payload_poison(&zone->op, zone->op.order.len);
	zone->closing = true;
	end(&zone->op, 0);
}

static void on_close(struct op *op, const struct weft_completion *completion)
{
	expect(!completion->status);
	op->owner->pending--;
	release(weft_container(op, struct zone, op));
}

struct zone *zone_open(struct node *node, uint64_t right, size_t len)
{
	struct zone *zone = resize(NULL, sizeof(*zone));
	struct weft_region_args args = { sizeof(args), right, NULL, 0 };
	int err;

	*zone = (struct zone){ .older = zones, .right = right };
	zone->op = (struct op){
		.id = FIRST_ID + serial++,
		.is_send = right == WEFT_REGION_GET,
		.owner = node,
		.order.len = right == WEFT_REGION_ATOMIC ? 8 : weft_max(len, 1),
		.complete = on_close,
	};
	payload_make(&zone->op);
	if (right == WEFT_REGION_ATOMIC)
		memset(zone->op.payload.base, 0, 8);
	args.base = zone->op.payload.base - OFFSET;
	args.len = OFFSET + zone->op.order.len;
	zones = zone;
	err = weft_region_open(node_enter(node), &args, &zone->region,
			       &zone->key);
	trace("%d opens region %u: %d", node->index, zone->op.id, err);
	if (!err)
		return zone;
	expect(err == -ENOMEM && node->starved);
	release(zone);
	return NULL;
}

void zone_close(struct zone *zone)
{
	struct node *node = zone->op.owner;
	int result;

	if (!node_can_act(node))
		return;
	result = weft_region_close(node_enter(node), zone->region, &zone->op);
	trace("%d closes region %u: %d", node->index, zone->op.id, result);
	expect((result == -ESTALE) == zone->closing);
	expect(result >= 0 || zone->closing || node->starved);
	zone->closing |= pends(&zone->op, result);
	if (result == WEFT_DONE)
		release(zone);
}

struct zone *zone_pick(void)
{
	struct zone *zone = zones;

	while (zone && zone->older && chance(50))
		zone = zone->older;
	return zone;
}

static bool is_between(const struct access *a, const struct access *b)
{
	return a->op.owner == b->op.owner && a->op.other == b->op.other;
}

static bool is_quiet(const struct access *access)
{
	return access->op.order.flags & WEFT_ACCESS_QUIET;
}

static bool is_excused(const struct access *access, int status)
{
	const struct op *op = &access->op;

	if (node_is_faulty(op->owner) || node_is_faulty(op->other) ||
	    op->other->life != NODE_RUNNING)
		return true;
	if (access->zone)
		return status == access->due ||
		       (status == -ENOKEY && access->zone->closing) ||
		       (status == -EIO && op->payload.broke);
	for (struct access *at = access->older; at; at = at->older)
		if (is_between(at, access) && is_quiet(at) &&
		    (at->flush == access || at->peer != access->peer) &&
		    is_excused(at, status))
			return true;
	return false;
}

/* Those of one origin take effect in call order, and no two see one value. */
static void check_add(const struct access *access, const struct op *memory)
{
	struct zone *zone = access->zone;

	expect(access->old < word_of(memory));
	expect(++zone->added <= word_of(memory));
	expect(word_of(memory) <= zone->adds);
	for (struct access *at = access->older; at; at = at->older) {
		if (at->zone != zone || !at->op.done || at->op.status)
			continue;
		expect(at->old != access->old);
		expect(!is_between(at, access) || at->peer != access->peer ||
		       at->old < access->old);
	}
}

static void check_fence(const struct access *access)
{
	for (struct access *at = access->older; at; at = at->older)
		if (is_between(at, access) && at->peer == access->peer &&
		    !is_quiet(at) && !at->op.done)
			fail("a fenced access overtook %u", at->op.id);
}

static void check_effect(struct access *access)
{
	struct zone *zone = access->zone;
	struct op *op = &access->op;
	struct op *memory = zone->op.done ? &zone->kept : &zone->op;

	if (access->due || op->payload.broke)
		fail("an access to region %u succeeded, and must not", op->id);
	if (op->order.flags & WEFT_ACCESS_FENCE && !is_quiet(access))
		check_fence(access);
	if (zone->right == WEFT_REGION_ATOMIC)
		check_add(access, memory);
	else
		payload_verify(op->is_send ? memory : op, op, op->order.len);
}

static void end_access(struct access *access, int status, bool known)
{
	struct op *op = &access->op;

	if (status && known && !is_excused(access, status))
		fail("access %u of worker %d failed for no reason: %s", op->id,
		     op->owner->index, strerror(-status));
	if (!status && access->zone)
		check_effect(access);
	end(op, status);
	payload_poison(op, op->order.len);
}

/* Oldest first. */
static void end_quiet(struct access *access, const struct access *flush,
		      int status)
{
	if (!access)
		return;
	end_quiet(access->older, flush, status);
	if (!is_between(access, flush) || access->peer != flush->peer)
		return;
	if (access->flush == flush)
		end_access(access, status, false);
	else if (!access->op.done && !is_quiet(access))
		fail("a flush completed before access %u", access->op.id);
}

static void on_access(struct op *op, const struct weft_completion *completion)
{
	struct access *access = weft_container(op, struct access, op);

	expect(!is_quiet(access));
	expect(completion->status || completion->len == op->order.len);
	op->owner->pending--;
	if (!access->zone)
		end_quiet(access->older, access, completion->status);
	end_access(access, completion->status, true);
}

static struct access *rma_new(struct node *node, struct node *target, int *err)
{
	struct access *access = resize(NULL, sizeof(*access));

	*access = (struct access){
		.op = { .owner = node, .other = target, .complete = on_access },
		.older = accesses,
	};
	*err = op_handle_of(node, target, &access->peer);
	return accesses = access;
}

static int call(struct access *access, uint64_t kind,
		const struct weft_key *key, uint64_t offset)
{
	static const uint64_t one = 1;
	struct op *op = &access->op;
	struct weft_worker *worker = node_enter(op->owner);
	/* It has no gaps, but sends the operation in fragments with runs. */
	const struct weft_layout blocks = { sizeof(blocks), WEFT_LAYOUT_STRIDED,
					    .block = 3, .stride = 3 };
	const struct weft_layout *remote = op->id % 3 ? NULL : &blocks;

#define ARGS(type, ...)                                                        \
	&(struct type)                                                         \
	{                                                                      \
		.size = sizeof(struct type), .peer = access->peer, .key = key, \
		.offset = offset, .flags = op->order.flags, .context = op,     \
		__VA_ARGS__                                                    \
	}

	/* The two are not ordered with each other, so a region gets one kind.
	 */
	if (kind == WEFT_REGION_ATOMIC && op->id % 2)
		return weft_accumulate(worker,
				       ARGS(weft_accumulate_args,
					    .old = &access->old, .len = 8,
					    .buf = &one, .element = WEFT_UINT64,
					    .reduction = WEFT_REDUCE_SUM));
	if (kind == WEFT_REGION_ATOMIC)
		return weft_atomic(worker,
				   ARGS(weft_atomic_args, .old = &access->old,
					.len = 8, .kind = WEFT_ATOMIC_ADD,
					.operand = 1));
	if (kind == WEFT_REGION_PUT)
		return weft_put(worker,
				ARGS(weft_put_args, .buf = op->payload.base,
				     .len = op->order.len,
				     .layout = payload_layout(op),
				     .remote = remote));
	return weft_get(worker,
			ARGS(weft_get_args, .buf = op->payload.base,
			     .len = op->order.len, .layout = payload_layout(op),
			     .remote = remote));
}

void rma_start(struct node *node, struct zone *zone, struct order order,
	       bool spoiled)
{
	int result;
	struct access *access = rma_new(node, zone->op.owner, &result);
	struct op *op = &access->op;
	struct weft_key key = zone->key;
	uint64_t kind = zone->right, offset = OFFSET;

	access->zone = zone;
	if (spoiled)
		access->due = (int)ONE_OF(-ENOKEY, -ERANGE, -EPERM);
	if (access->due == -ENOKEY)
		key.bytes[roll(16)] ^= 1u << roll(8);
	else if (access->due == -ERANGE)
		offset = ONE_OF(OFFSET + 1, UINT64_MAX);
	else if (access->due == -EPERM)
		kind = kind == WEFT_REGION_PUT ? WEFT_REGION_GET
					       : WEFT_REGION_PUT;
	/* An origin may see an overrun itself, before it learns of the close.
	 */
	if (zone->closing && access->due != -ERANGE)
		access->due = -ENOKEY;
	op->id = zone->op.id;
	op->match = &zone->op;
	op->is_send = kind == WEFT_REGION_PUT;
	op->order = order;
	op->order.len = zone->op.order.len;
	payload_make(op);
	zone->adds += kind == WEFT_REGION_ATOMIC;
	trace("%d accesses region %u: kind %d, %zu bytes, flags %#x, due %d",
	      node->index, op->id, (int)kind, op->order.len, order.flags,
	      access->due);
	if (!result)
		result = call(access, kind, &key, offset);
	expect(result < 0 || (result == WEFT_DONE) == is_quiet(access));
	if (!pends(op, result) && result < 0)
		end_access(access, result, true);
}

/* The library may have completed these without our having collected them. */
static void flushed_at_once(struct access *flush, int status)
{
	for (struct access *at = flush->older; at; at = at->older)
		if (at->flush == flush)
			end_access(at, status, false);
	end_access(flush, status, true);
}

struct op *rma_flush(struct node *node, struct node *target)
{
	int result;
	struct access *flush = rma_new(node, target, &result);
	const struct weft_flush_args args = { sizeof(args), flush->peer,
					      ONE_OF(0, WEFT_BLOCKING),
					      &flush->op };
	struct weft_peer_info info = { .size = sizeof(info) };

	if (!result)
		result = weft_flush(node_enter(node), &args);
	trace("%d flushes %d: %d", node->index, target->index, result);
	/* One that was turned away stands for nothing. */
	if (result == -ENOMEM ||
	    (!weft_peer_info(node->worker, flush->peer, &info) &&
	     info.status)) {
		end_access(flush, result, true);
		return &flush->op;
	}
	for (struct access *at = flush->older; at; at = at->older)
		if (is_between(at, flush) && at->peer == flush->peer &&
		    is_quiet(at) && !at->flush && !at->op.done)
			at->flush = flush;
	if (!pends(&flush->op, result))
		flushed_at_once(flush, result);
	return &flush->op;
}

const struct op *rma_pending(void)
{
	for (struct access *at = accesses; at; at = at->older)
		if (!at->op.done && !is_quiet(at))
			return &at->op;
	for (struct zone *at = zones; at; at = at->older)
		if (at->closing && !at->op.done)
			return &at->op;
	return NULL;
}

bool rma_is_stuck(const struct node *node)
{
	for (struct access *at = accesses; at; at = at->older) {
		const struct op *op = &at->op;
		const struct node *other =
			op->owner == node ? op->other : op->owner;

		if ((op->owner == node ? !op->done : op->other == node) &&
		    (node_is_faulty(other) || other->life == NODE_GONE))
			return true;
	}
	return false;
}

void rma_node_gone(const struct node *node)
{
	for (struct zone *at = zones; at; at = at->older)
		if (at->op.owner == node && !at->op.done)
			release(at);
	for (struct access *at = accesses; at; at = at->older)
		if (at->op.owner == node && !at->op.done)
			end_access(at, -ESHUTDOWN, false);
}

void rma_forget_all(void)
{
	for (struct access *access; (access = accesses); free(access)) {
		accesses = access->older;
		payload_free(&access->op);
	}
	for (struct zone *zone; (zone = zones); free(zone)) {
		zones = zone->older;
		payload_free(&zone->op);
		free(zone->kept.payload.memory);
	}
	serial = 0;
}
