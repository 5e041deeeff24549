// SPDX-License-Identifier: BSD-3-Clause
/*
 * The target's side of an update or a batch. With runs, it gathers the
 * fragment's elements from the region, combines them in packed form, and
 * scatters them back. So no loop needs to know about gaps, not even those
 * within an element.
 *
 * Origins on this node apply accumulates to allocated memory themselves, under
 * its lock. If one holds that for long, the record is copied and blocked, and
 * so are the peer's later accumulates. Once it is overdue, all accumulates on
 * the region queue behind it, or an origin that takes the lock again and again
 * could starve it.
 */
#include "net/conn/receive.h"
#include "net/conn/record.h"
#include "net/layout/copy.h"
#include "net/rma/reduce.h"
#include "net/rma/runs.h"
#include "net/rma/target.h"

/* Two of these: for the runs, and for the packed elements. */
#define SCRATCH (64 * WEFT_KIB)

/* A record, with its fields copied since the peer could change them. */
struct fragment {
	struct weft_header header;
	struct weft_place place;
	struct weft_update update;
	const char *rest; /* the runs, and then the operands */
};

enum attempt {
	ON_ARRIVAL,
	RETRY,
	OVERDUE,
};

/* What a blocked operation's buffer points to. */
struct saved {
	struct fragment fragment;
	uint16_t turn; /* among the blocked ones of its connection */
	char rest[];
};

static size_t answer_size(const struct weft_conn *conn, struct weft_op *op)
{
	const size_t left = op->result.len - weft_rndv_op(op)->moved;

	return WEFT_HEADER +
	       weft_min(left, weft_path_max_payload(conn->link->path));
}

static size_t write_answer(struct weft_conn *conn, struct weft_op *op, char *to,
			   bool fits)
{
	size_t *moved = &weft_rndv_op(op)->moved;
	const size_t len =
		(fits ? answer_size(conn, op) : WEFT_PACKET_GUARANTEED) -
		WEFT_HEADER;
	const struct weft_header header = {
		.type = WEFT_RECORD_RESULT,
		.flags = *moved + len < op->result.len ? WEFT_RESULT_MORE : 0,
		.data = weft_rma_op(op)->target.refusal,
		.id = weft_rma_op(op)->target.request,
	};

	if (len)
		weft_link_fill(conn->link, to + WEFT_HEADER,
			       op->buffer.base + *moved, len);
	conn->link->path->counters[WEFT_BYTES_SENT] += len;
	*moved += len;
	if (!header.flags)
		weft_op_finish(conn->transport, op, 0);
	return weft_record_put(to, header, NULL, 0, len);
}

static const struct weft_op_state send_answer = {
	.name = "answering",
	.queue = WEFT_QUEUE_OUTBOX,
	.continues = true,
	.size = answer_size,
	.write = write_answer,
};

static const struct weft_op_state wait_for_lock = {
	.name = "waiting for an accumulate by another process of this node",
	.queue = WEFT_QUEUE_AWAITING,
};

static void on_done(struct weft_transport *transport, struct weft_op *op)
{
	struct weft_rma_op *served = weft_rma_op(op);

	weft_list_remove(&served->target.in_region);
	if (op->buffer.base && op->buffer.base != (char *)served->target.old)
		transport->ctx.env->free(op->buffer.base);
	weft_rma_on_served(transport, op);
}

static const struct weft_op_kind update_kind = { "update by", true, on_done };

static uint64_t right_for(const struct fragment *fragment)
{
	if (fragment->header.flags & WEFT_UPDATE_ATOMIC)
		return WEFT_REGION_ATOMIC;
	return fragment->update.reduction == WEFT_REDUCE_NO_OP
		       ? WEFT_REGION_GET
		       : WEFT_REGION_PUT;
}

static bool is_batch(const struct fragment *fragment)
{
	return fragment->header.type == WEFT_RECORD_BATCH;
}

