// SPDX-License-Identifier: BSD-3-Clause
/*
 * Accepting accesses and flushes, and seeing them to their end. The target
 * answers every access, so a flush sends nothing: it only waits its turn.
 */
#include "net/access.h"

#include <errno.h>
#include <inttypes.h>

#include "core/sized.h"
#include "net/arrive.h"
#include "net/burst.h"
#include "net/recv.h"
#include "net/region.h"
#include "net/stage.h"

enum {
	KNOWN_FLAGS = WEFT_BLOCKING | WEFT_ACCESS_FENCE | WEFT_ACCESS_QUIET
};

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

/* By record type, from WEFT_RECORD_PUT on. */
static const struct {
	const char *name;
	enum weft_counter counter;
} kinds[] = {
	{ "a put", WEFT_COUNTER_PUTS },
	{ "a get", WEFT_COUNTER_GETS },
	{ "an atomic", WEFT_COUNTER_ATOMICS },
};

static struct weft_op *in_order_at(struct weft_list *node)
{
	return weft_container(node, struct weft_op, access.in_order);
}

/*
 * Those that must wait stay out of the outbox, where they would hold up our
 * answers to the peer, which may be waiting for them in the same way.
 */
static bool begin_next(struct weft_conn *conn)
{
	struct weft_op *op;

	if (weft_list_empty(&conn->queued) || conn->peer->status)
		return false;
	op = weft_op_at(conn->queued.next);
	if (conn->begun >=
	    (op->flags & WEFT_ACCESS_FENCE ? 1 : WEFT_RMA_WINDOW))
		return false;
	conn->begun++;
	op->flags |= WEFT_OP_BEGUN;
	weft_conn_park(conn, op, WEFT_OP_TO_ASK);
	return true;
}

/* A failure travels down the line, from heir to heir, until a flush has it. */
static void join_line(struct weft_conn *conn, struct weft_op *op)
{
	op->access.failure = conn->failure;
	conn->failure = 0;
	weft_list_append(&conn->accesses, &op->access.in_order);
}

static void leave_line(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_list *next = op->access.in_order.next;
	int *heir = next == &conn->accesses
			    ? &conn->failure
			    : &in_order_at(next)->access.failure;

	if (op->access.failure)
		*heir = op->access.failure;
	weft_list_remove(&op->access.in_order);
}

void weft_access_ended(struct weft_worker *worker, struct weft_op *op)
{
	struct weft_conn *conn = op->peer->conn;

	conn->begun -= !!(op->flags & WEFT_OP_BEGUN);
	if (op->flags & WEFT_ACCESS_QUIET && !op->access.failure)
		op->access.failure = op->result.status;
	leave_line(conn, op);
	if (op->flags & WEFT_ACCESS_QUIET)
		weft_op_free(worker, op);
	while (!weft_list_empty(&conn->accesses) &&
	       in_order_at(conn->accesses.next)->state == WEFT_OP_FLUSHING) {
		struct weft_op *flush = in_order_at(conn->accesses.next);

		weft_list_remove(&flush->access.in_order);
		weft_op_finish(worker, flush,
			       flush->access.failure ? flush->access.failure
						     : conn->peer->status);
	}
	while (begin_next(conn))
		;
}

/* A completion has no room for words, so each reason is logged once a peer. */
WEFT_APART static void refused(struct weft_conn *conn, struct weft_op *op,
			       enum weft_refusal refusal)
{
	const struct weft_request *request = &op->access.request;
	struct weft_address address;

	if (refusals[refusal].why && !(conn->refusals & 1u << refusal)) {
		conn->refusals |= 1u << refusal;
		weft_peer_decode(conn->peer, &address);
		weft_log(&conn->worker->ctx.log, WEFT_LOG_ERROR,
			 "%s refused %s of %zu bytes at offset %" PRIu64 ": %s",
			 address.name,
			 kinds[request->type - WEFT_RECORD_PUT].name,
			 op->result.len, request->place.offset,
			 refusals[refusal].why);
	}
	op->result.len = 0;
	weft_op_finish(conn->worker, op, refusals[refusal].status);
}

