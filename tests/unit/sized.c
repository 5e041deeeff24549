// SPDX-License-Identifier: BSD-3-Clause
/* Structs that carry their size, between older and newer programs. */
#include "core/sized.h"

#include "tests/unit/unit.h"

struct older {
	size_t size;
	uint64_t a;
};

struct ours {
	size_t size;
	uint64_t a, b;
};

struct newer {
	size_t size;
	uint64_t a, b, c;
};

static void missing_fields_read_as_zero(void **state UNUSED)
{
	const struct older theirs = { sizeof(theirs), 1 };
	struct ours ours = { 9, 9, 9 };

	assert_int_equal(weft_sized_read(&ours, sizeof(ours), &theirs), 0);
	assert_int_equal(ours.a, 1);
	assert_int_equal(ours.b, 0);
}

static void unknown_fields_must_be_zero(void **state UNUSED)
{
	struct newer theirs = { sizeof(theirs), 1, 2, 0 };
	struct ours ours;

	assert_int_equal(weft_sized_read(&ours, sizeof(ours), &theirs), 0);
	assert_int_equal(ours.b, 2);
	for (theirs.c = 1; theirs.c; theirs.c <<= 1)
		assert_int_equal(weft_sized_read(&ours, sizeof(ours), &theirs),
				 -E2BIG);
	assert_reason("newer weft");
}

static void writing_keeps_to_their_size(void **state UNUSED)
{
	const struct ours ours = { 0, 1, 2 };
	const struct newer cut = { sizeof(struct older), 1, 9, 9 };
	const struct newer padded = { sizeof(padded), 1, 2, 0 };
	struct newer theirs = { sizeof(struct older), 9, 9, 9 };

	assert_int_equal(weft_sized_write(&theirs, &ours, sizeof(ours)), 0);
	assert_memory_equal(&theirs, &cut, sizeof(cut));
	theirs.size = sizeof(theirs);
	assert_int_equal(weft_sized_write(&theirs, &ours, sizeof(ours)), 0);
	assert_memory_equal(&theirs, &padded, sizeof(padded));
}

static void senseless_sizes_are_refused(void **state UNUSED)
{
	static const size_t sizes[] = { 0, 1, sizeof(size_t), 4097, SIZE_MAX };
	struct ours ours = { 0 };

	for (size_t i = 0; i < WEFT_COUNT(sizes); i++) {
		struct ours theirs = { sizes[i], 1, 2 };

		assert_int_equal(weft_sized_read(&ours, sizeof(ours), &theirs),
				 -EINVAL);
		assert_int_equal(weft_sized_write(&theirs, &ours, sizeof(ours)),
				 -EINVAL);
		assert_reason("sizeof");
		assert_int_equal(theirs.a, 1);
	}
	assert_int_equal(weft_sized_read(&ours, sizeof(ours), NULL), -EINVAL);
	assert_int_equal(weft_sized_write(NULL, &ours, sizeof(ours)), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(missing_fields_read_as_zero),
		UNIT(unknown_fields_must_be_zero),
		UNIT(writing_keeps_to_their_size),
		UNIT(senseless_sizes_are_refused),
	};

	return cmocka_run_group_tests_name("sized", tests, NULL, NULL);
}