static bool decode(const struct weft_record *record, struct fragment *fragment)
{
	const size_t fields = WEFT_UPDATE - WEFT_HEADER;
	const struct weft_update *update = &fragment->update;
	const uint8_t flags = record->header.flags;

	if (record->header.len < fields ||
	    flags & ~(WEFT_UPDATE_FETCHES | WEFT_UPDATE_ATOMIC))
		return false;
	fragment->header = record->header;
	memcpy(&fragment->place, record->body, sizeof(fragment->place));
	memcpy(&fragment->update, record->body + sizeof(fragment->place),
	       sizeof(*update));
	fragment->rest = record->body + fields;
	/* The right to put must allow no more than a put. */
	if (right_for(fragment) == WEFT_REGION_PUT &&
	    (flags || update->reduction != WEFT_REDUCE_REPLACE))
		return false;
	if (!weft_reduction_allowed(update->reduction, update->element))
		return false;
	if (is_batch(fragment))
		return !(flags & WEFT_UPDATE_FETCHES) && !update->runs_size &&
		       update->reduction != WEFT_REDUCE_COMPARE_SWAP &&
		       record->header.len == fields + update->len;
	return update->len <= WEFT_RECORD_PAYLOAD_MAX &&
	       update->len % (uint32_t)weft_element_size(update->element) ==
		       0 &&
	       record->header.len ==
		       fields + update->runs_size +
			       weft_operand_len(update->reduction, update->len);
}

static bool covers_run(const struct weft_region *region,
		       const struct weft_run *run)
{
	struct weft_range span;

	if (weft_run_span(run, &span) &&
	    weft_region_covers(region, span.start, weft_range_len(span)))
		return true;
	/* The gaps between its blocks need not be attached. */
	for (size_t i = 0; i < run->count; i++)
		if (!weft_region_covers(region,
					(uintptr_t)weft_run_block(run, i),
					run->len))
			return false;
	return true;
}

/* @runs count from the region's start. Return: 0, -ERANGE or -EPROTO. */
static int check_runs(const struct weft_region *region, struct weft_runs runs)
{
	struct weft_run run;
	size_t total = 0;

	while (weft_runs_next(&runs, &run)) {
		total += run.count * run.len;
		if (total > runs.len)
			return -EPROTO;
		if (!covers_run(region, &run))
			return -ERANGE;
	}
	return runs.next == runs.end && total == runs.len ? 0 : -EPROTO;
}

static void visit_runs(struct weft_runs runs, char *packed,
		       weft_visit_fn *visit)
{
	struct weft_run run;

	runs.packed = packed;
	while (weft_runs_next(&runs, &run))
		visit(&run, NULL);
}

/* @old is NULL unless it fetches. */
static void apply_runs(const struct fragment *fragment, struct weft_runs runs,
		       char *old)
{
	const struct weft_update *update = &fragment->update;
	const char *operands = fragment->rest + update->runs_size;
	char *elements = runs.packed;

	/* Overlapping runs would leave bytes of an earlier update in place. */
	if (old)
		visit_runs(runs, memset(old, 0, update->len), weft_run_pack);
	if (update->reduction == WEFT_REDUCE_NO_OP)
		return;
	if (update->reduction == WEFT_REDUCE_REPLACE) {
		visit_runs(runs, (char *)operands, weft_run_unpack);
		return;
	}
	/* What the scatter reads, the gather has written. */
	if (old)
		memcpy(elements, old, update->len);
	else
		visit_runs(runs, elements, weft_run_pack);
	weft_reduce(update->reduction, update->element, elements, operands,
		    update->len);
	visit_runs(runs, elements, weft_run_unpack);
}