static bool awaits_result(const struct weft_conn *conn,
			  const struct weft_op *op)
{
	return op && op->flags & WEFT_OP_ACCESS && op->peer == conn->peer &&
	       (op->state == WEFT_OP_ASKED || op->state == WEFT_OP_OFFERED ||
		(op->state == WEFT_OP_FILLING && !op->moved));
}

WEFT_APART int weft_access_result(struct weft_conn *conn,
				  const struct weft_header *header,
				  const char *body)
{
	struct weft_op *op = weft_pool_find(&conn->worker->ops, header->tag);
	int status = 0;

	if (!awaits_result(conn, op) || header->data >= WEFT_NREFUSALS)
		return -EPROTO;
	if (header->data) {
		refused(conn, op, header->data);
		return 0;
	}
	if (header->flags == WEFT_RTS_RKEY) {
		const struct weft_bytes offer = { body, header->len };
		struct weft_message message;

		if (op->state != WEFT_OP_FILLING ||
		    !weft_arrive_decode_offer(conn, header->flags, offer,
					      &message))
			return -EPROTO;
		weft_recv_answer(conn->worker, op, &message);
		return 0;
	}
	if (header->flags || op->state == WEFT_OP_OFFERED ||
	    header->len != (op->flags & WEFT_OP_SEND ? 0 : op->result.len))
		return -EPROTO;
	conn->link->path->counters[WEFT_BYTES_RECEIVED] += header->len;
	/* An atomic may have no use for the old value. */
	if (op->buffer.base || op->buffer.layout)
		status = weft_buffer_unpack(&op->buffer, 0, body, header->len);
	weft_op_finish(conn->worker, op, status);
	return 0;
}

static int find_peer(struct weft_worker *worker, weft_peer_t handle,
		     struct weft_peer **peer)
{
	*peer = weft_peer_of(worker, handle);
	if (worker->phase != WEFT_RUNNING)
		return weft_worker_refuse();
	if (!*peer)
		return weft_peer_stale(handle);
	return (*peer)->status ? weft_peer_refuse(worker, *peer) : 0;
}

/* All three kinds come in the arguments of a get. */
static int start(struct weft_worker *worker, const struct weft_get_args *args,
		 const struct weft_request *request)
{
	const bool is_put = request->type == WEFT_RECORD_PUT;
	struct weft_peer *peer;
	struct weft_conn *conn;
	struct weft_op *op;
	const bool on_device =
		weft_on_device(worker, args->buf, args->len, args->layout);
	const int err = find_peer(worker, args->peer, &peer);

	if (err)
		return err;
	conn = weft_conn_of(worker, peer);
	op = conn ? weft_op_new(worker, peer, 0, args->context) : NULL;
	if (!op)
		return weft_fail_memory();
	op->flags = (uint32_t)args->flags | WEFT_OP_ACCESS |
		    (is_put ? WEFT_OP_SEND : 0);
	op->buffer.base = args->buf;
	op->buffer.layout = args->layout;
	op->result.len = op->result.sent_len = args->len;
	op->moved = 0;
	op->access.request = *request;
	worker->ctx.counters[kinds[request->type - WEFT_RECORD_PUT].counter]++;

	op->state = WEFT_OP_QUEUED;
	weft_list_append(&conn->queued, &op->node);
	join_line(conn, op);
	if (on_device)
		weft_stage_begin(worker, op);
	if (begin_next(conn))
		weft_burst_add(worker, conn, (uint32_t)args->flags,
			       sizeof(request->place) +
				       (is_put ? args->len
					       : sizeof(request->operands)));
	return args->flags & WEFT_ACCESS_QUIET ? WEFT_DONE : WEFT_PENDING;
}

static int submit(struct weft_worker *worker, const struct weft_get_args *args,
		  struct weft_request *request)
{
	struct weft_key_fields key;
	int result = 0;

	if (args->flags & ~(uint64_t)KNOWN_FLAGS)
		return weft_fail(-EINVAL,
				 "an access cannot have flags %#" PRIx64,
				 args->flags);
	if (!args->key)
		return weft_fail(-EINVAL, "the key is NULL; get one from the "
					  "target's weft_region_open()");
	if (request->type != WEFT_RECORD_ATOMIC && (args->layout || !args->buf))
		result = weft_buffer_check(args->buf, args->len, args->layout);
	if (!result)
		result = weft_worker_enter(worker);
	if (result)
		return result;
	memcpy(&key, args->key, sizeof(key));
	request->mr = key.index;
	request->place = (struct weft_place){ { key.secret[0], key.secret[1] },
					      args->offset };
	result = start(worker, args, request);
	weft_worker_flush_for(worker, args->flags);
	weft_worker_leave(worker);
	return result;
}

