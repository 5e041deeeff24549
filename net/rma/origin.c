// SPDX-License-Identifier: BSD-3-Clause
/*
 * The origin's side of RMA. The target answers every request, so a flush sends
 * nothing: it completes when all that came before it has.
 */
#include "net/rma/rma.h"

#include <inttypes.h>

#include "net/conn/coalesce.h"
#include "net/conn/failure.h"
#include "net/conn/record.h"
#include "net/gpu/stage.h"

#define QUEUE_DEFERRED (WEFT_QUEUE_DEFERRED + WEFT_RMA_SLOT)

static const struct {
	int status;
	const char *why;
} refusals[WEFT_NREFUSALS] = {
	[WEFT_REFUSED_KEY] = { -ENOKEY,
			       "it has no open region with this key; check "
			       "that "
			       "the key is its own and the region still open" },
	[WEFT_REFUSED_RIGHTS] = { -EPERM, "the region was opened without the "
					  "right to that" },
	[WEFT_REFUSED_BOUNDS] = { -ERANGE,
				  "that is outside the region; offsets "
				  "count bytes from its base" },
	[WEFT_REFUSED_ALIGNMENT] = { -EINVAL, "the word's address is no "
					      "multiple of its size" },
	[WEFT_REFUSED_CLOSING] = { -ESHUTDOWN, NULL },
};

static size_t request_size(const struct weft_conn *conn, struct weft_op *op);
static size_t write_request(struct weft_conn *conn, struct weft_op *op,
			    char *to, bool fits);

enum state {
	/*
	 * The window is full, or a fence holds it. It must not wait in the
	 * outbox, where it would block our answers to the peer's requests,
	 * while the peer's outbox may be blocked in the same way.
	 */
	DEFERRED,
	SEND_REQUEST,
	/* A get waits for DATA instead, and a long put for its rendezvous. */
	WAIT_RESULT,
	FLUSHING,
};

static const struct weft_op_state states[] = {
	[DEFERRED] = { "behind other RMA operations", .queue = QUEUE_DEFERRED },
	[SEND_REQUEST] = { "parked", .queue = WEFT_QUEUE_OUTBOX,
			   .size = request_size, .write = write_request },
	[WAIT_RESULT] = { "waiting for its result",
			  .queue = WEFT_QUEUE_AWAITING },
	[FLUSHING] = { "behind other RMA operations",
		       .queue = WEFT_QUEUE_NONE },
};

static struct weft_rma_op *in_order_at(struct weft_list *node)
{
	return weft_container(node, struct weft_rma_op, origin.in_order);
}

/*
 * A quiet request has no completion, so the next flush must report its failure.
 * Each entry of the in-order list carries the failure of the quiet requests
 * between itself and the entry before it, and the connection that of those
 * behind the last. An entry that leaves hands its own on.
 */
