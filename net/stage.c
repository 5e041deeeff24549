// SPDX-License-Identifier: BSD-3-Clause
/*
 * Staging device buffers.
 *
 * A chunk whose slot waits for a peer, to take its bytes or to send more, is
 * resting. Some slots never rest: a chunk that would take one of them lies on
 * the heap instead. So a peer that stalls cannot starve the others, and a
 * chunk that waits for a slot waits for the device alone.
 */
#include "net/stage.h"

#include <errno.h>

#include "net/direct.h"
#include "net/worker.h"

enum {
	MAX_RESTING = WEFT_STAGE_SLOTS * 3 / 4,
	AHEAD = 4 * WEFT_STAGE_CHUNK,
};

struct chunk {
	struct weft_list in_stage;
	struct weft_list in_pool;
	struct weft_stage *stage;
	size_t offset;
	size_t len; /* zero for a fetch */
	char *bytes;
	bool pinned;
	uint8_t slot; /* if so */
	bool moving;  /* counted in its operation's copies */
	unsigned int batches;
	int status;
};

static struct weft_stage_pool *pool_of(const struct weft_stage *stage)
{
	return &stage->worker->staging;
}

static bool is_send(const struct weft_stage *stage)
{
	return stage->op->flags & WEFT_OP_SEND;
}

static struct chunk *first_chunk(const struct weft_stage *stage)
{
	return weft_list_empty(&stage->chunks)
		       ? NULL
		       : weft_container(stage->chunks.next, struct chunk,
					in_stage);
}

static void fail(struct weft_stage *stage, int status)
{
	if (!stage->status)
		stage->status = status;
}

static struct chunk *new_chunk(struct weft_stage *stage)
{
	struct chunk *chunk =
		weft_zalloc(stage->worker->host.env, sizeof(*chunk));

	if (!chunk)
		return NULL;
	weft_list_init(&chunk->in_stage);
	weft_list_init(&chunk->in_pool);
	chunk->stage = stage;
	return chunk;
}

/* Return: the next chunk of the message, or NULL if that failed the stage. */
static struct chunk *next_chunk(struct weft_stage *stage)
{
	struct weft_host *host = &stage->worker->host;
	struct chunk *chunk = NULL;

	if (host->gpu.pool ||
	    !weft_gpu_map_pool(&host->gpu, WEFT_STAGE_SLOTS * WEFT_STAGE_CHUNK))
		chunk = new_chunk(stage);
	if (!chunk) {
		fail(stage, -ENOMEM);
		return NULL;
	}
	if (!stage->covered) {
		host->counters[WEFT_COUNTER_STAGED]++;
		weft_direct_explain(stage->op);
	}
	chunk->offset = stage->covered;
	chunk->len = weft_min(stage->op->result.len - stage->covered,
			      WEFT_STAGE_CHUNK);
	stage->covered += chunk->len;
	weft_list_append(&stage->chunks, &chunk->in_stage);
	return chunk;
}

static void drop_bytes(struct chunk *chunk)
{
	struct weft_stage_pool *pool = pool_of(chunk->stage);

	if (chunk->pinned)
		pool->free[pool->free_count++] = chunk->slot;
	else
		chunk->stage->worker->host.env->free(chunk->bytes);
	chunk->bytes = NULL;
	chunk->pinned = false;
}

