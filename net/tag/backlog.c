// SPDX-License-Identifier: BSD-3-Clause
/* Which sends may leave under an XOFF, and when the others are buffered. */
#include "net/tag/backlog.h"

#include "net/gpu/stage.h"
#include "net/tag/bundle.h"

/* Longer than a receiver at full speed takes for half of its default budget. */
#define TICK (10 * WEFT_MS)

/* The longest wait for an XON, in ticks. */
enum {
	MAX_PATIENCE = 16
};

static uint64_t order_of(const struct weft_op *op)
{
	return weft_tag_op(op)->order;
}

static bool is_wanted(const struct weft_backlog *backlog,
		      const struct weft_op *op)
{
	if (weft_is_bundle(op))
		return weft_bundle_is_wanted(op, &backlog->wants);
	return weft_wants_any(&backlog->wants,
			      (struct weft_pattern){ op->result.tag, 0 });
}

void weft_backlog_pump(struct weft_conn *conn)
{
	const struct weft_backlog *backlog = weft_backlog_in_force(conn);
	struct weft_op *op = weft_conn_first(conn, WEFT_QUEUE_BACKLOG);

	if (op && (!backlog || order_of(op) < backlog->released))
		weft_conn_enqueue(conn, op,
				  weft_is_bundle(op) ? &weft_bundle_sending
						     : &weft_send_unsent);
}

static void start_timer(struct weft_backlog *backlog)
{
	struct weft_transport *transport = backlog->conn->transport;

	if (weft_list_linked(&backlog->in_timers))
		return;
	backlog->due = weft_transport_now(transport) + TICK;
	weft_list_append(&weft_tag_of(transport)->buffering.timers,
			 &backlog->in_timers);
	weft_transport_run_timer_by(transport, backlog->due);
}

static bool may_buffer(const struct weft_conn *conn, const struct weft_op *op)
{
	return !weft_is_bundle(op) && !(op->flags & WEFT_SEND_SYNC) &&
	       op->result.len <= conn->eager_limit;
}

/* Buffer the short sends that wait, or try again later. */
static void buffer_sends(struct weft_backlog *backlog)
{
	struct weft_conn *conn = backlog->conn;
	const struct weft_buffering *buffering =
		&weft_tag_of(conn->transport)->buffering;
	struct weft_list *head = &conn->queues[WEFT_QUEUE_BACKLOG];
	struct weft_list *node = head;
	bool all = true;

	backlog->buffering = true;
	if (buffering->used >= backlog->full_at) {
		start_timer(backlog);
		return;
	}
	backlog->full_at = SIZE_MAX;
	while (node->prev != head &&
	       order_of(weft_op_at(node->prev)) >= backlog->examined)
		node = node->prev;
	while (node != head) {
		struct weft_op *op = weft_op_at(node);
		const uint64_t order = order_of(op);

		node = node->next;
		if (may_buffer(conn, op) && !weft_can_pack(op)) {
			/* Go on, so the GPU copies the others too. */
			all = false;
		} else if (may_buffer(conn, op)) {
			const int err = weft_bundle_add(conn, op);

			if (err == -ENOBUFS)
				backlog->full_at = buffering->used;
			if (err)
				break;
		}
		if (all)
			backlog->examined = order + 1;
	}
	if (!weft_list_empty(head) &&
	    order_of(weft_op_at(head->prev)) >= backlog->examined)
		start_timer(backlog);
}

/*
 * Call when the first of the caller's sends waits under an XOFF. If we have
 * buffered under an earlier one, this shows whether that paid. If the copies
 * are gone, the program relies on buffering in rounds, and waiting would only
 * slow each round. If not, the receiver is merely slower than we are, and more
 * copies would only fill our heap.
 */
static void begin_waiting(struct weft_backlog *backlog)
{
	struct weft_tag_conn *part = weft_tag_conn(backlog->conn);
	const struct weft_op *first =
		weft_conn_first(backlog->conn, WEFT_QUEUE_BACKLOG);

	if (part->gave_up && weft_is_bundle(first))
		part->patience =
			(uint8_t)weft_min(4 * weft_max((int)part->patience, 1),
					  (int)MAX_PATIENCE);
	else if (part->gave_up)
		part->patience = 0;
	part->gave_up = false;
	backlog->ticks = part->patience;
	if (backlog->ticks)
		start_timer(backlog);
	else
		buffer_sends(backlog);
}

void weft_backlog_added(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_backlog *backlog = weft_tag_conn(conn)->backlog;

	if (backlog && is_wanted(backlog, op))
		backlog->released = order_of(op) + 1;
	else if (backlog && !backlog->buffering && !backlog->ticks)
		begin_waiting(backlog);
	else if (backlog && !weft_list_linked(&backlog->in_timers))
		buffer_sends(backlog);
	weft_backlog_pump(conn);
}