static void join_order(struct weft_rma_conn *part, struct weft_rma_op *op)
{
	op->origin.failure = part->failure;
	part->failure = 0;
	weft_list_append(&part->in_order, &op->origin.in_order);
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

/* Return: whether the oldest deferred request could go to the outbox. */
static bool begin_next(struct weft_conn *conn)
{
	struct weft_rma_conn *part = weft_rma_conn(conn);
	struct weft_op *op = weft_conn_first(conn, QUEUE_DEFERRED);

	if (!op || conn->peer->status ||
	    part->begun >=
		    (op->flags & WEFT_ACCESS_FENCE ? 1 : WEFT_RMA_WINDOW))
		return false;
	part->begun++;
	weft_rma_op(op)->origin.begun = true;
	weft_conn_enqueue(conn, op, &states[SEND_REQUEST]);
	return true;
}

static void finish_due_flushes(struct weft_conn *conn)
{
	struct weft_list *in_order = &weft_rma_conn(conn)->in_order;

	while (!weft_list_empty(in_order)) {
		struct weft_rma_op *flush = in_order_at(in_order->next);

		if (flush->rndv.op.state != &states[FLUSHING])
			return;
		weft_list_remove(&flush->origin.in_order);
		weft_op_finish(conn->transport, &flush->rndv.op,
			       flush->origin.failure ? flush->origin.failure
						     : conn->peer->status);
	}
}

static void on_request_done(struct weft_transport *transport,
			    struct weft_op *op)
{
	struct weft_conn *conn = op->peer->conn;
	struct weft_rma_op *request = weft_rma_op(op);

	weft_rma_conn(conn)->begun -= request->origin.begun;
	if (op->flags & WEFT_ACCESS_QUIET && !request->origin.failure)
		request->origin.failure = op->result.status;
	leave_order(weft_rma_conn(conn), request);
	if (op->flags & WEFT_ACCESS_QUIET)
		weft_op_free(transport, op);
	finish_due_flushes(conn);
	while (begin_next(conn))
		;
}

/* A put has taken effect only once the target says so. */
static void on_put_copied(struct weft_conn *conn, struct weft_op *op)
{
	weft_conn_enqueue(conn, op, &states[WAIT_RESULT]);
}

/* By record type, from WEFT_RECORD_PUT on. */
static const struct request_kind {
	struct weft_rndv_kind rndv;
	const char *noun;
	enum weft_counter counter;
} request_kinds[] = {
	{ { { "put to", true, on_request_done }, .copied = on_put_copied },
	  "a put",
	  WEFT_COUNTER_PUTS },
	{ { .op = { "get from", false, on_request_done } },
	  "a get",
	  WEFT_COUNTER_GETS },
	{ { .op = { "atomic on", false, on_request_done } },
	  "an atomic",
	  WEFT_COUNTER_ATOMICS },
};

static const struct weft_op_kind flush_kind = { .name = "flush of" };

static size_t request_size(const struct weft_conn *conn, struct weft_op *op)
{
	const uint8_t type = weft_rma_op(op)->origin.request.type;

	if (type == WEFT_RECORD_ATOMIC)
		return WEFT_REQUEST + sizeof(struct weft_operands);
	if (type == WEFT_RECORD_GET)
		return WEFT_REQUEST + sizeof(uint64_t);
	if (!weft_rma_is_short(conn, op))
		return WEFT_REQUEST + WEFT_RTS_MAX;
	return weft_can_pack(op) ? WEFT_REQUEST + op->result.len : 0;
}

static size_t write_request(struct weft_conn *conn, struct weft_op *op,
			    char *to, bool fits)
{
	const struct weft_rma_request *request =
		&weft_rma_op(op)->origin.request;
	struct weft_header header = {
		.type = request->type,
		.flags = request->flags,
		.data = request->region,
		.id = op->slot.id,
	};
	const uint64_t bytes = op->result.len;
	char *tail = to + WEFT_REQUEST;
	size_t len = bytes;

	if (header.type == WEFT_RECORD_ATOMIC) {
		len = sizeof(request->operands);
		memcpy(tail, &request->operands, len);
		weft_conn_enqueue(conn, op, &states[WAIT_RESULT]);
	} else if (header.type == WEFT_RECORD_GET) {
		len = sizeof(bytes);
		memcpy(tail, &bytes, len);
		weft_rndv_expect_data(conn, op);
	} else if (!fits || !weft_rma_is_short(conn, op)) {
		len = weft_rndv_write_rts(conn, op, tail, &header);
	} else if (weft_record_pack_all(conn, op, tail)) {
		header.flags = WEFT_PUT_INLINE;
		weft_conn_enqueue(conn, op, &states[WAIT_RESULT]);
	} else {
		return 0;
	}
	return weft_record_put(to, header, &request->place,
			       sizeof(request->place), len);
}

/* A completion has no room for a reason, so log each once for each peer. */
WEFT_NOINLINE static void on_refusal(struct weft_conn *conn, struct weft_op *op,
				     enum weft_refusal refusal)
{
	const struct weft_rma_request *request =
		&weft_rma_op(op)->origin.request;
	uint32_t *logged = &weft_rma_conn(conn)->logged_refusals;
	char name[WEFT_NAME_MAX];

	if (refusals[refusal].why && !(*logged & 1u << refusal)) {
		*logged |= 1u << refusal;
		weft_log(&conn->transport->ctx.log, WEFT_LOG_ERROR,
			 "%s refused %s of %zu bytes at offset %" PRIu64 ": %s",
			 weft_peer_name(conn->peer, name),
			 request_kinds[request->type - WEFT_RECORD_PUT].noun,
			 op->result.len, request->place.offset,
			 refusals[refusal].why);
	}
	op->result.len = 0;
	weft_op_finish(conn->transport, op, refusals[refusal].status);
}

static bool may_get_result(const struct weft_op *op)
{
	return op->kind->done == on_request_done &&
	       (op->state == &states[WAIT_RESULT] ||
		weft_rndv_awaits_answer(op) || weft_rndv_awaits_first_data(op));
}

int weft_rma_on_result(struct weft_conn *conn, const struct weft_record *record)
{
	const struct weft_header *header = &record->header;
	struct weft_op *op = weft_conn_find_op(conn, header->id);
	struct weft_rndv_source source;
	int status = 0;

	if (!op || !may_get_result(op) || header->data >= WEFT_NREFUSALS)
		return -EPROTO;
	if (header->data) {
		on_refusal(conn, op, header->data);
		return 0;
	}
	if (header->flags == WEFT_RTS_RKEY) {
		if (!weft_rndv_awaits_first_data(op) ||
		    !weft_rndv_parse_rts(conn, header->flags,
					 weft_record_body(record), &source))
			return -EPROTO;
		weft_rndv_receive(op, &source);
		return 0;
	}
	if (header->flags || weft_rndv_awaits_answer(op) ||
	    header->len != (op->kind->is_source ? 0 : op->result.len))
		return -EPROTO;
	conn->link->path->counters[WEFT_BYTES_RECEIVED] += header->len;
	/* An atomic need not ask for the old value. */
	if (op->buffer.base || op->buffer.layout)
		status = weft_buffer_unpack(&op->buffer, 0, record->body,
					    header->len);
	weft_op_finish(conn->transport, op, status);
	return 0;
}

static int find_live_peer(struct weft_transport *transport, weft_peer_t handle,
			  struct weft_peer **peer)
{
	*peer = weft_peer_of(transport, handle);
	if (transport->phase != WEFT_RUNNING)
		return weft_transport_refuse();
	if (!*peer)
		return weft_peer_stale(handle);
	return (*peer)->status ? weft_peer_refuse(*peer) : 0;
}

int weft_rma_start(struct weft_rma *rma, const struct weft_get_args *args,
		   const struct weft_rma_request *request,
		   struct weft_staging *staging)
{
	struct weft_transport *transport = rma->transport;
	const struct request_kind *kind =
		&request_kinds[request->type - WEFT_RECORD_PUT];
	const size_t tail =
		kind->rndv.op.is_source ? args->len : sizeof(request->operands);
	struct weft_peer *peer;
	struct weft_conn *conn;
	struct weft_op *op;
	const int err = find_live_peer(transport, args->peer, &peer);

	if (err)
		return err;
	conn = weft_conn_of(transport, peer);
	op = conn ? weft_op_new(transport, &kind->rndv.op, peer, args->context)
		  : NULL;
	if (!op)
		return weft_fail_memory();
	op->flags = (uint32_t)args->flags;
	op->buffer.base = args->buf;
	op->buffer.layout = args->layout;
	op->result.len = op->result.sent_len = args->len;
	weft_rma_op(op)->origin.begun = false;
	weft_rma_op(op)->origin.request = *request;
	transport->ctx.counters[kind->counter]++;

	weft_conn_enqueue(conn, op, &states[DEFERRED]);
	join_order(weft_rma_conn(conn), weft_rma_op(op));
	if (staging)
		weft_stage_begin(staging, op);
	if (begin_next(conn))
		weft_coalesce_or_send(conn, (uint32_t)args->flags,
				      sizeof(request->place) + tail, tail);
	return args->flags & WEFT_ACCESS_QUIET ? WEFT_DONE : WEFT_PENDING;
}

/* A flush with nothing in flight: report a failure that is left over. */
static int flush_at_once(struct weft_rma_conn *part)
{
	const int failure = part->failure;
	const char *why;

	if (!failure)
		return WEFT_DONE;
	part->failure = 0;
	why = strerror(-failure);
	for (size_t i = 0; i < WEFT_NREFUSALS; i++)
		if (refusals[i].status == failure && refusals[i].why)
			why = refusals[i].why;
	return weft_fail(failure,
			 "a quiet RMA operation on this peer failed: %s", why);
}

int weft_rma_flush(struct weft_rma *rma, const struct weft_flush_args *args)
{
	struct weft_rma_conn *part;
	struct weft_peer *peer;
	struct weft_op *op;
	const int err = find_live_peer(rma->transport, args->peer, &peer);

	if (err || !peer->conn)
		return err;
	part = weft_rma_conn(peer->conn);
	if (weft_list_empty(&part->in_order))
		return flush_at_once(part);
	op = weft_op_new(rma->transport, &flush_kind, peer, args->context);
	if (!op)
		return weft_fail_memory();
	op->state = &states[FLUSHING];
	join_order(part, weft_rma_op(op));
	return WEFT_PENDING;
}
