// SPDX-License-Identifier: BSD-3-Clause
/* Compiled types: what is accepted, what it becomes, and where each byte goes.
 */
#include "net/layout/type.h"

#include <string.h>

#include "tests/unit/described.h"

#define ENTRIES(...)                                 \
	(const struct weft_blocks[]){ __VA_ARGS__ }, \
		WEFT_COUNT(((const struct weft_blocks[]){ __VA_ARGS__ }))

#define AS_LAYOUT(of)                                                         \
	(&(struct weft_layout){ sizeof(struct weft_layout), WEFT_LAYOUT_TYPE, \
				.type = (of) })

enum {
	SEEDS = 1500,
	BLANK = 0x5a,
};

static struct described described;
static char source[2 * DESCRIBED_REACH], sink[2 * DESCRIBED_REACH];
static char *const from = source + DESCRIBED_REACH;
static char *const to = sink + DESCRIBED_REACH;

static int fill_memory(void **state UNUSED)
{
	fake_reset();
	for (size_t i = 0; i < sizeof(source); i++)
		source[i] = (char)fake_random();
	memset(sink, BLANK, sizeof(sink));
	return 0;
}

static struct weft_type_info info_of(const struct weft_type *type)
{
	struct weft_type_info info = { .size = sizeof(info) };

	assert_int_equal(weft_type_info(type, &info), 0);
	return info;
}

static bool is_blank(const char *bytes, size_t len)
{
	return bytes[0] == BLANK && !memcmp(bytes, bytes + 1, len - 1);
}

/* Pack and unpack some bytes of @described's message, and no others. */
static void check_range(const struct weft_type *type, size_t start, size_t len)
{
	static char packed[DESCRIBED_BYTES + 32];
	const int64_t *offsets = described.offsets + start;

	memset(packed, BLANK, len + 32);
	require(!weft_pack(AS_LAYOUT(type), from, start, packed + 16, len));
	require(is_blank(packed, 16) && is_blank(packed + 16 + len, 16));
	for (size_t i = 0; i < len; i++)
		require(packed[16 + i] == from[offsets[i]]);

	/* Blocks that overlap get equal bytes, so their order is no matter. */
	require(!weft_unpack(AS_LAYOUT(type), to, start, packed + 16, len));
	for (size_t i = 0; i < len; i++)
		require(to[offsets[i]] == from[offsets[i]]);
	for (size_t i = 0; i < len; i++)
		to[offsets[i]] = BLANK;
}

static void check_bounds(const struct weft_type_info *info)
{
	int64_t lowest = INT64_MAX, highest = INT64_MIN;

	for (size_t i = 0; i < described.element_len; i++) {
		if (described.offsets[i] < lowest)
			lowest = described.offsets[i];
		if (described.offsets[i] > highest)
			highest = described.offsets[i];
	}
	assert_int_equal(info->len, described.element_len);
	assert_int_equal(info->lower, lowest);
	assert_int_equal(info->upper, highest + 1);
}

/* Each is used through a copy of its bytes, with the original wiped. */
static void random_types_from_any_offset(void **state UNUSED)
{
	for (int seed = 0; seed < SEEDS; seed++) {
		struct weft_type_info info;
		struct weft_type *moved;

		describe_at_random(&described);
		info = info_of(described.type);
		check_bounds(&info);
		moved = malloc(info.footprint);
		require(moved);
		memcpy(moved, described.type, info.footprint);
		explicit_bzero(described.type, info.footprint);

		for (int i = 0; i < 8; i++) {
			const size_t start = fake_below(described.len);
			const size_t left = described.len - start;

			check_range(moved, start,
				    fake_below(1 + weft_min(left, 9 << 2 * i)));
		}
		require(is_blank(sink, sizeof(sink)));
		check_range(moved, 0, described.len);
		require(is_blank(sink, sizeof(sink)));
		weft_type_free(described.type);
		free(moved);
	}
}

/* Compile @described's entries, which are single blocks, and check them. */
static enum weft_node_kind check_single_blocks(void)
{
	struct weft_type *type = type_of(described.entries, described.count, 0);
	const enum weft_node_kind kind = type->nodes->kind;

