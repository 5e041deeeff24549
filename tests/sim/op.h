/* SPDX-License-Identifier: BSD-3-Clause */
/* Sends and receives that check their own outcome. */
#ifndef SIM_OP_H
#define SIM_OP_H

#include "tests/sim/node.h"
#include "tests/sim/payload.h"

struct order {
	uint64_t tag;
	uint64_t ignore;
	size_t len;
	uint32_t flags;
	enum shape shape;
	bool breaks;	  /* its stream fails halfway */
	bool at_once;	  /* a receive that may return WEFT_DONE */
	struct op *claim; /* the probe whose message to receive */
};

/* A send also stands for its message, which carries @id as its data. */
struct op {
	uint32_t id;
	bool is_send;
	struct node *owner;
	struct node *other; /* NULL for any sender */
	struct order order;
	struct payload payload;
	weft_op_t handle;
	bool cancelled;
	bool cancel_asked; /* of its receiver */
	bool done;
	int status;
	uint64_t done_at;
	struct weft_message *claimed;

	/* For what is no message, and so unknown to the reference. */
	void (*complete)(struct op *op, const struct weft_completion *result);

	/* The reference matcher's. */
	struct weft_list node;
	struct op *match;
	bool arrived;
	bool dropped; /* by a CANCEL */
	bool taken;   /* by a receive that is no probe */
};

extern struct op **all_ops;
extern uint32_t op_count;

/* Each adds the peer if need be. One that is refused is done at once. */
struct op *op_send(struct node *node, struct node *to, struct order order);
struct op *op_recv(struct node *node, struct node *from, struct order order);
void op_cancel(struct op *op);
void op_cancel_remote(struct op *op);

/* Add @other if need be. NULL stands for any peer. */
int op_handle_of(struct node *node, const struct node *other,
		 weft_peer_t *handle);

void op_complete(struct node *node, const struct weft_completion *completion);
void op_forget_all(void);

static inline bool op_is_probe(const struct op *op)
{
	return op->order.flags & (WEFT_RECV_PEEK | WEFT_RECV_CLAIM);
}

#endif
