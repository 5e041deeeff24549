// SPDX-License-Identifier: BSD-3-Clause
/* The target's side of RMA: checking peers' requests, and carrying them out. */
#include "net/conn/record.h"
#include "net/rma/region.h"

/* A request's body, copied since the peer could change it in shared memory. */
struct request {
	uint64_t right; /* the WEFT_REGION_* bit that it needs */
	struct weft_place place;
	uint64_t len;
	union {
		struct weft_operands operands;
		struct weft_rndv_source long_put;
	};
};

static struct weft_rma *rma_of(const struct weft_transport *transport)
{
	return transport->protocols[WEFT_RMA_SLOT].state;
}

/* Return: whether @from has exactly @size bytes, and so was copied. */
static bool copy_exactly(void *to, size_t size, struct weft_bytes from)
{
	if (from.len == size)
		memcpy(to, from.data, size);
	return from.len == size;
}

static bool decode(const struct weft_conn *conn,
		   const struct weft_record *record, struct request *request)
{
	const struct weft_header *header = &record->header;
	struct weft_bytes rest;

	if (header->len < sizeof(request->place))
		return false;
	memcpy(&request->place, record->body, sizeof(request->place));
	rest.data = record->body + sizeof(request->place);
	rest.len = header->len - sizeof(request->place);
	if (header->type == WEFT_RECORD_ATOMIC) {
		request->right = WEFT_REGION_ATOMIC;
		request->len = header->flags & WEFT_ATOMIC_NARROW ? 4 : 8;
		return weft_atomic_kind_known(header->flags &
					      ~WEFT_ATOMIC_NARROW) &&
		       copy_exactly(&request->operands,
				    sizeof(request->operands), rest);
	}
	if (header->type == WEFT_RECORD_GET) {
		request->right = WEFT_REGION_GET;
		return !header->flags &&
		       copy_exactly(&request->len, sizeof(request->len), rest);
	}
	request->right = WEFT_REGION_PUT;
	request->len = rest.len;
	if (header->flags == WEFT_PUT_INLINE)
		return true;
	if (header->flags & ~WEFT_RTS_RKEY ||
	    !weft_rndv_parse_rts(conn, header->flags, rest, &request->long_put))
		return false;
	request->len = request->long_put.rts.len;
	return true;
}