	described.len = 0;
	for (size_t i = 0; i < described.count; i++)
		for (int64_t j = 0; j < (int64_t)described.entries[i].len; j++)
			described.offsets[described.len++] =
				described.entries[i].offset + j;
	check_range(type, 0, described.len);
	require(is_blank(sink, sizeof(sink)));
	assert_int_equal(type->node_count, 1);
	weft_type_free(type);
	return kind;
}

static void every_length_of_block_in_both_kinds_of_loop(void **state UNUSED)
{
	for (int64_t len = 1; len < 300; len++)
		for (int64_t bend = 0; bend < 2; bend++) {
			described.count = 16 + len % 11 + fake_below(8);
			for (int64_t i = 0; i < (int64_t)described.count; i++)
				described.entries[i] = (struct weft_blocks){
					.offset = i * (len + 1 + bend * i),
					.count = 1,
					.len = (uint64_t)len,
				};
			assert_int_equal(check_single_blocks(),
					 bend ? WEFT_NODE_INDEXED
					      : WEFT_NODE_STRIDED);
		}
}

/* A table's entries have 32 bits. */
static void blocks_that_are_far_apart(void **state UNUSED)
{
	char far[200], packed[100];

	for (int64_t i = 0; i < 100; i++) {
		const int64_t at = 2 * i - (int64_t)fake_below(2) * !!i;

		far[at] = (char)i;
		described.entries[i] = (struct weft_blocks){
			.offset = i % 40 ? (intptr_t)&far[at] - (intptr_t)from
					 : at,
			.count = 1,
			.len = 1,
		};
		from[at] = (char)(i % 40 ? -1 : i);
	}
	described.type = type_of(described.entries, 100, 0);
	require(!weft_pack(AS_LAYOUT(described.type), from, 0, packed, 100));
	for (int i = 0; i < 100; i++)
		assert_int_equal(packed[i], i);
	weft_type_free(described.type);
}

static void counts_and_depth_are_not_expanded(void **state UNUSED)
{
	struct weft_blocks entries[2 * 60 + 1] = { { 0 } };
	const uint64_t len = (UINT64_C(1) << 61) + (UINT64_C(1) << 60) - 2;
	struct weft_type *type;
	char last[2];

	/* Each level is a byte and then the next level, twice over. */
	for (size_t i = 0; i < 60; i++) {
		entries[2 * i] = (struct weft_blocks){ .count = 2,
						       .stride = 1,
						       .nested = 120 - 2 * i };
		entries[2 * i + 1] = (struct weft_blocks){ .offset = -9,
							   .count = 1,
							   .len = 1 };
	}
	entries[120] = (struct weft_blocks){ .count = 1, .len = 1 };
	type = type_of(entries, WEFT_COUNT(entries), 1000);
	assert_int_equal(info_of(type).len, len);
	assert_in_range(info_of(type).footprint, 1, 2 * sizeof(entries));
	require(!weft_pack(AS_LAYOUT(type), from, len - 1, last, 2));
	assert_int_equal(last[0], from[60]);
	assert_int_equal(last[1], from[1000 - 9]);
	weft_type_free(type);
}

static void assert_strided(const struct weft_blocks *entries, size_t count,
			   int64_t extent, uint64_t len, uint64_t stride)
{
	struct weft_type *type = type_of(entries, count, extent);

	assert_int_equal(type->node_count, 0);
	assert_int_equal(type->root.len, len);
	assert_int_equal(type->root.stride, stride);
	weft_type_free(type);
}

static void what_is_one_stride_becomes_one_node(void **state UNUSED)
{
	assert_strided(ENTRIES({ 0, 1, 0, 8, 0 }, { 8, 2, 2, 2, 0 }), 16, 12,
		       16);
	assert_strided(ENTRIES({ 0, 5, 64, 0, 1 }, { 0, 4, 16, 8, 0 }), 320, 8,
		       16);
	assert_strided(ENTRIES({ 0, 1, 0, 0, 2 }, { 0, 0, 0, 7, 0 },
			       { 4, 3, -8, 4, 0 }),
		       -24, 4, (uint64_t)-8);
}

