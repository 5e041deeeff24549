// SPDX-License-Identifier: BSD-3-Clause
/* Telling device buffers from others, and making streams of them. */
#include "net/stage.h"

#include <errno.h>

#include "net/chunk.h"
#include "net/worker.h"

enum {
	AHEAD = 4 * WEFT_STAGE_CHUNK
};

static void copy_out(struct weft_stage *stage, size_t until)
{
	until = weft_min(until, stage->op->result.len);
	while (!stage->status && stage->covered < until) {
		struct weft_chunk *chunk = weft_chunk_next(stage);

		if (chunk)
			weft_chunk_submit(chunk);
	}
}

WEFT_APART void weft_stage_prefetch(struct weft_op *op)
{
	if (op->stage->worker->staging.free_count > WEFT_STAGE_SLOTS / 2)
		copy_out(op->stage, 1);
}

WEFT_APART bool weft_stage_ready(struct weft_op *op)
{
	struct weft_stage *stage = op->stage;
	const struct weft_chunk *first = weft_chunk_first(stage);

	copy_out(stage, (first ? first->offset : stage->covered) + AHEAD);
	/* The peer pulls what it was sent already. */
	if (!weft_chunk_first(stage))
		weft_stage_fail(stage, -EPROTO);
	return stage->status || !weft_chunk_first(stage)->moving;
}

static ssize_t pack(void *state, size_t offset, void *to, size_t len)
{
	struct weft_stage *stage = state;
	struct weft_chunk *chunk = weft_chunk_first(stage);

	if (stage->status)
		return -1;
	offset -= chunk->offset;
	len = weft_min(len, chunk->len - offset);
	memcpy(to, chunk->bytes + offset, len);
	if (offset + len == chunk->len)
		weft_chunk_free(chunk);
	return (ssize_t)len;
}

/* A failure is kept for weft_stage_end(), and the rest is dropped. */
static int unpack(void *state, size_t offset, const void *from, size_t len)
{
	struct weft_stage *stage = state;

	for (size_t done = 0; done < len && !stage->status;) {
		struct weft_chunk *chunk = weft_chunk_to_fill(stage);
		size_t at, part;

		if (!chunk)
			break;
		at = offset + done - chunk->offset;
		part = weft_min(len - done, chunk->len - at);
		memcpy(chunk->bytes + at, (const char *)from + done, part);
		done += part;
		if (at + part == chunk->len) {
			weft_list_remove(&chunk->in_stage);
			weft_chunk_submit(chunk);
		}
	}
	return 0;
}

/*
 * The look takes the dynamic linker's lock, whose holder may be a constructor
 * that waits for the guard. Return: whether it let go of the guard.
 */
static bool look(struct weft_worker *worker)
{
	struct weft_gpu *gpu = &worker->ctx.gpu;

	if (!weft_gpu_look_due(gpu))
		return false;
	weft_worker_leave(worker);
	gpu->ops->look(gpu);
	/* This thread has just held it, so this cannot fail. */
	weft_worker_enter(worker);
	return true;
}

WEFT_APART bool weft_stage_needed(struct weft_worker *worker, const void *base,
				  size_t len, const struct weft_layout *layout)
{
	struct weft_scattered user = { .buffer = { .base = (char *)base,
						   .layout = layout } };

	look(worker);
	return weft_rows_locate(&worker->ctx.gpu, &user, len);
}

WEFT_APART bool weft_stage_surely_host(struct weft_worker *worker,
				       const void *base, size_t len)
{
	struct weft_gpu_memory memory;

	return !look(worker) &&
	       !(len && weft_gpu_locate(&worker->ctx.gpu, base, &memory));
}

WEFT_APART bool weft_stage_begin(struct weft_worker *worker, struct weft_op *op)
{
	struct weft_stage *stage = worker->ctx.env->alloc(sizeof(*stage));

	if (!stage) {
		op->result.len = 0;
		weft_op_finish(worker, op, -ENOMEM);
		return false;
	}
	*stage = (struct weft_stage){
		.stream = { .size = sizeof(stage->stream),
			    .kind = WEFT_LAYOUT_STREAM,
			    .pack = pack,
			    .unpack = unpack,
			    .state = stage },
		.user.buffer = op->buffer,
		.worker = worker,
		.op = op,
	};
	weft_list_init(&stage->chunks);
	weft_rows_locate(&worker->ctx.gpu, &stage->user, op->result.len);
	op->buffer.layout = &stage->stream;
	op->stage = stage;
	return true;
}

void weft_stage_end(struct weft_op *op)
{
	struct weft_stage *stage = op->stage;
	const int status = op->result.status;

	/* An earlier failure stands, as weft_cancel() has promised. */
	if (stage->status && (!status || status == -EMSGSIZE || status == -EIO))
		op->result.status = stage->status;
	weft_list_for_each_entry(struct weft_chunk, chunk, &stage->chunks,
				 in_stage)
		weft_chunk_free(chunk);
	op->stage = NULL;
	stage->worker->ctx.env->free(stage);
}
