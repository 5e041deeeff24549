/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Staging device buffers through a pool of pinned host memory.
 *
 * The operation's buffer becomes a stream over chunks of the message, so the
 * protocol packs and unpacks as ever. A send's chunks are copied out ahead of
 * need, and a receive's are copied in as they fill.
 */
#ifndef WEFT_NET_STAGE_H
#define WEFT_NET_STAGE_H

#include "net/op.h"
#include "net/rows.h"

#define WEFT_STAGE_CHUNK (128 * WEFT_KIB)
#define WEFT_STAGE_SLOTS 128
#define WEFT_STAGE_BACKLOG WEFT_MIB

struct weft_stage {
	struct weft_layout stream;
	struct weft_scattered user;
	struct weft_worker *worker;
	struct weft_op *op;
	struct weft_list chunks; /* a send's, or the one that a receive fills */
	size_t covered;		 /* by the chunks made so far */
	int status;
	bool shared;	/* offered with a ticket */
	bool explained; /* why it takes no direct route */
};

struct weft_stage_pool {
	uint8_t free[WEFT_STAGE_SLOTS];
	unsigned int free_count;
	unsigned int resting;	  /* slots that wait for a peer */
	struct weft_list waiting; /* chunks, for a slot */
	struct weft_list done;
	size_t backlog; /* bytes that have arrived and wait for a slot */
};

/* Opens the accelerator layer too. Pushes its undo steps. */
int weft_stage_open(struct weft_worker *worker, weft_gpu_backend *backend);

/* These may let go of the guard for a while; the second then says no. */
bool weft_stage_needed(struct weft_worker *worker, const void *base, size_t len,
		       const struct weft_layout *layout);
bool weft_stage_surely_host(struct weft_worker *worker, const void *base,
			    size_t len);

/* Take over @op's device buffer. Return: false if that has failed @op. */
bool weft_stage_begin(struct weft_worker *worker, struct weft_op *op);

/* Start on a send's first chunk, if the pool has plenty of room. */
void weft_stage_prefetch(struct weft_op *op);

/* Keep a send's copies going. Return: whether its next chunk can be packed. */
bool weft_stage_ready(struct weft_op *op);

/*
 * Copy a receive's whole message from @address on a device of this node: the
 * peer's if there is a @ipc_handle, else ours. weft_direct_fetched() follows.
 */
int weft_stage_fetch(struct weft_op *op, uint64_t address,
		     const struct weft_gpu_ipc_handle *ipc_handle);

/* As @op finishes, with no copy under way. */
void weft_stage_end(struct weft_op *op);

/* Return: whether any copy has finished. */
bool weft_stage_poll(struct weft_worker *worker);

#endif
