// SPDX-License-Identifier: BSD-3-Clause
/* Choosing a direct route for a device buffer, or saying why there is none. */
#include "net/direct.h"

#include "net/worker.h"

static bool is_local(const struct weft_path *path)
{
	return path->ops->id == WEFT_PATH_SELF ||
	       path->ops->id == WEFT_PATH_SHM;
}

/* Return: what on our side rules out a direct route, or NULL. */
static const char *obstacle(const struct weft_op *op,
			    const struct weft_path *path)
{
	const struct weft_scattered *user = &op->stage->user;

	if (path->ctx->settings.gpu == WEFT_GPU_STAGING)
		return "WEFT_GPU=staging";
	if (user->buffer.layout)
		return "the buffer is not contiguous";
	/* Any kind of memory can take a copy. */
	if (is_local(path) && !(op->flags & WEFT_OP_SEND))
		return NULL;
	if (user->memory.unfit)
		return user->memory.unfit;
	if (!weft_gpu_holds(&user->memory, op->buffer.base, op->result.len))
		return "the buffer is not within one allocation";
	if (is_local(path))
		return NULL;
	if (!path->cache || !path->max_read)
		return "the path cannot read from a peer's memory";
	return path->cache->gpu_refusal;
}

/* Return: false, as in "no direct route". */
static bool staged_because(struct weft_op *op, const char *why)
{
	if (!op->stage->explained)
		weft_gpu_say(
			&op->stage->worker->ctx.gpu, WEFT_LOG_INFO,
			"GPU buffers are staged through host memory: ", why);
	op->stage->explained = true;
	return false;
}

void weft_direct_explain(struct weft_op *op)
{
	const struct weft_conn *conn = op->peer->conn;
	const char *why;

	if (!conn || !conn->connected || op->result.len <= conn->eager_limit)
		return;
	why = obstacle(op, conn->link->path);
	staged_because(op, why ? why
			       : "the other side's buffer or path allows no "
				 "direct route");
}

WEFT_APART bool weft_direct_register(struct weft_conn *conn, struct weft_op *op,
				     enum weft_mr_access access)
{
	struct weft_path *path = conn->link->path;

	if (is_local(path))
		return false;
	if (op->flags & WEFT_OP_REGISTERED || obstacle(op, path))
		return op->mr;
	op->flags |= WEFT_OP_REGISTERED;
	op->mr = weft_cache_get_gpu(path->cache, &op->stage->user.memory,
				    op->buffer.base, op->result.len, access);
	return op->mr || staged_because(op, weft_last_error());
}

WEFT_APART void weft_direct_arrived(struct weft_op *op)
{
	struct weft_gpu *gpu = &op->stage->worker->ctx.gpu;

	op->stage->status = gpu->ops->flush(gpu, &op->stage->user.memory);
}

WEFT_APART bool weft_direct_share(struct weft_conn *conn, struct weft_op *op,
				  void *to)
{
	const struct weft_path *path = conn->link->path;
	struct weft_gpu *gpu = &path->ctx->gpu;
	struct weft_gpu_ipc_handle ipc_handle = { 0 };

	/* A put's target is host memory. */
	if (!is_local(path) || op->flags & WEFT_OP_ACCESS || obstacle(op, path))
		return false;
	if (path->ops->id != WEFT_PATH_SELF &&
	    gpu->ops->share(gpu, &op->stage->user.memory, &ipc_handle))
		return staged_because(op, weft_last_error());
	memcpy(to, &ipc_handle, sizeof(ipc_handle));
	op->stage->shared = true;
	return true;
}

WEFT_APART bool weft_direct_fetch(struct weft_op *op,
				  const struct weft_message *message)
{
	const struct weft_path *path = message->keyed_for;
	struct weft_gpu_ipc_handle ipc_handle;

	if (!is_local(path) || obstacle(op, path))
		return false;
	memcpy(&ipc_handle, message->ipc_handle, sizeof(ipc_handle));
	return !weft_stage_fetch(
		       op, message->offer.address,
		       path->ops->id == WEFT_PATH_SELF ? NULL : &ipc_handle) ||
	       staged_because(op, weft_last_error());
}

void weft_direct_fetched(struct weft_op *op, int status)
{
	struct weft_conn *conn = op->peer->conn;
	struct weft_context *ctx = &conn->worker->ctx;

	if (status) {
		staged_because(op, "a copy between devices failed");
	} else {
		op->moved = op->result.len;
		ctx->counters[WEFT_COUNTER_GPU_IPC]++;
		weft_gpu_say(&ctx->gpu, WEFT_LOG_INFO, "GPU buffers go by ",
			     WEFT_GPU_SHARING);
	}
	/* The rest, which may be nothing: see wire.h. */
	weft_conn_park(conn, op, WEFT_OP_TO_PULL);
}
