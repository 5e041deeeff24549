// SPDX-License-Identifier: BSD-3-Clause
/* Filling and checking buffers. */
#include "tests/sim/payload.h"

#include <stdlib.h>

#include "tests/sim/fabric.h"
#include "tests/sim/op.h"

enum {
	POISON = 0x5a,
	GAP = 8,
	RECENT_OPS = 32,
	/* A prime, so that a misplaced segment of any usual size shows. */
	PERIOD = 65521,
};

/* Return: at least PERIOD bytes of @message, from @offset on. */
static const char *pattern(const struct op *message, size_t offset)
{
	static char bytes[2 * PERIOD];
	static bool ready;

	for (size_t i = 0; !ready && i < sizeof(bytes); i++) {
		const size_t place = i % PERIOD;

		bytes[i] = (char)(weft_hash(&place, sizeof(place)) >> 32);
	}
	ready = true;
	return bytes + (offset + (size_t)message->id * 7919) % PERIOD;
}

/* Worked out apart from the library's own walk over a layout. */
static struct iovec segment_at(const struct op *op, size_t offset, size_t end)
{
	const struct payload *payload = &op->payload;
	const size_t block = payload->layout.block;
	const size_t most = weft_min(end - offset, PERIOD);
	const struct iovec *iov = payload->iov;

	if (op->order.shape == SHAPE_CONTIGUOUS)
		return (struct iovec){ payload->base + offset, most };
	if (op->order.shape == SHAPE_STRIDED)
		return (struct iovec){ payload->base + offset % block +
					       (ptrdiff_t)(offset / block) *
						       payload->layout.stride,
				       weft_min(most, block - offset % block) };
	for (; offset >= iov->iov_len; iov++)
		offset -= iov->iov_len;
	return (struct iovec){ (char *)iov->iov_base + offset,
			       weft_min(most, iov->iov_len - offset) };
}

/* Return: whether the stream goes on. */
static bool advance(struct op *op, size_t offset, size_t len)
{
	struct payload *payload = &op->payload;

	if (op->done || payload->broke)
		fail("the stream of operation %u was used after its end",
		     op->id);
	expect(offset == payload->streamed && offset + len <= op->order.len);
	payload->broke = op->order.breaks && offset + len > op->order.len / 2;
	payload->streamed += len;
	return !payload->broke;
}

static ssize_t pack(void *state, size_t offset, void *to, size_t len)
{
	expect(len);
	len = weft_min(chance(20) ? 1 + roll(len) : len, PERIOD);
	if (!advance(state, offset, len))
		return -1;
	memcpy(to, pattern(state, offset), len);
	return (ssize_t)len;
}

static int unpack(void *state, size_t offset, const void *from, size_t len)
{
	struct op *op = state;

	if (!advance(op, offset, len))
		return -1;
	if (!op->owner->unsure &&
	    (!op->match || memcmp(from, pattern(op->match, offset), len) != 0))
		fail("receive %u was handed wrong bytes at %zu", op->id,
		     offset);
	return 0;
}

static void adopt(struct payload *payload, char *memory, size_t size)
{
	payload->size = size + 2 * GAP;
	payload->memory = memset(memory, POISON, payload->size);
	payload->base = payload->memory + GAP;
}

static void allocate(struct payload *payload, size_t size)
{
	adopt(payload, resize(NULL, size + 2 * GAP), size);
}

/* A program uses its buffers again, and its allocator replaces their pages. */
static char *find_pages(const struct node *owner, size_t size)
{
	for (uint32_t i = op_count; i-- && op_count - i < RECENT_OPS;) {
		struct op *old = all_ops[i];
		char *pages = old->payload.memory;

		if (old->owner != owner || !old->done || !pages ||
		    !old->payload.paged || old->payload.size < size)
			continue;
		payload_free(old);
		if (chance(30))
			pages_replace(pages, size);
		return pages;
	}
	return pages_new(size);
}

