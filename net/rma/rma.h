/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * RMA: puts, gets and atomics on a peer's region. origin.c has the side that
 * asks, target.c the side that serves, and wire.h the exchanges.
 */
#ifndef WEFT_NET_RMA_RMA_H
#define WEFT_NET_RMA_RMA_H

#include "net/rma/wire.h"
#include "net/rndv/rndv.h"

#define WEFT_RMA_SLOT 1

struct weft_staging;

/* This folder's part of a worker. */
struct weft_rma {
	struct weft_transport *transport;
	struct weft_pool regions;
};

/* Its part of a connection. */
struct weft_rma_conn {
	struct weft_list in_order; /* our requests and flushes, oldest first */
	uint32_t begun;		   /* of those requests */
	int32_t failure;	   /* of a quiet request, for the next flush */
	uint32_t logged_refusals;  /* a bit for each weft_refusal */
	uint32_t served;	   /* the peer's requests under way */
};

/* What an origin asks for. */
struct weft_rma_request {
	uint8_t type;  /* of its record */
	uint8_t flags; /* of an ATOMIC record */
	uint32_t region;
	struct weft_place place;
	struct weft_operands operands;
};

/* Its part of an operation. */
struct weft_rma_op {
	struct weft_rndv_op rndv;
	union {
		/* A request, or a flush. */
		struct {
			struct weft_list in_order;
			int failure; /* that it carries to the next flush */
			bool begun;
			struct weft_rma_request request;
		} origin;
		struct {
			struct weft_region *region; /* if it counts as a user */
			uint64_t request;	    /* the origin's operation */
			uint64_t old;		    /* an atomic's result */
			enum weft_refusal refusal;
		} target;
	};
};

/* Pushes its undo step. */
void weft_rma_init(struct weft_rma *rma, struct weft_transport *transport);

/*
 * Start a put, a get or an atomic, as @request says. @args has the rest for all
 * three. @staging is NULL unless the buffer is on a device.
 */
int weft_rma_start(struct weft_rma *rma, const struct weft_get_args *args,
		   const struct weft_rma_request *request,
		   struct weft_staging *staging);

int weft_rma_flush(struct weft_rma *rma, const struct weft_flush_args *args);

/* Within this folder: the handlers of its records. */
int weft_rma_on_request(struct weft_conn *conn,
			const struct weft_record *record);
int weft_rma_on_result(struct weft_conn *conn,
		       const struct weft_record *record);

static inline struct weft_rma_conn *weft_rma_conn(const struct weft_conn *conn)
{
	return weft_conn_part(conn, WEFT_RMA_SLOT);
}

static inline struct weft_rma_op *weft_rma_op(const struct weft_op *op)
{
	return weft_container(op, struct weft_rma_op, rndv.op);
}

/*
 * Whether @op's payload travels in the request or the result. An atomic's old
 * value must, however low the eager limit is.
 */
static inline bool weft_rma_is_short(const struct weft_conn *conn,
				     const struct weft_op *op)
{
	return op->result.len <= weft_max(conn->eager_limit, sizeof(uint64_t));
}

static inline bool weft_atomic_kind_known(uint64_t kind)
{
	return kind >= WEFT_ATOMIC_ADD && kind <= WEFT_ATOMIC_COMPARE_SWAP;
}

#endif