/* Move @chunk, with any bytes that it has, to a free slot or to the heap. */
static bool relocate(struct chunk *chunk, bool pinned)
{
	const struct weft_host *host = &chunk->stage->worker->host;
	struct weft_stage_pool *pool = pool_of(chunk->stage);
	char *bytes;

	if (pinned) {
		chunk->slot = pool->free[--pool->free_count];
		bytes = host->gpu.pool + chunk->slot * WEFT_STAGE_CHUNK;
	} else {
		bytes = host->env->alloc(chunk->len);
	}
	if (!bytes) {
		fail(chunk->stage, -ENOMEM);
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

static void free_chunk(struct chunk *chunk)
{
	pool_of(chunk->stage)->resting -= chunk->pinned && !chunk->moving;
	drop_bytes(chunk);
	weft_list_remove(&chunk->in_stage);
	chunk->stage->worker->host.env->free(chunk);
}

static void count_moving(struct chunk *chunk)
{
	chunk->moving = true;
	chunk->stage->op->copies++;
	chunk->stage->worker->copies++;
}

static void start(struct chunk *chunk)
{
	struct weft_stage *stage = chunk->stage;
	struct weft_rows rows = {
		.gpu = &stage->worker->host.gpu,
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
		struct chunk *chunk = weft_container(pool->waiting.next,
						     struct chunk, in_pool);

		weft_list_remove(&chunk->in_pool);
		pool->backlog -= chunk->bytes ? chunk->len : 0;
		relocate(chunk, true);
		start(chunk);
	}
}

/* Hand @chunk to the device, at once or when there is a slot. */
static void submit(struct chunk *chunk)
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

static void copy_out(struct weft_stage *stage, size_t until)
{
	until = weft_min(until, stage->op->result.len);
	while (!stage->status && stage->covered < until) {
		struct chunk *chunk = next_chunk(stage);

		if (chunk)
			submit(chunk);
	}
}

WEFT_APART void weft_stage_prefetch(struct weft_op *op)
{
	if (pool_of(op->stage)->free_count > WEFT_STAGE_SLOTS / 2)
		copy_out(op->stage, 1);
}

WEFT_APART bool weft_stage_ready(struct weft_op *op)
{
	struct weft_stage *stage = op->stage;
	const struct chunk *first = first_chunk(stage);

	copy_out(stage, (first ? first->offset : stage->covered) + AHEAD);
	/* The peer pulls what it was sent already. */
	if (!first_chunk(stage))
		fail(stage, -EPROTO);
	return stage->status || !first_chunk(stage)->moving;
}

static ssize_t pack(void *state, size_t offset, void *to, size_t len)
{
	struct weft_stage *stage = state;
	struct chunk *chunk = first_chunk(stage);

	if (stage->status)
		return -1;
	offset -= chunk->offset;
	len = weft_min(len, chunk->len - offset);
	memcpy(to, chunk->bytes + offset, len);
	if (offset + len == chunk->len)
		free_chunk(chunk);
	return (ssize_t)len;
}

/* Bytes that arrive cannot wait, so without a slot they go to the heap. */
static struct chunk *chunk_to_fill(struct weft_stage *stage)
{
	struct weft_stage_pool *pool = pool_of(stage);
	struct chunk *chunk = first_chunk(stage);

	if (chunk)
		return chunk;
	chunk = next_chunk(stage);
	if (!chunk ||
	    !relocate(chunk, pool->free_count && pool->resting < MAX_RESTING &&
				     weft_list_empty(&pool->waiting)))
		return NULL;
	pool->resting += chunk->pinned;
	return chunk;
}

/* A failure is kept for weft_stage_end(), and the rest is dropped. */
static int unpack(void *state, size_t offset, const void *from, size_t len)
{
	struct weft_stage *stage = state;

	for (size_t done = 0; done < len && !stage->status;) {
		struct chunk *chunk = chunk_to_fill(stage);
		size_t at, part;

		if (!chunk)
			break;
		at = offset + done - chunk->offset;
		part = weft_min(len - done, chunk->len - at);
		memcpy(chunk->bytes + at, (const char *)from + done, part);
		done += part;
		if (at + part == chunk->len) {
			weft_list_remove(&chunk->in_stage);
			submit(chunk);
		}
	}
	return 0;
}

int weft_stage_fetch(struct weft_op *op, uint64_t address,
		     const struct weft_gpu_ticket *ticket)
{
	struct weft_stage *stage = op->stage;
	struct weft_gpu *gpu = &stage->worker->host.gpu;
	struct chunk *chunk = new_chunk(stage);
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
	err = ticket ? gpu->ops->fetch(gpu, &batch, op->peer->by_id.key, ticket)
		     : gpu->ops->copy(gpu, &batch);
	if (err) {
		free_chunk(chunk);
		return err;
	}
	chunk->batches = 1;
	count_moving(chunk);
	return 0;
}

/*
 * The look takes the dynamic linker's lock, whose holder may be a constructor
 * that waits for the guard. Return: whether it let go of the guard.
 */
static bool look(struct weft_worker *worker)
{
	struct weft_gpu *gpu = &worker->host.gpu;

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
	return weft_rows_locate(&worker->host.gpu, &user, len);
}

WEFT_APART bool weft_stage_surely_host(struct weft_worker *worker,
				       const void *base, size_t len)
{
	struct weft_gpu_memory memory;

	return !look(worker) &&
	       !(len && weft_gpu_locate(&worker->host.gpu, base, &memory));
}

WEFT_APART bool weft_stage_begin(struct weft_worker *worker, struct weft_op *op)
{
	struct weft_stage *stage = worker->host.env->alloc(sizeof(*stage));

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
	weft_rows_locate(&worker->host.gpu, &stage->user, op->result.len);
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
	weft_list_for_each_safe(node, &stage->chunks)
		free_chunk(weft_container(node, struct chunk, in_stage));
	op->stage = NULL;
	stage->worker->host.env->free(stage);
}

static void settle(struct weft_worker *worker, struct chunk *chunk)
{
	struct weft_stage *stage = chunk->stage;
	struct weft_op *op = stage->op;
	const bool fetched = !chunk->len;
	const int status = chunk->status;

	weft_list_remove(&chunk->in_pool);
	op->copies--;
	worker->copies--;
	if (!fetched)
		fail(stage, status);
	if (is_send(stage)) {
		if (worker->staging.resting >= MAX_RESTING)
			relocate(chunk, false);
		worker->staging.resting += chunk->pinned;
		chunk->moving = false;
	} else {
		free_chunk(chunk);
	}
	if (op->state == WEFT_OP_DRAINING)
		weft_op_finish(worker, op, 0);
	else if (fetched)
		weft_direct_fetched(op, status);
}

WEFT_APART bool weft_stage_poll(struct weft_worker *worker)
{
	struct weft_stage_pool *pool = &worker->staging;
	struct weft_gpu *gpu = &worker->host.gpu;
	struct weft_gpu_result results[32];
	const unsigned int count =
		gpu->ops->poll(gpu, results, WEFT_COUNT(results));
	const bool any = count || !weft_list_empty(&pool->done);

	for (unsigned int i = 0; i < count; i++) {
		struct chunk *chunk = results[i].cookie;

		if (!chunk->status)
			chunk->status = results[i].status;
		if (!--chunk->batches)
			weft_list_append(&pool->done, &chunk->in_pool);
	}
	weft_list_for_each_safe(node, &pool->done)
		settle(worker, weft_container(node, struct chunk, in_pool));
	start_waiting(pool);
	return any;
}

int weft_stage_open(struct weft_worker *worker, weft_gpu_backend *backend)
{
	struct weft_stage_pool *pool = &worker->staging;
	struct weft_host *host = &worker->host;

	for (; pool->free_count < WEFT_STAGE_SLOTS; pool->free_count++)
		pool->free[pool->free_count] = (uint8_t)pool->free_count;
	weft_list_init(&pool->waiting);
	weft_list_init(&pool->done);
	host->gpu.guard = &worker->guard;
	host->gpu.env = host->env;
	host->gpu.log = &host->log;
	host->gpu.settings = &host->settings;
	weft_undo_push(&host->undo, weft_gpu_close, &host->gpu);
	return weft_gpu_open(&host->gpu, backend);
}
