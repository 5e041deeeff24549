// SPDX-License-Identifier: BSD-3-Clause
/* Accepting sends. */
#include <errno.h>

#include "core/sized.h"
#include "net/burst.h"
#include "net/record.h"
#include "net/worker.h"

static bool may_leave_now(const struct weft_worker *worker,
			  const struct weft_conn *conn, uint32_t flags,
			  size_t len)
{
	return conn && conn->open && !conn->held && len <= conn->eager_limit &&
	       weft_list_empty(&conn->outbox) &&
	       !weft_joins_burst(worker, conn, flags, len);
}

/* The fast path: one copy, and no operation. */
static bool send_at_once(struct weft_worker *worker, struct weft_conn *conn,
			 uint64_t tag, uint32_t data, const void *buf,
			 size_t len)
{
	const struct weft_header header = {
		.type = WEFT_RECORD_EAGER,
		.len = (uint16_t)len,
		.data = data,
		.tag = tag,
	};
	struct weft_link *link = conn->link;
	const struct weft_path *path = link->path;
	size_t room = WEFT_HEADER + len;
	char *to = path->ops->reserve(link, &room);

	if (weft_unlikely(!to || room < WEFT_HEADER + len))
		return false;
	memcpy(to, &header, WEFT_HEADER);
	weft_link_fill(link, to + WEFT_HEADER, buf, len);
	path->ops->commit(link, WEFT_HEADER + len, false);
	path->counters[WEFT_BYTES_SENT] += len;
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
	if (args->flags & ~(WEFT_BLOCKING | WEFT_SEND_SYNC))
		return weft_fail(-EINVAL, "a send cannot have flags %#x",
				 args->flags);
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

static inline int send_message(struct weft_worker *worker,
			       const struct weft_send_args *args)
{
	struct weft_peer *peer;
	bool on_device;

	if (weft_unlikely(!args->buf && args->len && !args->layout))
		return weft_buffer_check(NULL, args->len, NULL);
	if (weft_unlikely(args->layout)) {
		const int err =
			weft_buffer_check(args->buf, args->len, args->layout);

		if (err)
			return err;
	}
	on_device = weft_on_device(worker, args->buf, args->len, args->layout);
	peer = weft_peer_of(worker, args->peer);
	if (weft_unlikely(worker->phase != WEFT_RUNNING))
		return weft_worker_refuse();
	if (weft_unlikely(!peer))
		return weft_peer_stale(args->peer);
	if (!on_device && !args->layout && !(args->flags & ~WEFT_BLOCKING) &&
	    may_leave_now(worker, peer->conn, args->flags, args->len) &&
	    send_at_once(worker, peer->conn, args->tag, args->data, args->buf,
			 args->len))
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

WEFT_HOT int weft_try_send(struct weft_worker *worker, weft_peer_t handle,
			   uint64_t tag, uint32_t data, const void *buf,
			   size_t len)
{
	const struct weft_peer *peer;
	bool sent;

	if (weft_unlikely(weft_worker_enter(worker)))
		return 0;
	peer = weft_peer_of(worker, handle);
	/* The device is asked last, since a refused send comes again. */
	sent = weft_likely(peer && (buf || !len) &&
			   worker->phase == WEFT_RUNNING &&
			   !atomic_load_explicit(&worker->bursting,
						 memory_order_relaxed) &&
			   may_leave_now(worker, peer->conn, 0, len) &&
			   (!weft_gpu_possible(&worker->ctx.gpu) ||
			    weft_stage_surely_host(worker, buf, len))) &&
	       send_at_once(worker, peer->conn, tag, data, buf, len);
	weft_worker_leave(worker);
	return sent;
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
