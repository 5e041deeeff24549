// SPDX-License-Identifier: BSD-3-Clause
/*
 * Random RMA operations with random layouts on every side, against a copy of
 * the region that is changed byte by byte. The elements here are those for
 * which any bytes are a value; accumulate.c has the rest.
 */
#include "area.h"
#include "tests/unit/described.h"

enum {
	BATCH = 6,
	/* A layout reaches this far to either side of its address. */
	REACH = DESCRIBED_REACH,
};

_Static_assert(2 * REACH + 64 <= AREA, "the region holds any layout");

typedef __int128 wide;

static const struct element {
	unsigned int id;
	uint8_t value, index; /* in bytes */
	bool is_signed;
} elements[] = {
	{ WEFT_INT8, 1, 0, true },
	{ WEFT_UINT8, 1, 0, false },
	{ WEFT_INT16, 2, 0, true },
	{ WEFT_UINT16, 2, 0, false },
	{ WEFT_INT32, 4, 0, true },
	{ WEFT_UINT32, 4, 0, false },
	{ WEFT_INT64, 8, 0, true },
	{ WEFT_UINT64, 8, 0, false },
	{ WEFT_INT128, 16, 0, true },
	{ WEFT_PAIR_INT16_INT32, 2, 4, true },
	{ WEFT_PAIR_INT32_INT32, 4, 4, true },
	{ WEFT_PAIR_INT64_INT32, 8, 4, true },
	{ WEFT_PAIR_INT64_INT64, 8, 8, true },
};

/* One of an operation's three buffers. */
struct side {
	struct weft_layout layout; /* its kind is zero if it is contiguous */
	struct described described;
};

/* The buffers of a pending operation, and what it must fetch into its own. */
struct pending {
	char *source, *old, *expected;
};

static wide load(const char *bytes, size_t len, bool is_signed)
{
	wide value = is_signed && len && bytes[len - 1] & 0x80 ? -1 : 0;

	memcpy(&value, bytes, len);
	return value;
}

static wide combine(unsigned int reduction, wide a, wide b)
{
	switch (reduction) {
	case WEFT_REDUCE_SUM:
		return (wide)((unsigned __int128)a + b);
	case WEFT_REDUCE_PROD:
		return (wide)((unsigned __int128)a * b);
	case WEFT_REDUCE_MIN:
		return a < b ? a : b;
	case WEFT_REDUCE_MAX:
		return a > b ? a : b;
	case WEFT_REDUCE_LAND:
		return a && b;
	case WEFT_REDUCE_LOR:
		return a || b;
	case WEFT_REDUCE_LXOR:
		return !a != !b;
	case WEFT_REDUCE_BAND:
		return a & b;
	case WEFT_REDUCE_BOR:
		return a | b;
	default:
		return a ^ b;
	}
}

static void reduce_one(unsigned int reduction, const struct element *element,
		       char *to, const char *from)
{
	const wide a = load(to, element->value, element->is_signed);
	const wide b = load(from, element->value, element->is_signed);
	const wide result = combine(reduction, a, b);
	const bool lower_index =
		load(from + element->value, element->index, true) <
		load(to + element->value, element->index, true);

	if (reduction == WEFT_REDUCE_REPLACE ||
	    (reduction == WEFT_REDUCE_MINLOC &&
	     (a == b ? lower_index : b < a)) ||
	    (reduction == WEFT_REDUCE_MAXLOC && (a == b ? lower_index : b > a)))
		memcpy(to, from, element->value + element->index);
	else if (reduction != WEFT_REDUCE_NO_OP && !element->index)
		memcpy(to, &result, element->value);
}