/* weft_sized_read(), at less cost if the caller has this release's struct. */
static inline int read_args(void *to, size_t size, const void *from)
{
	if (weft_unlikely(!from || *(const size_t *)from != size))
		return weft_sized_read(to, size, from);
	memcpy(to, from, size);
	return 0;
}

_Static_assert(sizeof(struct weft_put_args) == sizeof(struct weft_get_args),
	       "the two differ only in a const");

static int transfer(struct weft_worker *worker, const void *args,
		    enum weft_record_type type)
{
	struct weft_get_args known;
	const int err = read_args(&known, sizeof(known), args);

	return err ? err
		   : submit(worker, &known,
			    &(struct weft_request){ .type = type });
}

int weft_put(struct weft_worker *worker, const struct weft_put_args *args)
{
	return transfer(worker, args, WEFT_RECORD_PUT);
}

int weft_get(struct weft_worker *worker, const struct weft_get_args *args)
{
	return transfer(worker, args, WEFT_RECORD_GET);
}

int weft_atomic(struct weft_worker *worker, const struct weft_atomic_args *args)
{
	struct weft_request request = { .type = WEFT_RECORD_ATOMIC };
	struct weft_atomic_args known;
	const int err = read_args(&known, sizeof(known), args);

	if (err)
		return err;
	if (known.len != 4 && known.len != 8)
		return weft_fail(-EINVAL,
				 "an atomic's len is %zu; it must be 4 or 8",
				 known.len);
	if (!weft_atomic_kind_known(known.kind))
		return weft_fail(-EINVAL,
				 "an atomic's kind is %" PRIu64 "; it must be "
				 "one of WEFT_ATOMIC_*",
				 known.kind);
	request.flags =
		(uint8_t)known.kind | (known.len == 4 ? WEFT_ATOMIC_NARROW : 0);
	request.operands =
		(struct weft_operands){ known.operand, known.compare };
	return submit(worker,
		      &(struct weft_get_args){
			      .peer = known.peer,
			      .key = known.key,
			      .offset = known.offset,
			      .flags = known.flags,
			      .buf = known.old,
			      .len = known.len,
			      .context = known.context,
		      },
		      &request);
}

static int flush_nothing(struct weft_conn *conn)
{
	const int failure = conn->failure;
	const char *why;

	if (!failure)
		return WEFT_DONE;
	conn->failure = 0;
	why = strerror(-failure);
	for (size_t i = 0; i < WEFT_NREFUSALS; i++)
		if (refusals[i].status == failure && refusals[i].why)
			why = refusals[i].why;
	return weft_fail(failure, "a quiet access to this peer failed: %s",
			 why);
}

static int flush(struct weft_worker *worker, const struct weft_flush_args *args)
{
	struct weft_peer *peer;
	struct weft_op *op;
	const int err = find_peer(worker, args->peer, &peer);

	if (err || !peer->conn)
		return err;
	if (weft_list_empty(&peer->conn->accesses))
		return flush_nothing(peer->conn);
	op = weft_op_new(worker, peer, 0, args->context);
	if (!op)
		return weft_fail_memory();
	op->flags = 0;
	op->state = WEFT_OP_FLUSHING;
	join_line(peer->conn, op);
	return WEFT_PENDING;
}

int weft_flush(struct weft_worker *worker, const struct weft_flush_args *args)
{
	struct weft_flush_args known;
	int result = read_args(&known, sizeof(known), args);

	if (!result && known.flags & ~(uint64_t)WEFT_BLOCKING)
		result = weft_fail(-EINVAL,
				   "a flush cannot have flags %#" PRIx64,
				   known.flags);
	if (!result)
		result = weft_worker_enter(worker);
	if (result)
		return result;
	result = flush(worker, &known);
	weft_worker_flush_for(worker, known.flags);
	weft_worker_leave(worker);
	return result;
}
