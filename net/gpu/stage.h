/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Staging device buffers through a pool of pinned host memory.
 *
 * A stage replaces an operation's buffer with a stream over chunks of the
 * message, so the protocols pack and unpack it like any other. A send's chunks
 * are copied from the device ahead of need, and a receive's are copied to the
 * device as they fill. direct.h has the routes that avoid these copies.
 */
#ifndef WEFT_NET_GPU_STAGE_H
#define WEFT_NET_GPU_STAGE_H

#include "net/conn/op.h"
#include "net/gpu/rows.h"

#define WEFT_STAGE_CHUNK (128 * WEFT_KIB)
#define WEFT_STAGE_SLOTS 128
/* With more than this waiting for a slot, progress takes in no packets. */
#define WEFT_STAGE_BACKLOG WEFT_MIB

/* This folder's part of a worker. The pool has one slot for each chunk. */
struct weft_staging {
	size_t copies;	/* chunks that wait for a slot or for the device */
	size_t backlog; /* bytes that have arrived and wait for a slot */
	struct weft_transport *transport;
	uint8_t free[WEFT_STAGE_SLOTS];
	unsigned int free_count;
	unsigned int idle;	  /* slots that wait for a peer: see chunk.c */
	struct weft_list waiting; /* chunks without a slot */
	struct weft_list done;	  /* chunks whose copies have ended */
};

/* This folder's part of an operation whose buffer is on a device. */
struct weft_stage {
	struct weft_buffer_proxy proxy;
	struct weft_layout stream;
	struct weft_device_buffer user;
	struct weft_staging *staging;
	struct weft_op *op;
	struct weft_list chunks; /* a send's, or the one that a receive fills */
	size_t covered;		 /* bytes in the chunks made so far */
	int status;
	bool shared;	/* the peer has been given an IPC handle */
	bool explained; /* the log has said why it takes no direct route */
	void (*fetched)(struct weft_op *op, bool worked); /* see direct.h */
};

/* Opens the accelerator layer too. Pushes its undo steps. */
int weft_staging_open(struct weft_staging *staging,
		      struct weft_transport *transport,
		      struct weft_guard *guard, weft_gpu_backend *backend);

/* Act on the copies that have ended. Return: whether there were any. */
bool weft_staging_poll(struct weft_staging *staging);

/* Whether any of a buffer's first @len bytes are on a device. */
bool weft_stage_needed(struct weft_gpu *gpu, const void *base, size_t len,
		       const struct weft_layout *layout);

/* Take over @op's device buffer. Return: false if that has failed @op. */
bool weft_stage_begin(struct weft_staging *staging, struct weft_op *op);

/* Start to copy a send's first chunk, if the pool has plenty of room. */
void weft_stage_prefetch(struct weft_stage *stage);

/* Keep a send's copies going. Return: whether its next chunk has come. */
bool weft_stage_ready(struct weft_stage *stage);

/* Return: NULL if @op's buffer is in host memory. */
static inline struct weft_stage *weft_stage_of(const struct weft_op *op)
{
	return (struct weft_stage *)op->proxy;
}

/* Ask before packing from any source. Return: false for "not yet". */
static inline bool weft_can_pack(struct weft_op *op)
{
	return weft_likely(!op->proxy) || weft_stage_ready(weft_stage_of(op));
}

static inline struct weft_context *
weft_stage_ctx(const struct weft_stage *stage)
{
	return &stage->staging->transport->ctx;
}

#endif