uint64_t weft_backlog_expire(struct weft_tag *tag, uint64_t now)
{
	struct weft_backlog *backlog;

	while ((backlog = weft_list_first(struct weft_backlog,
					  &tag->buffering.timers, in_timers))) {
		if (backlog->due > now)
			return backlog->due;
		weft_list_remove(&backlog->in_timers);
		if (backlog->buffering || !--backlog->ticks)
			buffer_sends(backlog);
		else
			start_timer(backlog);
	}
	return WEFT_NEVER;
}

WEFT_NOINLINE void weft_backlog_on_staged(struct weft_tag *tag)
{
	struct weft_list ready;

	weft_list_init(&ready);
	weft_list_for_each_entry(struct weft_backlog, backlog,
				 &tag->buffering.timers, in_timers)
		if (backlog->buffering)
			weft_list_move(&ready, &backlog->in_timers);
	weft_list_for_each_entry(struct weft_backlog, backlog, &ready,
				 in_timers) {
		weft_list_remove(&backlog->in_timers);
		buffer_sends(backlog);
	}
}

/* The sends in the outbox are older than any in the backlog. */
static void take_back_from_outbox(struct weft_conn *conn)
{
	struct weft_list later;

	weft_list_take(&later, &conn->queues[WEFT_QUEUE_BACKLOG]);
	weft_list_for_each_entry(struct weft_op, op,
				 &conn->queues[WEFT_QUEUE_OUTBOX], node)
		if (op->state == &weft_send_unsent ||
		    op->state == &weft_bundle_sending)
			weft_conn_enqueue(conn, op, &weft_send_backlogged);
	weft_list_splice(&conn->queues[WEFT_QUEUE_BACKLOG], &later);
}

static bool caller_waits(const struct weft_conn *conn)
{
	const struct weft_list *head = &conn->queues[WEFT_QUEUE_BACKLOG];

	for (struct weft_list *node = head->prev; node != head;
	     node = node->prev)
		if (!weft_is_bundle(weft_op_at(node)))
			return true;
	return false;
}

static struct weft_backlog *new_backlog(struct weft_conn *conn)
{
	struct weft_backlog *backlog =
		weft_zalloc(conn->transport->ctx.env, sizeof(*backlog));

	if (!backlog)
		return NULL;
	backlog->conn = conn;
	backlog->full_at = SIZE_MAX;
	weft_list_init(&backlog->in_timers);
	weft_tag_conn(conn)->backlog = backlog;
	take_back_from_outbox(conn);
	if (caller_waits(conn))
		begin_waiting(backlog);
	return backlog;
}

/*
 * Release all up to the newest send that is wanted, and not just the oldest.
 * Several receives may wait for one tag, and the peer names it only once.
 */
static void release_wanted(struct weft_backlog *backlog)
{
	const struct weft_list *head =
		&backlog->conn->queues[WEFT_QUEUE_BACKLOG];

	for (struct weft_list *node = head->prev;
	     node != head && order_of(weft_op_at(node)) >= backlog->released;
	     node = node->prev)
		if (is_wanted(backlog, weft_op_at(node)))
			backlog->released = order_of(weft_op_at(node)) + 1;
}

int weft_backlog_pause(struct weft_conn *conn, struct weft_bytes patterns)
{
	struct weft_backlog *backlog = weft_tag_conn(conn)->backlog;
	struct weft_wants before;

	if (patterns.len % sizeof(struct weft_pattern) ||
	    patterns.len > sizeof(backlog->wants.patterns))
		return -EPROTO;
	if (!backlog)
		backlog = new_backlog(conn);
	/* Without memory we go on sending, and the peer will say it again. */
	if (!backlog)
		return 0;
	before = backlog->wants;
	backlog->wants.count =
		(unsigned int)(patterns.len / sizeof(struct weft_pattern));
	memcpy(backlog->wants.patterns, patterns.data, patterns.len);
	/* Every send has been checked against what was wanted before. */
	if (weft_wants_merge(&before, &backlog->wants))
		release_wanted(backlog);
	weft_backlog_pump(conn);
	return 0;
}

void weft_backlog_resume(struct weft_conn *conn)
{
	struct weft_backlog *backlog = weft_tag_conn(conn)->backlog;

	if (!backlog)
		return;
	weft_tag_conn(conn)->gave_up |= backlog->buffering;
	weft_list_remove(&backlog->in_timers);
	conn->transport->ctx.env->free(backlog);
	weft_tag_conn(conn)->backlog = NULL;
	weft_backlog_pump(conn);
}
