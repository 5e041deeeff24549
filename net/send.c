// SPDX-License-Identifier: BSD-3-Clause
/* Accepting sends. */
#include <errno.h>

#include "core/sized.h"
#include "net/burst.h"
#include "net/worker.h"

static bool may_leave_now(const struct weft_worker *worker,
			  const struct weft_conn *conn,
			  const struct weft_send_args *args)
{
	return conn->open && !conn->held && args->len <= conn->eager_limit &&
	       weft_list_empty(&conn->outbox) &&
	       !weft_joins_burst(worker, conn, args->flags, args->len);
}

/* The fast path: one copy, and no operation. */
static bool send_at_once(struct weft_worker *worker, struct weft_conn *conn,
			 const struct weft_send_args *args)
{
	const struct weft_header header = {
		.type = WEFT_RECORD_EAGER,
		.len = (uint16_t)args->len,
		.data = args->data,
		.tag = args->tag,
	};
	const size_t size = WEFT_HEADER + args->len;
	struct weft_link *link = conn->link;
	size_t room = size;
	char *to;

	if (!may_leave_now(worker, conn, args))
		return false;
	to = link->path->ops->reserve(link, &room);
	if (!to || room < size)
		return false;
	memcpy(to, &header, WEFT_HEADER);
	weft_copy(to + WEFT_HEADER, args->buf, args->len);
	link->path->ops->commit(link, size, false);
	link->path->counters[WEFT_BYTES_SENT] += args->len;
	conn->burst = weft_worker_passes(worker);
	return true;
}

WEFT_APART static int send_parked(struct weft_worker *worker,
				  struct weft_peer *peer,
				  const struct weft_send_args *args,
				  bool on_device)
{
	struct weft_conn *conn;
	struct weft_op *op;

	if (peer->status)
		return weft_peer_refuse(worker, peer);
	if (args->flags &
	    ~(WEFT_BLOCKING | WEFT_SEND_SYNC | WEFT_SEND_IMMEDIATE))
		return weft_fail(-EINVAL, "a send cannot have flags %#x",
				 args->flags);
	if (args->flags & WEFT_SEND_IMMEDIATE)
		return -ENOBUFS;
	conn = weft_conn_of(worker, peer);
	op = conn ? weft_op_new(worker, peer, args->tag, args->context) : NULL;
	if (!op)
		return weft_fail_memory();
	op->flags = args->flags | WEFT_OP_SEND;
	op->buffer.base = (char *)args->buf;
	op->buffer.layout = args->layout;
	op->result.data = args->data;
	op->result.len = args->len;
	op->result.sent_len = args->len;
	if (args->op)
		*args->op = op->slot.id;

	weft_conn_park(conn, op, WEFT_OP_TO_SEND);
	if (on_device && weft_stage_begin(worker, op) && conn->open &&
	    args->len <= conn->eager_limit)
		weft_stage_prefetch(op);
	weft_burst_add(worker, conn, args->flags, args->len);
	return WEFT_PENDING;
}

/* A send that is refused as not immediate comes again, and is asked then. */
WEFT_APART static bool is_on_device(struct weft_worker *worker,
				    const struct weft_conn *conn,
				    const struct weft_send_args *args)
{
	if (args->flags & WEFT_SEND_IMMEDIATE &&
	    !(conn && may_leave_now(worker, conn, args)))
		return false;
	return weft_stage_needed(worker, args->buf, args->len, args->layout);
}

static inline int send_message(struct weft_worker *worker,
			       const struct weft_send_args *args)
{
	struct weft_peer *peer = weft_peer_of(worker, args->peer);
	bool on_device;

	if (weft_unlikely(worker->phase != WEFT_RUNNING))
		return weft_worker_refuse();
	if (weft_unlikely(!peer))
		return weft_peer_stale(args->peer);
	if (weft_unlikely(!args->buf && args->len && !args->layout))
		return weft_buffer_check(NULL, args->len, NULL);
	if (weft_unlikely(args->layout)) {
		const int err =
			weft_buffer_check(args->buf, args->len, args->layout);

		if (err)
			return err;
	}
	on_device = weft_gpu_possible(&worker->host.gpu) &&
		    is_on_device(worker, peer->conn, args);
	if (weft_likely(
		    peer->conn && !on_device && !args->layout &&
		    !(args->flags & ~(WEFT_BLOCKING | WEFT_SEND_IMMEDIATE))) &&
	    send_at_once(worker, peer->conn, args))
		return WEFT_DONE;
	return send_parked(worker, peer, args, on_device);
}

WEFT_HOT int weft_send_ex(struct weft_worker *worker,
			  const struct weft_send_args *args)
{
	struct weft_send_args known;
	int result;

	if (weft_unlikely(!args || args->size != sizeof(known))) {
		result = weft_sized_read(&known, sizeof(known), args);
		if (result)
			return result;
		args = &known;
	}
	result = weft_worker_enter(worker);
	if (weft_unlikely(result))
		return result;
	result = send_message(worker, args);
	weft_worker_flush_for(worker, args->flags);
	weft_worker_leave(worker);
	return result;
}

int weft_send(struct weft_worker *worker, weft_peer_t peer, uint64_t tag,
	      const void *buf, size_t len, void *context)
{
	const struct weft_send_args args = {
		.size = sizeof(args),
		.peer = peer,
		.tag = tag,
		.buf = buf,
		.len = len,
		.context = context,
	};

	return weft_send_ex(worker, &args);
}
