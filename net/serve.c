// SPDX-License-Identifier: BSD-3-Clause
/* Checking and carrying out what peers ask of our regions. */
#include "net/serve.h"

#include <errno.h>

#include "net/arrive.h"
#include "net/recv.h"
#include "net/region.h"
#include "net/worker.h"

/* A record's body, copied since a peer could change shared memory under us. */
struct asked {
	uint64_t right;
	struct weft_place place;
	uint64_t len;
	union {
		struct weft_operands operands;
		struct weft_message long_put;
	};
};

/* Copy the rest of a record, which must be @size bytes. */
static bool take(void *to, size_t size, struct weft_bytes rest)
{
	if (rest.len == size)
		memcpy(to, rest.data, size);
	return rest.len == size;
}

static bool decode(const struct weft_conn *conn,
		   const struct weft_header *header, const char *body,
		   struct asked *asked)
{
	const unsigned int kind = header->flags & ~WEFT_ATOMIC_NARROW;
	struct weft_bytes rest;

	if (header->len < sizeof(asked->place))
		return false;
	memcpy(&asked->place, body, sizeof(asked->place));
	rest.data = body + sizeof(asked->place);
	rest.len = header->len - sizeof(asked->place);
	if (header->type == WEFT_RECORD_ATOMIC) {
		asked->right = WEFT_REGION_ATOMIC;
		asked->len = header->flags & WEFT_ATOMIC_NARROW ? 4 : 8;
		return weft_atomic_kind_known(kind) &&
		       take(&asked->operands, sizeof(asked->operands), rest);
	}
	if (header->type == WEFT_RECORD_GET) {
		asked->right = WEFT_REGION_GET;
		return !header->flags &&
		       take(&asked->len, sizeof(asked->len), rest);
	}
	asked->right = WEFT_REGION_PUT;
	asked->len = rest.len;
	if (header->flags == WEFT_RTS_INLINE)
		return true;
	if (header->flags & ~WEFT_RTS_RKEY ||
	    !weft_arrive_decode_offer(conn, header->flags, rest,
				      &asked->long_put))
		return false;
	asked->len = asked->long_put.offer.len;
	return true;
}

static enum weft_refusal judge(const struct weft_worker *worker,
			       const struct weft_exposure *exposure,
			       const struct asked *asked)
{
	const uint64_t offset = asked->place.offset, len = asked->len;

	if (worker->phase != WEFT_RUNNING)
		return WEFT_REFUSED_CLOSING;
	if (!exposure)
		return WEFT_REFUSED_KEY;
	if (!(exposure->rights & asked->right))
		return WEFT_REFUSED_RIGHTS;
	if (offset > exposure->len || len > exposure->len - offset)
		return WEFT_REFUSED_BOUNDS;
	if (asked->right == WEFT_REGION_ATOMIC &&
	    ((uintptr_t)exposure->base + offset) & (len - 1))
		return WEFT_REFUSED_ALIGNMENT;
	return WEFT_GRANTED;
}

/* A function for each width, which returns the old value. */
#define DEFINE_APPLY(bits)                                                   \
	static uint64_t apply##bits(void *at, unsigned int kind,             \
				    struct weft_operands with)               \
	{                                                                    \
		_Atomic uint##bits##_t *word = at;                           \
		const uint##bits##_t operand = (uint##bits##_t)with.operand; \
		uint##bits##_t old = (uint##bits##_t)with.compare;           \
                                                                             \
		switch (kind) {                                              \
		case WEFT_ATOMIC_ADD:                                        \
			return atomic_fetch_add(word, operand);              \
		case WEFT_ATOMIC_AND:                                        \
			return atomic_fetch_and(word, operand);              \
		case WEFT_ATOMIC_OR:                                         \
			return atomic_fetch_or(word, operand);               \
		case WEFT_ATOMIC_XOR:                                        \
			return atomic_fetch_xor(word, operand);              \
		case WEFT_ATOMIC_SWAP:                                       \
			return atomic_exchange(word, operand);               \
		default:                                                     \
			atomic_compare_exchange_strong(word, &old, operand); \
			return old;                                          \
		}                                                            \
	}

DEFINE_APPLY(32)
DEFINE_APPLY(64)

/* @op's buffer is the part of @exposure that was asked for, and not empty. */
static void carry_out(struct weft_op *op, struct weft_exposure *exposure,
		      const struct weft_header *header, const char *body,
		      const struct asked *asked)
{
	struct weft_conn *conn = op->peer->conn;

	if (header->type == WEFT_RECORD_ATOMIC) {
		op->served.old = (op->result.len == 4 ? apply32 : apply64)(
			op->buffer.base, header->flags & ~WEFT_ATOMIC_NARROW,
			asked->operands);
		op->buffer.base = (char *)&op->served.old;
		op->flags |= WEFT_OP_SEND;
		return;
	}
	if (header->flags == WEFT_RTS_INLINE) {
		weft_copy(op->buffer.base, body + sizeof(asked->place),
			  op->result.len);
		conn->link->path->counters[WEFT_BYTES_RECEIVED] +=
			op->result.len;
		return;
	}
	op->served.exposure = exposure;
	exposure->users++;
	if (header->type == WEFT_RECORD_GET)
		op->flags |= WEFT_OP_SEND;
	else
		weft_recv_answer(conn->worker, op, &asked->long_put);
}

WEFT_APART int weft_serve(struct weft_conn *conn,
			  const struct weft_header *header, const char *body)
{
	struct weft_worker *worker = conn->worker;
	struct weft_exposure *exposure;
	struct asked asked;
	struct weft_op *op;

	if (!decode(conn, header, body, &asked) ||
	    conn->served == WEFT_RMA_WINDOW)
		return -EPROTO;
	/* Our last goodbye is on its way, and that fails the access. */
	if (worker->phase != WEFT_RUNNING && !conn->open &&
	    !weft_conn_has_work(conn))
		return 0;
	op = weft_op_new(worker, conn->peer, 0, NULL);
	if (!op)
		return -ENOMEM;
	exposure = weft_exposure_find(worker, header->data, asked.place.secret);
	op->flags = WEFT_OP_SERVED;
	op->remote_op = header->tag;
	op->moved = 0;
	op->served.exposure = NULL;
	op->served.refusal = judge(worker, exposure, &asked);
	conn->served++;
	worker->ctx.counters[op->served.refusal ? WEFT_COUNTER_REFUSED
						: WEFT_COUNTER_SERVED]++;
	weft_conn_park(conn, op, WEFT_OP_TO_REPLY);
	if (op->served.refusal || !asked.len)
		return 0;
	op->buffer.base = exposure->base + asked.place.offset;
	op->result.len = op->result.sent_len = asked.len;
	carry_out(op, exposure, header, body, &asked);
	return 0;
}

void weft_serve_ended(struct weft_worker *worker, struct weft_op *op)
{
	struct weft_exposure *exposure = op->served.exposure;

	op->peer->conn->served--;
	weft_op_free(worker, op);
	if (exposure)
		weft_exposure_put(worker, exposure);
}