static void assert_refused(const struct weft_blocks *entries, size_t count,
			   const char *reason)
{
	const struct weft_type_args args = { sizeof(args), entries, count, 0 };
	struct weft_type *type = NULL;

	assert_int_equal(weft_type_create(&args, &type), -EINVAL);
	assert_reason(reason);
	assert_null(type);
}

static void bad_descriptions_are_refused(void **state UNUSED)
{
	const struct weft_blocks byte = { .count = 1, .len = 1 };
	struct weft_blocks deep[WEFT_TYPE_MAX_DEPTH + 2];

	assert_refused(NULL, 1, "entries are NULL");
	assert_refused(&byte, SIZE_MAX, "cannot have");
	assert_refused(ENTRIES(byte, { 0, 1, 0, 1, 1 }, byte),
		       "entry 1 of the type has both");
	assert_refused(ENTRIES({ 0, 1, 0, 0, 2 }, byte),
		       "entry 0 of the type has more nested");
	assert_refused(ENTRIES({ 0, 1, 0, 0, 1 }, { 0, 1, 0, 0, 1 }, byte),
		       "entry 1 of the type has more nested");
	assert_refused(ENTRIES({ 0, 1, 0, 0, UINT64_MAX }), "more nested");
	assert_refused(ENTRIES({ 0, 1, 0, UINT64_MAX, 0 }), "63 bits");
	assert_refused(ENTRIES({ 0, UINT64_MAX, 0, 2, 0 }), "63 bits");
	assert_refused(ENTRIES({ 0, INT64_MAX, 0, 1, 0 }, byte), "63 bits");
	assert_refused(ENTRIES({ 0, 4, INT64_MIN / 2, 1, 0 }), "63 bits");
	assert_refused(ENTRIES({ INT64_MAX, 1, 0, 1, 0 }), "63 bits");
	assert_refused(ENTRIES({ INT64_MIN, 1, 0, 0, 1 }, { -1, 1, 0, 1, 0 }),
		       "entry 0 of the type takes");

	for (size_t i = 0; i < WEFT_COUNT(deep); i++)
		deep[i] = (struct weft_blocks){
			.count = 1, .nested = WEFT_COUNT(deep) - 1 - i
		};
	assert_refused(deep, WEFT_COUNT(deep), "nests deeper");
	weft_type_free(type_of(deep + 1, WEFT_COUNT(deep) - 1, 0));
}

static void bad_arguments_are_refused(void **state UNUSED)
{
	const struct weft_type_args none = { .size = sizeof(none) };
	struct weft_type *type = type_of(ENTRIES({ 0, 1, 0, 1, 0 }), 2);
	struct weft_type *empty = type_of(NULL, 0, 0);
	struct weft_type_info info = { .size = sizeof(info) };

	assert_int_equal(weft_type_create(NULL, &type), -EINVAL);
	assert_int_equal(weft_type_create(&none, NULL), -EINVAL);
	assert_int_equal(weft_type_info(NULL, &info), -EINVAL);
	assert_int_equal(weft_type_info(type, NULL), -EINVAL);
	assert_int_equal(weft_pack(AS_LAYOUT(NULL), from, 0, to, 1), -EINVAL);
	assert_int_equal(weft_pack(AS_LAYOUT(type), NULL, 0, to, 1), -EINVAL);
	assert_int_equal(weft_unpack(AS_LAYOUT(type), to, 0, NULL, 1), -EINVAL);
	assert_int_equal(weft_pack(AS_LAYOUT(type), from, SIZE_MAX, to, 2),
			 -EINVAL);
	assert_int_equal(weft_pack(AS_LAYOUT(empty), from, 0, to, 1), -EINVAL);
	assert_reason("is empty");
	assert_int_equal(weft_pack(AS_LAYOUT(empty), NULL, 0, NULL, 0), 0);
	weft_type_free(type);
	weft_type_free(empty);
	weft_type_free(NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(random_types_from_any_offset),
		UNIT(every_length_of_block_in_both_kinds_of_loop),
		UNIT(blocks_that_are_far_apart),
		UNIT(counts_and_depth_are_not_expanded),
		UNIT(what_is_one_stride_becomes_one_node),
		UNIT(bad_descriptions_are_refused),
		UNIT(bad_arguments_are_refused),
	};

	return cmocka_run_group_tests_name("type", tests, fill_memory, NULL);
}
