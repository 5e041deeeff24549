// SPDX-License-Identifier: BSD-3-Clause
/* Measuring, encoding and decoding the runs of a remote layout. */
#include "net/rma/runs.h"

#include "net/rma/wire.h"

bool weft_run_span(const struct weft_run *run, struct weft_range *span)
{
	int64_t lowest = 0, highest = 0;

	if (run->table) {
		lowest = highest = run->table[0];
		for (size_t i = 1; i < run->count; i++) {
			lowest =
				run->table[i] < lowest ? run->table[i] : lowest;
			highest = run->table[i] > highest ? run->table[i]
							  : highest;
		}
	} else if (__builtin_mul_overflow(
			   run->count - 1, (int64_t)run->stride,
			   (int64_t)run->stride < 0 ? &lowest : &highest)) {
		return false;
	}
	span->start = run->memory + (uintptr_t)lowest;
	return !__builtin_add_overflow(span->start,
				       (uint64_t)highest - (uint64_t)lowest,
				       &span->end) &&
	       !__builtin_add_overflow(span->end, run->len, &span->end);
}

struct fitting {
	uint64_t limit;
	bool fits;
};

static void fit_run(const struct weft_run *run, void *arg)
{
	struct fitting *fitting = arg;
	struct weft_range span;

	fitting->fits &=
		weft_run_span(run, &span) && span.end <= fitting->limit;
}

/* A test that needs no walk, by whole elements. It may wrongly say no. */
static bool elements_fit(const struct weft_type *type, uint64_t offset,
			 size_t len, uint64_t limit)
{
	const struct weft_run elements = {
		.memory = offset + (uint64_t)type->element.lower,
		.stride = (uint64_t)type->extent,
		.len = (uint64_t)type->element.upper -
		       (uint64_t)type->element.lower,
		.count = (len - 1) / type->element.len + 1,
	};
	struct weft_range span;

	return weft_run_span(&elements, &span) && span.end <= limit;
}

/*
 * A walk wants the address of the packed bytes, and adds to it. These walks
 * only need their offsets, and C forbids adding to NULL.
 */
#define NOWHERE ((char *)4096)

bool weft_runs_fit(const struct weft_layout *layout, uint64_t offset,
		   size_t len, uint64_t limit)
{
	struct fitting fitting = { limit, true };
	struct weft_walk walk = { fit_run, &fitting, .tile = SIZE_MAX };

	if (!layout || !len)
		return offset <= limit && len <= limit - offset;
	if (layout->kind == WEFT_LAYOUT_TYPE &&
	    elements_fit(layout->type, offset, len, limit))
		return true;
	weft_walk(&walk, layout, (void *)offset, 0, NOWHERE, len);
	return fitting.fits;
}

struct encoder {
	char *to;
	size_t size;
};

static void encode_run(const struct weft_run *run, void *arg)
{
	struct encoder *encoder = arg;
	const struct weft_wire_run wire = {
		.offset = run->memory,
		.stride = run->stride,
		.packed = (uint16_t)(run->packed - NOWHERE),
		.pitch = (uint16_t)run->pitch,
		.len = (uint16_t)run->len,
		.count = (uint16_t)run->count,
		.indexed = !!run->table,
	};
	const size_t table = run->table ? run->count * sizeof(*run->table) : 0;

	if (encoder->to) {
		memcpy(encoder->to + encoder->size, &wire, sizeof(wire));
		weft_copy(encoder->to + encoder->size + sizeof(wire),
			  run->table, table);
	}
	encoder->size += sizeof(wire) + table;
}

size_t weft_runs_encode(const struct weft_layout *layout, size_t skip,
			size_t len, char *to)
{
	struct encoder encoder = { .to = to };
	struct weft_walk walk = { encode_run, &encoder, .tile = SIZE_MAX };

	if (layout && len)
		weft_walk(&walk, layout, NULL, skip, NOWHERE, len);
	return encoder.size;
}

bool weft_runs_next(struct weft_runs *runs, struct weft_run *run)
{
	const size_t left = (size_t)(runs->end - runs->next);
	struct weft_wire_run wire;
	size_t table;

	if (left < sizeof(wire))
		return false;
	memcpy(&wire, runs->next, sizeof(wire));
	table = wire.indexed ? wire.count * sizeof(*run->table) : 0;
	if (!wire.len || !wire.count || table > left - sizeof(wire) ||
	    wire.packed + (wire.count - 1ul) * wire.pitch + wire.len >
		    runs->len)
		return false;
	*run = (struct weft_run){
		.memory = runs->base + wire.offset,
		.stride = wire.stride,
		.table = table ? (const void *)(runs->next + sizeof(wire))
			       : NULL,
		.packed = runs->packed + wire.packed,
		.pitch = wire.pitch,
		.len = wire.len,
		.count = wire.count,
	};
	runs->next += sizeof(wire) + table;
	return true;
}
