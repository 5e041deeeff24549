/* SPDX-License-Identifier: BSD-3-Clause */
/* Operations, and the messages that wait for one. */
#ifndef WEFT_NET_OP_H
#define WEFT_NET_OP_H

#include <weft.h>

#include "core/list.h"
#include "core/pool.h"
#include "net/buffer.h"
#include "net/wire.h"

struct weft_path;

/* The state says which list an operation is on. */
enum weft_op_state {
	WEFT_OP_POSTED, /* a match bin, or the wildcard list */

	/* Its connection's outbox: the next step is one record. */
	WEFT_OP_TO_SEND,
	WEFT_OP_TO_ASK,
	WEFT_OP_TO_PULL, /* from here on, the peer knows of it */
	WEFT_OP_TO_ANSWER,
	WEFT_OP_TO_REPLY,

	/* Its connection's streams: the next step is bulk data. */
	WEFT_OP_TO_STREAM,
	WEFT_OP_TO_READ,

	/* Its connection's awaiting list: the next step is not ours. */
	WEFT_OP_OFFERED,
	WEFT_OP_FILLING,
	WEFT_OP_READING,
	WEFT_OP_ASKED,
	WEFT_OP_AHEAD, /* has offered all the pieces that it may */

	WEFT_OP_QUEUED, /* its connection's accesses that have not begun */

	/* No list: it ends when certain others have. */
	WEFT_OP_FLUSHING,
	WEFT_OP_CLOSING,

	/* The worker's stalled list. */
	WEFT_OP_BEHIND_PULL, /* its message is still being pulled */
	WEFT_OP_DRAINING,    /* over, but a device still uses the buffer */

	WEFT_OP_COMPLETE, /* the worker's completions */
	WEFT_OP_NSTATES,
};

/* Flags beside the public ones. */
enum {
	WEFT_OP_SEND = 1 << 16,
	WEFT_OP_REGISTERED = 1 << 18, /* or has tried to */
	WEFT_OP_INTERNAL = 1 << 19,   /* pulls @result.message into memory */
	WEFT_OP_ACCESS = 1 << 24,     /* ours, to the peer's region */
	WEFT_OP_BEGUN = 1 << 25,      /* such a one, counted in the window */
	WEFT_OP_SERVED = 1 << 26,     /* the peer's, to our region */
	WEFT_OP_IN_PIECES = 1 << 27,  /* or willing to be */
	WEFT_OP_PIECE = 1 << 28,      /* of @whole, and among its @copies */

	/* Those whose end is more than a completion. */
	WEFT_OP_FOLLOWED = WEFT_OP_INTERNAL | WEFT_OP_ACCESS | WEFT_OP_SERVED |
			   WEFT_OP_PIECE,
};

/* What an access asks for. */
struct weft_request {
	uint8_t type;  /* of its record */
	uint8_t flags; /* of an ATOMIC record */
	uint32_t mr;
	struct weft_place place;
	struct weft_operands operands;
};

struct weft_op {
	struct weft_slot slot;
	struct weft_list node;
	enum weft_op_state state;
	uint32_t flags;
	struct weft_peer *peer; /* holds a reference; NULL for "any" */
	uint64_t ignore;
	uint64_t order; /* among posted receives */
	uint32_t age;	/* in housekeeping rounds */
	uint16_t reads; /* in flight, as are the device's copies */
	size_t copies;
	struct weft_mr *mr;
	struct weft_stage *stage;
	struct weft_buffer buffer;

	/* Until a receive matches, @tag and @len are what it asks for. */
	struct weft_completion result;

	/* The rest is set only once it is needed. */
	size_t moved;
	uint64_t remote_op;
	uint64_t remote_address;
	uint64_t remote_key;
	uint64_t remote_more_keys;
	const struct weft_path *keyed_for;
	union {
		struct weft_op *taker; /* the receive behind an internal pull */
		struct weft_op *whole;
		/* With WEFT_OP_ACCESS, and in a flush. */
		struct {
			struct weft_list in_order;
			int failure; /* that it carries to the next flush */
			struct weft_request request;
		} access;
		/* With WEFT_OP_SERVED. */
		struct {
			struct weft_exposure *exposure; /* if in use */
			enum weft_refusal refusal;
			uint64_t old;
		} served;
	};
};

/* An arrival: on the stack while it is matched, else stored. */
struct weft_message {
	struct weft_list in_bin;
	struct weft_list in_order;
	struct weft_peer *peer; /* when stored, holds a reference */
	uint64_t tag;
	uint32_t data;
	uint16_t flags; /* WEFT_OFFER_* */
	int16_t status;
	struct weft_rts offer; /* @send is zero if no answer is due */
	const void *payload;   /* with WEFT_RTS_INLINE */
	union {
		uint64_t more_rkeys;	/* with WEFT_RTS_RKEY */
		const void *ipc_handle; /* with WEFT_RTS_IPC */
	};
	union {
		const struct weft_path *keyed_for; /* with either */
		struct weft_op *pull;		   /* with WEFT_RTS_HELD */
	};
};

static inline struct weft_op *weft_op_at(struct weft_list *node)
{
	return weft_container(node, struct weft_op, node);
}

static inline struct weft_message *weft_message_at(struct weft_list *in_order)
{
	return weft_container(in_order, struct weft_message, in_order);
}

/* End @op. A @status of zero keeps the one that it has. */
void weft_op_finish(struct weft_worker *worker, struct weft_op *op, int status);

/* Finish each operation on @list. Return: whether there was any. */
bool weft_op_fail_all(struct weft_worker *worker, struct weft_list *list,
		      int status);

/* Call @visit, which must not move them, on all unfinished operations. */
void weft_op_visit(struct weft_worker *worker,
		   void (*visit)(struct weft_op *op, void *arg), void *arg);

#endif
