// SPDX-License-Identifier: BSD-3-Clause
/* Staging device buffers. */
#include "net/stage.h"

#include <errno.h>

struct weft_stage {
	struct weft_buffer user;
	bool written_back;
	char bytes[];
};

WEFT_APART bool weft_stage_needed(struct weft_worker *worker, const void *base,
				  size_t len, const struct weft_layout *layout)
{
	/* A stream's own functions know where its memory is. */
	if (!len || (layout && layout->kind == WEFT_LAYOUT_STREAM))
		return false;
	if (!layout || layout->kind != WEFT_LAYOUT_IOV)
		return weft_gpu_owns(worker->gpu, base);
	for (size_t i = 0; i < layout->iov_count; i++)
		if (layout->iov[i].iov_len &&
		    weft_gpu_owns(worker->gpu, layout->iov[i].iov_base))
			return true;
	return false;
}

static bool swap_in(struct weft_worker *worker, struct weft_op *op)
{
	const size_t size = sizeof(*op->stage) + op->result.len;

	op->stage =
		size > op->result.len ? worker->host.env->alloc(size) : NULL;
	if (!op->stage)
		return false;
	op->stage->user = op->buffer;
	op->stage->written_back = false;
	op->buffer = (struct weft_buffer){ .base = op->stage->bytes };
	worker->host.counters[WEFT_COUNTER_STAGED]++;
	return true;
}

static int copy_all(struct weft_worker *worker, struct weft_op *op)
{
	const bool sending = op->flags & WEFT_OP_SEND;

	for (size_t done = 0; done < op->result.len;) {
		const struct iovec piece = weft_buffer_piece(
			&op->stage->user, done, op->result.len - done);
		char *host = op->stage->bytes + done;
		const struct weft_gpu_copy copy = {
			.to = sending ? host : piece.iov_base,
			.from = sending ? piece.iov_base : host,
			.len = piece.iov_len,
			.cookie = op,
		};
		int err;

		done += piece.iov_len;
		/* A list may mix host and device memory. */
		if (!weft_gpu_owns(worker->gpu, piece.iov_base)) {
			memcpy(copy.to, copy.from, copy.len);
			continue;
		}
		err = worker->gpu->ops->copy(worker->gpu, &copy);
		if (err)
			return err;
		op->copies++;
		worker->copies++;
	}
	return 0;
}

void weft_stage_send(struct weft_worker *worker, struct weft_op *op)
{
	const int err = swap_in(worker, op) ? copy_all(worker, op) : -ENOMEM;

	if (err)
		weft_op_finish(worker, op, err);
}

void weft_stage_recv(struct weft_worker *worker, struct weft_op *op)
{
	if (swap_in(worker, op))
		return;
	op->result.status = -ENOMEM;
	op->result.len = 0;
}

/* A message that was cut to fit is still delivered. */
static bool has_failed(const struct weft_op *op)
{
	return op->result.status && op->result.status != -EMSGSIZE;
}

bool weft_stage_end(struct weft_worker *worker, struct weft_op *op)
{
	if (!(op->flags & WEFT_OP_SEND) && !op->stage->written_back &&
	    !has_failed(op)) {
		const int err = copy_all(worker, op);

		op->stage->written_back = true;
		if (err)
			op->result.status = err;
		if (op->copies)
			return false;
	}
	worker->host.env->free(op->stage);
	op->stage = NULL;
	return true;
}

WEFT_APART unsigned int weft_stage_poll(struct weft_worker *worker)
{
	struct weft_gpu_result results[16];
	const unsigned int count = worker->gpu->ops->poll(worker->gpu, results,
							  WEFT_COUNT(results));

	for (unsigned int i = 0; i < count; i++) {
		struct weft_op *op = results[i].cookie;

		op->copies--;
		worker->copies--;
		/* The first failure stands, as weft_cancel() has promised. */
		if (results[i].status || op->state == WEFT_OP_DRAINING)
			weft_op_finish(worker, op,
				       has_failed(op) ? 0 : results[i].status);
	}
	return count;
}