static void make_contiguous(struct op *op, size_t len)
{
	op->payload.paged = fabric.cache_limit;
	if (op->payload.paged)
		adopt(&op->payload, find_pages(op->owner, len + 2 * GAP), len);
	else
		allocate(&op->payload, len);
}

/* Back to front in memory, and some segments are empty. */
static void make_iov(struct payload *payload, size_t len)
{
	const size_t count = WEFT_COUNT(payload->iov);
	char *end;

	allocate(payload, len + count * GAP);
	end = payload->base + len + count * GAP;
	for (size_t i = 0; i < count; i++) {
		size_t segment = len;

		if (i + 1 < count)
			segment = chance(25) ? 0 : roll(len + 1);
		end -= segment + GAP;
		payload->iov[i] = (struct iovec){ end, segment };
		len -= segment;
	}
	payload->base = NULL;
	payload->layout.kind = WEFT_LAYOUT_IOV;
	payload->layout.iov = payload->iov;
	payload->layout.iov_count = count;
}

static void make_strided(struct payload *payload, size_t len)
{
	const size_t block = 1 + len / 64 + roll(len / 2 + 1);
	const size_t stride = block + roll(GAP);

	allocate(payload, (len / block + 1) * stride);
	payload->layout.kind = WEFT_LAYOUT_STRIDED;
	payload->layout.block = block;
	payload->layout.stride = (ptrdiff_t)stride;
	if (chance(50)) {
		payload->base += len / block * stride;
		payload->layout.stride = -(ptrdiff_t)stride;
	}
}

void payload_make(struct op *op)
{
	struct payload *payload = &op->payload;
	const size_t len = op->order.len;
	struct iovec segment;

	payload->layout.size = sizeof(payload->layout);
	if (op->order.shape == SHAPE_STREAM) {
		payload->layout.kind = WEFT_LAYOUT_STREAM;
		payload->layout.pack = op->is_send ? pack : NULL;
		payload->layout.unpack = op->is_send ? NULL : unpack;
		payload->layout.state = op;
		return;
	}
	if (op->order.shape == SHAPE_IOV)
		make_iov(payload, len);
	else if (op->order.shape == SHAPE_STRIDED)
		make_strided(payload, len);
	else if (len || chance(50))
		make_contiguous(op, len);
	for (size_t at = 0; op->is_send && at < len; at += segment.iov_len) {
		segment = segment_at(op, at, len);
		memcpy(segment.iov_base, pattern(op, at), segment.iov_len);
	}
}

const struct weft_layout *payload_layout(const struct op *op)
{
	return op->order.shape == SHAPE_CONTIGUOUS ? NULL : &op->payload.layout;
}

void payload_verify(struct op *op, const struct op *message, size_t len)
{
	struct iovec segment;

	if (op->order.shape == SHAPE_STREAM) {
		expect(op->is_send || op->payload.streamed == len);
		return;
	}
	for (size_t at = 0; at < len; at += segment.iov_len) {
		segment = segment_at(op, at, len);
		if (memcmp(segment.iov_base, pattern(message, at),
			   segment.iov_len) != 0)
			fail("operation %u holds wrong bytes after offset %zu",
			     op->id, at);
	}
}

void payload_poison(struct op *op, size_t len)
{
	struct iovec segment;

	for (size_t at = 0; op->payload.memory && at < len;
	     at += segment.iov_len) {
		segment = segment_at(op, at, len);
		memset(segment.iov_base, POISON, segment.iov_len);
	}
}

void payload_free(struct op *op)
{
	char *memory = op->payload.memory;

	if (memory && (*memory != POISON ||
		       memcmp(memory, memory + 1, op->payload.size - 1) != 0))
		fail("the buffer of operation %u was written outside its "
		     "message, or after its completion",
		     op->id);
	if (!op->payload.paged)
		free(memory);
	op->payload.memory = NULL;
}