/* Return: the most bytes that the layout may have. */
static size_t choose_layout(struct side *side)
{
	struct weft_layout *layout = &side->layout;

	*layout = (struct weft_layout){ .size = sizeof(*layout) };
	if (fake_below(3) == 0)
		return REACH;
	if (fake_below(2)) {
		layout->kind = WEFT_LAYOUT_STRIDED;
		layout->block = 1 + fake_below(fake_below(4) ? 24 : 9000);
		layout->stride = (ptrdiff_t)(layout->block + fake_below(20));
		layout->stride *= fake_below(4) ? 1 : -1;
		return (REACH / labs(layout->stride) - 1) * layout->block;
	}
	for (describe_at_random(&side->described); side->described.overlaps;
	     describe_at_random(&side->described))
		weft_type_free(side->described.type);
	layout->kind = WEFT_LAYOUT_TYPE;
	layout->type = side->described.type;
	return side->described.len;
}

static const struct weft_layout *layout_of(const struct side *side)
{
	return side->layout.kind ? &side->layout : NULL;
}

/* The call has kept what it needs. */
static void forget_layout(struct side *side)
{
	weft_type_free((struct weft_type *)side->layout.type);
	memset(&side->layout, 0xa5, sizeof(side->layout));
}

static char *byte_of(const struct side *side, char *base, size_t index)
{
	const struct weft_layout *layout = &side->layout;

	if (layout->kind == WEFT_LAYOUT_TYPE)
		return base + side->described.offsets[index];
	if (!layout->kind)
		return base + index;
	return base + (ptrdiff_t)(index / layout->block) * layout->stride +
	       index % layout->block;
}

static struct side source, old, remote;

static void apply_to_model(const struct weft_accumulate_args *args,
			   const struct element *element, char *region,
			   char *expected)
{
	const size_t size = element->value + element->index;
	char value[16], operand[16];

	for (size_t at = 0; at < args->len; at += size) {
		for (size_t i = 0; i < size; i++) {
			value[i] = *byte_of(&remote, region, at + i);
			operand[i] =
				*byte_of(&source, (char *)args->buf, at + i);
			if (args->old)
				*byte_of(&old, expected, at + i) = value[i];
		}
		reduce_one(args->reduction, element, value, operand);
		for (size_t i = 0; i < size; i++)
			*byte_of(&remote, region, at + i) = value[i];
	}
}

static unsigned int choose_reduction(const struct element *element)
{
	if (!fake_below(3))
		return fake_below(3) ? WEFT_REDUCE_REPLACE : WEFT_REDUCE_NO_OP;
	if (element->index)
		return WEFT_REDUCE_MINLOC + (unsigned int)fake_below(2);
	return WEFT_REDUCE_SUM +
	       (unsigned int)fake_below(WEFT_REDUCE_MINLOC - WEFT_REDUCE_SUM);
}

/* A put or a get, with the arguments of an accumulate that would do the same.
 */
static int transfer(struct weft_worker *worker,
		    const struct weft_accumulate_args *args)
{
#define PLACE                                                         \
	.peer = args->peer, .key = args->key, .offset = args->offset, \
	.flags = args->flags, .len = args->len, .remote = args->remote

	if (args->old)
		return weft_get(worker, &(struct weft_get_args){
						sizeof(struct weft_get_args),
						PLACE, .buf = args->old,
						.layout = args->old_layout });
	return weft_put(worker,
			&(struct weft_put_args){ sizeof(struct weft_put_args),
						 PLACE, .buf = args->buf,
						 .layout = args->layout });
}