static enum weft_refusal authorize(const struct weft_transport *transport,
				   const struct weft_region *region,
				   const struct request *request)
{
	const uint64_t offset = request->place.offset, len = request->len;

	if (transport->phase != WEFT_RUNNING)
		return WEFT_REFUSED_CLOSING;
	if (!region)
		return WEFT_REFUSED_KEY;
	if (!(region->rights & request->right))
		return WEFT_REFUSED_RIGHTS;
	if (offset > region->len || len > region->len - offset)
		return WEFT_REFUSED_BOUNDS;
	if (request->right == WEFT_REGION_ATOMIC &&
	    ((uintptr_t)region->base + offset) & (len - 1))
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

static size_t result_size(const struct weft_conn *conn, struct weft_op *op)
{
	if (!op->kind->is_source)
		return WEFT_HEADER;
	return WEFT_HEADER +
	       (weft_rma_is_short(conn, op) ? op->result.len : WEFT_RTS_MAX);
}

static size_t write_result(struct weft_conn *conn, struct weft_op *op, char *to,
			   bool fits)
{
	struct weft_header header = {
		.type = WEFT_RECORD_RESULT,
		.data = weft_rma_op(op)->target.refusal,
		.id = weft_rma_op(op)->target.request,
	};
	size_t len = op->kind->is_source ? op->result.len : 0;

	if (!len || (fits && weft_rma_is_short(conn, op))) {
		/* A region is contiguous, so this cannot fail. */
		if (len)
			weft_record_pack_all(conn, op, to + WEFT_HEADER);
		weft_op_finish(conn->transport, op, 0);
		return weft_record_put(to, header, NULL, 0, len);
	}
	len = weft_rndv_write_rts(conn, op, to + WEFT_HEADER, &header);
	if (header.flags & WEFT_RTS_RKEY)
		return weft_record_put(to, header, NULL, 0, len);
	/* The origin could only answer with a CTS, so save the round trip. */
	weft_rndv_send_data(conn, op, header.id);
	return 0;
}

/* The target's only state of its own. A long transfer has those of rndv/. */
static const struct weft_op_state send_result = {
	.name = "answering",
	.queue = WEFT_QUEUE_OUTBOX,
	.continues = true,
	.size = result_size,
	.write = write_result,
};

static void on_put_copied(struct weft_conn *conn, struct weft_op *op)
{
	weft_conn_enqueue(conn, op, &send_result);
}

static void on_served(struct weft_transport *transport, struct weft_op *op)
{
	struct weft_region *region = weft_rma_op(op)->target.region;

	weft_rma_conn(op->peer->conn)->served--;
	weft_op_free(transport, op);
	if (region)
		weft_region_put(rma_of(transport), region);
}

/* By record type, from WEFT_RECORD_PUT on. */
static const struct weft_rndv_kind served_kinds[] = {
	{ { "put by", false, on_served }, .copied = on_put_copied },
	{ .op = { "get by", true, on_served } },
	{ .op = { "atomic by", true, on_served } },
};

/* @op's buffer is the part of @region that was asked for, and not empty. */
static void carry_out(struct weft_op *op, struct weft_region *region,
		      const struct weft_record *record,
		      const struct request *request)
{
	const struct weft_header *header = &record->header;
	struct weft_rma_op *served = weft_rma_op(op);

	if (header->type == WEFT_RECORD_ATOMIC) {
		served->target.old = (op->result.len == 4 ? apply32 : apply64)(
			op->buffer.base, header->flags & ~WEFT_ATOMIC_NARROW,
			request->operands);
		op->buffer.base = (char *)&served->target.old;
		return;
	}
	if (header->flags == WEFT_PUT_INLINE) {
		weft_copy(op->buffer.base,
			  record->body + sizeof(request->place),
			  op->result.len);
		op->peer->conn->link->path->counters[WEFT_BYTES_RECEIVED] +=
			op->result.len;
		return;
	}
	served->target.region = region;
	region->users++;
	if (header->type == WEFT_RECORD_PUT)
		weft_rndv_receive(op, &request->long_put);
}

int weft_rma_on_request(struct weft_conn *conn,
			const struct weft_record *record)
{
	const struct weft_header *header = &record->header;
	struct weft_transport *transport = conn->transport;
	struct weft_region *region;
	enum weft_refusal refusal;
	struct request request;
	struct weft_op *op;

	if (!decode(conn, record, &request) ||
	    weft_rma_conn(conn)->served == WEFT_RMA_WINDOW)
		return -EPROTO;
	/* Our final DISCONNECT is on its way, and will fail the request. */
	if (transport->phase != WEFT_RUNNING && !conn->open &&
	    !weft_conn_has_work(conn))
		return 0;
	op = weft_op_new(transport,
			 &served_kinds[header->type - WEFT_RECORD_PUT].op,
			 conn->peer, NULL);
	if (!op)
		return -ENOMEM;
	region = weft_region_find(rma_of(transport), header->data,
				  request.place.secret);
	refusal = authorize(transport, region, &request);
	weft_rma_op(op)->target.region = NULL;
	weft_rma_op(op)->target.request = header->id;
	weft_rma_op(op)->target.refusal = refusal;
	weft_rma_conn(conn)->served++;
	transport->ctx.counters[refusal ? WEFT_COUNTER_REFUSED
					: WEFT_COUNTER_SERVED]++;
	weft_conn_enqueue(conn, op, &send_result);
	if (refusal || !request.len)
		return 0;
	op->buffer.base = region->base + request.place.offset;
	op->result.len = op->result.sent_len = request.len;
	carry_out(op, region, record, &request);
	return 0;
}
