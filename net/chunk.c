// SPDX-License-Identifier: BSD-3-Clause
/*
 * Sharing out the slots of the pinned pool, and running the copies.
 *
 * A chunk whose slot waits for a peer, to take its bytes or to send more, is
 * resting. Some slots never rest: a chunk that would take one of them lies on
 * the heap instead. So a peer that stalls cannot starve the others, and a
 * chunk that waits for a slot waits for the device alone.
 */
#include "net/chunk.h"

#include <errno.h>

#include "net/direct.h"
#include "net/worker.h"

enum {
	MAX_RESTING = WEFT_STAGE_SLOTS * 3 / 4
};

static bool is_send(const struct weft_stage *stage)
{
	return stage->op->flags & WEFT_OP_SEND;
}

static struct weft_stage_pool *pool_of(const struct weft_stage *stage)
{
	return &stage->worker->staging;
}

static struct weft_chunk *new_chunk(struct weft_stage *stage)
{
	struct weft_chunk *chunk =
		weft_zalloc(stage->worker->ctx.env, sizeof(*chunk));

	if (!chunk)
		return NULL;
	weft_list_init(&chunk->in_stage);
	weft_list_init(&chunk->in_pool);
	chunk->stage = stage;
	return chunk;
}

struct weft_chunk *weft_chunk_next(struct weft_stage *stage)
{
	struct weft_context *ctx = &stage->worker->ctx;
	struct weft_chunk *chunk = NULL;

	if (ctx->gpu.pool ||
	    !weft_gpu_map_pool(&ctx->gpu, WEFT_STAGE_SLOTS * WEFT_STAGE_CHUNK))
		chunk = new_chunk(stage);
	if (!chunk) {
		weft_stage_fail(stage, -ENOMEM);
		return NULL;
	}
	if (!stage->covered) {
		ctx->counters[WEFT_COUNTER_STAGED]++;
		weft_direct_explain(stage->op);
	}
	chunk->offset = stage->covered;
	chunk->len = weft_min(stage->op->result.len - stage->covered,
			      WEFT_STAGE_CHUNK);
	stage->covered += chunk->len;
	weft_list_append(&stage->chunks, &chunk->in_stage);
	return chunk;
}

static void drop_bytes(struct weft_chunk *chunk)
{
	struct weft_stage_pool *pool = pool_of(chunk->stage);

	if (chunk->pinned)
		pool->free[pool->free_count++] = chunk->slot;
	else
		chunk->stage->worker->ctx.env->free(chunk->bytes);
	chunk->bytes = NULL;
	chunk->pinned = false;
}

/* Move @chunk, with any bytes that it has, to a free slot or to the heap. */
static bool relocate(struct weft_chunk *chunk, bool pinned)
{
	const struct weft_context *ctx = &chunk->stage->worker->ctx;
	struct weft_stage_pool *pool = pool_of(chunk->stage);
	char *bytes;

	if (pinned) {
		chunk->slot = pool->free[--pool->free_count];
		bytes = ctx->gpu.pool + chunk->slot * WEFT_STAGE_CHUNK;
	} else {
		bytes = ctx->env->alloc(chunk->len);
	}
	if (!bytes) {
		weft_stage_fail(chunk->stage, -ENOMEM);
		drop_bytes(chunk);
		return false;
	}
	if (chunk->bytes)
		memcpy(bytes, chunk->bytes, chunk->len);
	drop_bytes(chunk);
	chunk->bytes = bytes;
	chunk->pinned = pinned;
	return true;
}

void weft_chunk_free(struct weft_chunk *chunk)
{
	pool_of(chunk->stage)->resting -= chunk->pinned && !chunk->moving;
	drop_bytes(chunk);
	weft_list_remove(&chunk->in_stage);
	chunk->stage->worker->ctx.env->free(chunk);
}

static void count_moving(struct weft_chunk *chunk)
{
	chunk->moving = true;
	chunk->stage->op->copies++;
	chunk->stage->worker->copies++;
}

static void start(struct weft_chunk *chunk)
{
	struct weft_stage *stage = chunk->stage;
	struct weft_rows rows = {
		.gpu = &stage->worker->ctx.gpu,
		.user = &stage->user,
		.way = is_send(stage) ? WEFT_GPU_TO_HOST : WEFT_GPU_TO_DEVICE,
		.cookie = chunk,
	};

	chunk->status =
		weft_rows_copy(&rows, chunk->offset, chunk->bytes, chunk->len);
	chunk->batches = rows.batches;
	if (!chunk->batches)
		weft_list_append(&pool_of(stage)->done, &chunk->in_pool);
}