/* Return: 0, -ERANGE, -EPROTO or -ENOMEM. */
static int locate(struct weft_rma *rma, const struct weft_region *region,
		  const struct fragment *fragment, struct weft_runs *runs)
{
	const struct weft_update *update = &fragment->update;
	int err;

	if (is_batch(fragment))
		return 0;
	if (!update->runs_size)
		return weft_region_covers(region, fragment->place.offset,
					  update->len)
			       ? 0
			       : -ERANGE;
	if (!rma->scratch)
		rma->scratch =
			weft_zalloc(rma->transport->ctx.env, 2 * SCRATCH);
	if (!rma->scratch)
		return -ENOMEM;
	memcpy(rma->scratch, fragment->rest, update->runs_size);
	*runs = (struct weft_runs){
		.next = rma->scratch,
		.end = rma->scratch + update->runs_size,
		.base = fragment->place.offset,
		.packed = rma->scratch + SCRATCH,
		.len = update->len,
	};
	err = check_runs(region, *runs);
	runs->base += (uintptr_t)region->base;
	return err;
}

/* An origin batches only what is in bounds. Return: 0 or -EPROTO. */
static int apply_items(uint64_t *served, const struct weft_region *region,
		       const struct fragment *fragment)
{
	const struct weft_update *update = &fragment->update;
	const uint32_t size = (uint32_t)weft_element_size(update->element);
	const char *at = fragment->rest, *end = at + update->len;
	uint64_t item, count = 0;

	for (; at + sizeof(item) <= end; count++) {
		uint64_t offset;
		uint32_t len;

		memcpy(&item, at, sizeof(item));
		at += sizeof(item);
		offset = item % WEFT_BATCH_OFFSET_LIMIT;
		len = (uint32_t)(item / WEFT_BATCH_OFFSET_LIMIT);
		if (len > (size_t)(end - at) || len % size ||
		    !weft_region_covers(region, offset, len))
			return -EPROTO;
		weft_reduce(update->reduction, update->element,
			    weft_region_at(region, offset), at, len);
		at += len;
	}
	if (at != end || !count)
		return -EPROTO;
	/* The record itself counts for one. */
	*served += count - 1;
	return 0;
}

/* Leaves the old bytes in @op's buffer. Return: 0, -ENOMEM or -EPROTO. */
static int carry_out(struct weft_op *op, const struct weft_region *region,
		     const struct fragment *fragment, struct weft_runs runs)
{
	const struct weft_conn *conn = op->peer->conn;
	const struct weft_update *update = &fragment->update;
	char *at = weft_region_at(region, fragment->place.offset);
	char *old = NULL;

	if (is_batch(fragment))
		return apply_items(
			&conn->transport->ctx.counters[WEFT_COUNTER_SERVED],
			region, fragment);
	if (fragment->header.flags & WEFT_UPDATE_FETCHES) {
		old = update->len <= sizeof(weft_rma_op(op)->target.old)
			      ? (char *)weft_rma_op(op)->target.old
			      : conn->transport->ctx.env->alloc(update->len);
		if (!old)
			return -ENOMEM;
		op->result.len = update->len;
	}
	op->buffer.base = old;
	if (update->runs_size) {
		apply_runs(fragment, runs, old);
	} else if (update->len) {
		if (old)
			weft_copy(old, at, update->len);
		weft_reduce(update->reduction, update->element, at,
			    fragment->rest, update->len);
	}
	return 0;
}

static bool lock(struct weft_shared *shared, pid_t self, enum attempt attempt)
{
	if (attempt == ON_ARRIVAL)
		return !weft_shared_is_overdue(shared) &&
		       weft_shared_lock(shared, self);
	if (attempt == OVERDUE) {
		atomic_store(&shared->overdue, true);
		weft_shared_break_lock(shared);
	}
	if (!weft_shared_lock(shared, self))
		return false;
	atomic_store(&shared->overdue, false);
	return true;
}

/*
 * Return: 0 with the answer queued, -EBUSY if it cannot have the lock, or an
 * error that fails the peer.
 */
