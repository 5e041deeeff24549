// SPDX-License-Identifier: BSD-3-Clause
/*
 * A device copy costs microseconds however short it is, so segments that repeat
 * at a fixed stride go as the rows of one copy. A pattern of several segments,
 * as in an array of structs, takes one copy for each of them.
 */
#include "net/gpu/rows.h"

enum {
	MAX_PERIOD = 8,
	GOOD_ROWS = 16, /* with so many, look for no better period */
	MAX_COPIES = 64,
};

/* @period segments that repeat @rows times, @stride apart on the device. */
struct pattern {
	const struct iovec *segments;
	size_t period;
	size_t rows;
	size_t stride;
	size_t row_len;
};

struct batch {
	struct weft_gpu_memory memory;
	struct weft_gpu_copy copies[MAX_COPIES];
	size_t count;
};

static bool on_device(struct weft_gpu *gpu, struct weft_device_buffer *user,
		      const void *address)
{
	return weft_gpu_holds(&user->memory, address, 1) ||
	       weft_gpu_locate(gpu, address, &user->memory);
}

bool weft_rows_locate(struct weft_gpu *gpu, struct weft_device_buffer *user,
		      size_t len)
{
	const struct weft_layout *layout = user->buffer.layout;

	/* A stream's own functions know where its memory is. */
	if (!len || (layout && layout->kind == WEFT_LAYOUT_STREAM))
		return false;
	if (!layout || layout->kind != WEFT_LAYOUT_IOV)
		return on_device(gpu, user, user->buffer.base);
	for (const struct iovec *segment = layout->iov; len; segment++) {
		if (segment->iov_len && on_device(gpu, user, segment->iov_base))
			return true;
		len -= weft_min(len, segment->iov_len);
	}
	return false;
}

/* How far the @count @segments repeat with @period, within @len bytes. */
static struct pattern measure_repeats(const struct weft_gpu_memory *memory,
				      const struct iovec *segments,
				      size_t count, size_t period, size_t len)
{
	struct pattern found = {
		.segments = segments,
		.period = period,
		.stride = (uintptr_t)segments[period].iov_base -
			  (uintptr_t)segments[0].iov_base,
	};
	size_t i;

	for (i = 0; i < count; i++) {
		const struct iovec *segment = &segments[i];

		if (!segment->iov_len || segment->iov_len > len ||
		    segment->iov_len > found.stride ||
		    found.stride >= memory->size ||
		    !weft_gpu_holds(memory, segment->iov_base,
				    segment->iov_len))
			break;
		if (i < period)
			found.row_len += segment->iov_len;
		else if (segment->iov_len != segments[i - period].iov_len ||
			 (uintptr_t)segment->iov_base - found.stride !=
				 (uintptr_t)segments[i - period].iov_base)
			break;
		len -= segment->iov_len;
	}
	found.rows = i / period;
	return found;
}

/* The best pattern that starts with @segment and has @len bytes at most. */
static struct pattern find_pattern(const struct weft_device_buffer *user,
				   const struct iovec *segment, size_t len)
{
	const struct weft_layout *layout = user->buffer.layout;
	const struct weft_gpu_memory *memory = &user->memory;
	struct pattern best = { segment, 1, 1, 0, segment->iov_len };
	size_t count;

	if (!layout ||
	    !weft_gpu_holds(memory, segment->iov_base, segment->iov_len))
		return best;
	if (layout->kind == WEFT_LAYOUT_STRIDED) {
		const size_t behind = memory->start + memory->size -
				      (uintptr_t)segment->iov_base -
				      segment->iov_len;

		if (!layout->block || segment->iov_len != layout->block ||
		    layout->stride < (ptrdiff_t)layout->block)
			return best;
		best.stride = (size_t)layout->stride;
		best.rows =
			weft_min(len / layout->block, 1 + behind / best.stride);
		return best;
	}
	count = layout->iov_count - user->buffer.segment;
	if (segment->iov_len != layout->iov[user->buffer.segment].iov_len)
		return best;
	for (size_t period = 1;
	     period <= weft_min(MAX_PERIOD, count / 2) && best.rows < GOOD_ROWS;
	     period++) {
		const struct pattern found = measure_repeats(
			memory, &layout->iov[user->buffer.segment], count,
			period, len);

		if (found.rows > best.rows)
			best = found;
	}
	return best;
}

static int submit_batch(struct weft_rows *rows, struct batch *batch)
{
	const struct weft_gpu_batch whole = { &batch->memory, rows->direction,
					      batch->copies, batch->count,
					      rows->cookie };
	int err;

	if (!batch->count)
		return 0;
	batch->count = 0;
	err = rows->gpu->ops->copy(rows->gpu, &whole);
	rows->batches += !err;
	return err;
}

static struct weft_gpu_copy make_copy(const struct weft_rows *rows,
				      const struct pattern *pattern,
				      size_t index, char *host)
{
	const struct iovec *segment = &pattern->segments[index];
	const bool out = rows->direction == WEFT_GPU_TO_HOST;

	return (struct weft_gpu_copy){
		.to = out ? host : segment->iov_base,
		.from = out ? segment->iov_base : host,
		.len = segment->iov_len,
		.rows = pattern->rows,
		.to_pitch = out ? pattern->row_len : pattern->stride,
		.from_pitch = out ? pattern->stride : pattern->row_len,
	};
}

static int add_pattern(struct weft_rows *rows, struct batch *batch,
		       const struct pattern *pattern, char *host)
{
	int err = 0;

	if (batch->count + pattern->period > MAX_COPIES ||
	    batch->memory.id != rows->user->memory.id)
		err = submit_batch(rows, batch);
	batch->memory = rows->user->memory;
	for (size_t i = 0; i < pattern->period; i++) {
		batch->copies[batch->count++] =
			make_copy(rows, pattern, i, host);
		host += pattern->segments[i].iov_len;
	}
	return err;
}

int weft_rows_copy(struct weft_rows *rows, size_t offset, char *host,
		   size_t len)
{
	struct weft_device_buffer *user = rows->user;
	struct batch batch;
	int err = 0;

	batch.memory = user->memory;
	batch.count = 0;
	for (size_t done = 0; !err && done < len;) {
		const struct iovec segment = weft_buffer_segment(
			&user->buffer, offset + done, len - done);
		struct pattern pattern = { &segment, 1, 1, 0, segment.iov_len };

		/* Only a list may mix host and device memory. */
		if (on_device(rows->gpu, user, segment.iov_base) ||
		    !user->buffer.layout ||
		    user->buffer.layout->kind != WEFT_LAYOUT_IOV) {
			pattern = find_pattern(user, &segment, len - done);
			err = add_pattern(rows, &batch, &pattern, host + done);
		} else {
			const struct weft_gpu_copy copy =
				make_copy(rows, &pattern, 0, host + done);

			memcpy(copy.to, copy.from, copy.len);
		}
		done += pattern.rows * pattern.row_len;
	}
	return err ? err : submit_batch(rows, &batch);
}