static void start_waiting(struct weft_stage_pool *pool)
{
	while (pool->free_count && !weft_list_empty(&pool->waiting)) {
		struct weft_chunk *chunk = weft_container(
			pool->waiting.next, struct weft_chunk, in_pool);

		weft_list_remove(&chunk->in_pool);
		pool->backlog -= chunk->bytes ? chunk->len : 0;
		relocate(chunk, true);
		start(chunk);
	}
}

void weft_chunk_submit(struct weft_chunk *chunk)
{
	struct weft_stage_pool *pool = pool_of(chunk->stage);

	count_moving(chunk);
	if (chunk->pinned) {
		pool->resting--;
		start(chunk);
		return;
	}
	pool->backlog += chunk->bytes ? chunk->len : 0;
	weft_list_append(&pool->waiting, &chunk->in_pool);
	start_waiting(pool);
}

struct weft_chunk *weft_chunk_to_fill(struct weft_stage *stage)
{
	struct weft_stage_pool *pool = pool_of(stage);
	struct weft_chunk *chunk = weft_chunk_first(stage);

	if (chunk)
		return chunk;
	chunk = weft_chunk_next(stage);
	if (!chunk ||
	    !relocate(chunk, pool->free_count && pool->resting < MAX_RESTING &&
				     weft_list_empty(&pool->waiting)))
		return NULL;
	pool->resting += chunk->pinned;
	return chunk;
}

int weft_stage_fetch(struct weft_op *op, uint64_t address,
		     const struct weft_gpu_ipc_handle *ipc_handle)
{
	struct weft_stage *stage = op->stage;
	struct weft_gpu *gpu = &stage->worker->ctx.gpu;
	struct weft_chunk *chunk = new_chunk(stage);
	const struct weft_gpu_copy copy = {
		.to = op->buffer.base,
		.from = (const char *)(uintptr_t)address,
		.len = op->result.len,
		.rows = 1,
	};
	const struct weft_gpu_batch batch = { &stage->user.memory,
					      WEFT_GPU_TO_PEER, &copy, 1,
					      chunk };
	int err;

	if (!chunk)
		return weft_fail_memory();
	err = ipc_handle ? gpu->ops->fetch(gpu, &batch, op->peer->by_id.key,
					   ipc_handle)
			 : gpu->ops->copy(gpu, &batch);
	if (err) {
		weft_chunk_free(chunk);
		return err;
	}
	chunk->batches = 1;
	count_moving(chunk);
	return 0;
}

static void settle(struct weft_worker *worker, struct weft_chunk *chunk)
{
	struct weft_stage *stage = chunk->stage;
	struct weft_op *op = stage->op;
	const bool fetched = !chunk->len;
	const int status = chunk->status;

	weft_list_remove(&chunk->in_pool);
	op->copies--;
	worker->copies--;
	if (!fetched)
		weft_stage_fail(stage, status);
	if (is_send(stage)) {
		if (worker->staging.resting >= MAX_RESTING)
			relocate(chunk, false);
		worker->staging.resting += chunk->pinned;
		chunk->moving = false;
	} else {
		weft_chunk_free(chunk);
	}
	if (op->state == WEFT_OP_DRAINING)
		weft_op_finish(worker, op, 0);
	else if (fetched)
		weft_direct_fetched(op, status);
}

WEFT_APART bool weft_stage_poll(struct weft_worker *worker)
{
	struct weft_stage_pool *pool = &worker->staging;
	struct weft_gpu *gpu = &worker->ctx.gpu;
	struct weft_gpu_result results[32];
	const unsigned int count =
		gpu->ops->poll(gpu, results, WEFT_COUNT(results));
	const bool any = count || !weft_list_empty(&pool->done);

	for (unsigned int i = 0; i < count; i++) {
		struct weft_chunk *chunk = results[i].cookie;

		if (!chunk->status)
			chunk->status = results[i].status;
		if (!--chunk->batches)
			weft_list_append(&pool->done, &chunk->in_pool);
	}
	weft_list_for_each_entry(struct weft_chunk, chunk, &pool->done, in_pool)
		settle(worker, chunk);
	start_waiting(pool);
	return any;
}

int weft_stage_open(struct weft_worker *worker, weft_gpu_backend *backend)
{
	struct weft_stage_pool *pool = &worker->staging;
	struct weft_context *ctx = &worker->ctx;

	for (; pool->free_count < WEFT_STAGE_SLOTS; pool->free_count++)
		pool->free[pool->free_count] = (uint8_t)pool->free_count;
	weft_list_init(&pool->waiting);
	weft_list_init(&pool->done);
	ctx->gpu.guard = &worker->guard;
	ctx->gpu.env = ctx->env;
	ctx->gpu.log = &ctx->log;
	ctx->gpu.settings = &ctx->settings;
	weft_undo_push(&ctx->undo, weft_gpu_close, &ctx->gpu);
	return weft_gpu_open(&ctx->gpu, backend);
}