/* Accumulates keep their order by themselves. The rest need fences. */
static void start_one(const struct pair *pair, const struct area *area,
		      char *model, const struct pending *buffers,
		      bool *was_transfer)
{
	const bool is_transfer = !fake_below(3);
	const struct element *element =
		&elements[is_transfer ? 0 : fake_below(COUNT(elements))];
	const size_t offset = REACH + fake_below(64);
	size_t len = (size_t)1 << fake_below(22);
	struct weft_accumulate_args args = {
		.size = sizeof(args),
		.peer = pair->peer,
		.key = &area->key,
		.offset = area->start + offset,
		.flags = WEFT_ACCESS_QUIET |
			 (fake_below(8) ? 0 : WEFT_ACCESS_SERVED) |
			 (is_transfer || *was_transfer ? WEFT_ACCESS_FENCE : 0),
		.buf = buffers->source + REACH,
		.reduction = choose_reduction(element),
		.element = element->id,
		.old = fake_below(2) ? buffers->old + REACH : NULL,
	};

	len = weft_min(len, choose_layout(&source));
	len = weft_min(len, choose_layout(&old));
	len = fake_below(1 + weft_min(len, choose_layout(&remote)));
	args.len = len - len % (element->value + element->index);
	args.layout = layout_of(&source);
	args.old_layout = args.old ? layout_of(&old) : NULL;
	args.remote = layout_of(&remote);
	if (is_transfer)
		args.reduction =
			args.old ? WEFT_REDUCE_NO_OP : WEFT_REDUCE_REPLACE;
	apply_to_model(&args, element, model + offset,
		       buffers->expected + REACH);
	if (is_transfer)
		CHECK_EQ(transfer(pair->worker, &args), WEFT_DONE);
	else if (fake_below(2) || !weft_try_accumulate(pair->worker, &args))
		CHECK_EQ(weft_accumulate(pair->worker, &args), WEFT_DONE);
	forget_layout(&source);
	forget_layout(&old);
	forget_layout(&remote);
	*was_transfer = is_transfer;
}

/* After a local flush the sources change, which must have no effect. */
static void run_batch(const struct pair *pair, const struct area *area,
		      char *model, const struct pending *buffers)
{
	const size_t count = 1 + fake_below(BATCH);
	bool was_transfer = true;

	for (size_t i = 0; i < count; i++)
		start_one(pair, area, model, &buffers[i], &was_transfer);
	CHECK_EQ(RUN(flush, pair, .flags = fake_below(2) * WEFT_FLUSH_LOCAL),
		 0);
	for (size_t i = 0; i < count; i++) {
		const size_t near = REACH - 4 * KIB;

		CHECK(!memcmp(buffers[i].old, buffers[i].expected, 2 * REACH));
		fill(buffers[i].source + near, 8 * KIB, fake_random(), 0);
		/* Zeros give the logical reductions and the pairs their ties.
		 */
		memset(buffers[i].source + REACH + fake_below(64), 0,
		       fake_below(200));
	}
}

static void run_model(const struct pair *pair, const struct area *area)
{
	char *model = new_pattern(AREA, BEFORE), *real = malloc(AREA);
	struct pending buffers[BATCH];

	for (size_t i = 0; i < BATCH; i++)
		buffers[i] =
			(struct pending){ new_pattern(2 * REACH, 7 + i),
					  calloc(2, REACH), calloc(2, REACH) };
	for (size_t round = 0; round < scaled(12, 2); round++) {
		for (int i = 0; i < 10; i++)
			run_batch(pair, area, model, buffers);
		CHECK_EQ(RUN(get, pair, .key = &area->key,
			     .offset = area->start, .buf = real, .len = AREA,
			     .flags = WEFT_ACCESS_FENCE),
			 0);
		CHECK(!memcmp(real, model, AREA));
	}
	for (size_t i = 0; i < BATCH; i++) {
		free(buffers[i].source);
		free(buffers[i].old);
		free(buffers[i].expected);
	}
	free(model);
	free(real);
}

static void random_operations_match_a_model(void)
{
	const char *seed = getenv("TEST_SEED");
	struct pair pair;
	const bool child = start_pair(&pair);

	fake_reset();
	if (seed)
		fake.seed = strtoull(seed, NULL, 10);
	for (size_t i = 0; i < COUNT(area_kinds); i++) {
		struct area area = share(&pair, child, area_kinds[i]);

		if (child) {
			serve(&pair);
			close_area(&pair, &area);
		} else {
			run_model(&pair, &area);
			dismiss(&pair);
		}
	}
	end_pair(&pair);
}

const struct test model_tests[] = {
	TEST(random_operations_match_a_model, ALL),
	{ 0 },
};