static int serve(struct weft_rma *rma, struct weft_op *op,
		 const struct fragment *fragment, enum attempt attempt)
{
	const struct weft_region *region = weft_region_find(
		rma, fragment->header.data, fragment->place.secret);
	const uint64_t right = right_for(fragment);
	enum weft_refusal refusal =
		weft_rma_authorize(rma->transport, region, right);
	struct weft_runs runs = { 0 };
	int err = refusal ? 0 : locate(rma, region, fragment, &runs);

	if (err == -ERANGE)
		refusal = WEFT_REFUSED_BOUNDS;
	else if (err)
		return err;
	if (!refusal) {
		struct weft_shared *shared =
			region->allocated && right == WEFT_REGION_ATOMIC
				? region->shared
				: NULL;

		if (shared && !lock(shared, rma->pid, attempt))
			return -EBUSY;
		err = carry_out(op, region, fragment, runs);
		if (shared)
			weft_shared_unlock(shared);
		if (err)
			return err;
	}
	weft_rma_decide(rma->transport, op, refusal);
	weft_rndv_op(op)->moved = 0;
	weft_conn_enqueue(op->peer->conn, op, &send_answer);
	return 0;
}

static int block(struct weft_rma *rma, struct weft_op *op,
		 const struct fragment *fragment)
{
	const size_t len = WEFT_HEADER + fragment->header.len - WEFT_UPDATE;
	struct weft_conn *conn = op->peer->conn;
	struct saved *saved =
		rma->transport->ctx.env->alloc(sizeof(*saved) + len);

	if (!saved)
		return -ENOMEM;
	saved->fragment = *fragment;
	saved->fragment.rest = memcpy(saved->rest, fragment->rest, len);
	saved->turn = weft_rma_conn(conn)->blocked++;
	op->buffer.base = (char *)saved;
	weft_conn_enqueue(conn, op, &wait_for_lock);
	weft_rma_begin_waiting(rma);
	weft_list_append(&rma->blocked, &weft_rma_op(op)->target.in_region);
	return 0;
}

int weft_rma_on_update(struct weft_conn *conn, const struct weft_record *record)
{
	const struct weft_rma_conn *part = weft_rma_conn(conn);
	struct weft_rma *rma = weft_rma_of(conn->transport);
	struct fragment fragment;
	struct weft_op *op;
	int err;

	if (!decode(record, &fragment))
		return -EPROTO;
	err = weft_rma_accept(conn, &record->header, &update_kind, &op);
	if (err || !op)
		return err;
	conn->link->path->counters[WEFT_BYTES_RECEIVED] += weft_operand_len(
		fragment.update.reduction, fragment.update.len);
	if (part->blocked != part->unblocked &&
	    fragment.header.flags & WEFT_UPDATE_ATOMIC)
		err = -EBUSY;
	else
		err = serve(rma, op, &fragment, ON_ARRIVAL);
	if (err == -EBUSY)
		err = block(rma, op, &fragment);
	if (err)
		weft_op_finish(conn->transport, op, err);
	return err;
}

/* Return: 0, -EBUSY, or an error that must fail the peer. */
static int retry(struct weft_rma *rma, struct weft_op *op, bool overdue)
{
	struct weft_rma_conn *part = weft_rma_conn(op->peer->conn);
	struct saved *saved = (void *)op->buffer.base;
	int err;

	if (saved->turn != part->unblocked)
		return -EBUSY;
	op->buffer.base = NULL;
	err = serve(rma, op, &saved->fragment, overdue ? OVERDUE : RETRY);
	if (err) {
		op->buffer.base = (char *)saved;
		return err;
	}
	part->unblocked++;
	weft_list_remove(&weft_rma_op(op)->target.in_region);
	rma->transport->ctx.env->free(saved);
	return 0;
}

void weft_rma_retry_blocked(struct weft_rma *rma, bool overdue)
{
	struct weft_list round;

	/* Failing a peer takes any of its operations off either list. */
	weft_list_take(&round, &rma->blocked);
	while (!weft_list_empty(&round)) {
		struct weft_rma_op *served = weft_list_first(
			struct weft_rma_op, &round, target.in_region);
		struct weft_conn *conn = served->rndv.op.peer->conn;
		int err;

		weft_list_move(&rma->blocked, round.next);
		err = retry(rma, &served->rndv.op, overdue);
		if (err && err != -EBUSY)
			weft_receive_fail(conn, err);
	}
}
