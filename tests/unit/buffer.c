// SPDX-License-Identifier: BSD-3-Clause
/* Buffer layouts: what is accepted, and where each byte goes. */
#include "net/layout/buffer.h"

#include "tests/unit/unit.h"

#define LAYOUT(which, ...)                                          \
	(&(struct weft_layout){ .size = sizeof(struct weft_layout), \
				.kind = WEFT_LAYOUT_##which,        \
				__VA_ARGS__ })

static const char letters[] = "abcdefgh";
static char memory[17];

/* Write and read @letters in pieces of every size. */
static void check(char *base, const struct weft_layout *layout,
		  const char *image)
{
	const size_t len = strlen(letters);

	assert_int_equal(weft_buffer_check(base, len, layout), 0);
	for (size_t step = 1; step <= len; step++) {
		struct weft_buffer in = { .base = base, .layout = layout };
		struct weft_buffer out = in;
		char packed[sizeof(letters)] = "";

		memset(memory, '.', sizeof(memory) - 1);
		for (size_t at = 0; at < len; at += step) {
			const size_t part = weft_min(step, len - at);

			assert_int_equal(
				weft_buffer_unpack(&in, at, letters + at, part),
				0);
			if (layout)
				assert_int_equal(weft_layout_pack(&out, at,
								  packed + at,
								  part),
						 part);
		}
		assert_string_equal(memory, image);
		if (layout)
			assert_string_equal(packed, letters);
	}
	/* The public calls start afresh at any offset. */
	for (size_t at = 0; at <= len; at++) {
		char packed[sizeof(letters)] = "";

		memset(memory, '.', sizeof(memory) - 1);
		require(!weft_unpack(layout, base, at, letters + at, len - at));
		require(!weft_unpack(layout, base, 0, letters, at));
		assert_string_equal(memory, image);
		require(!weft_pack(layout, base, at, packed, len - at));
		assert_string_equal(packed, letters + at);
	}
}

static void contiguous(void **state UNUSED)
{
	check(memory + 1, NULL, ".abcdefgh.......");
}

static void strided(void **state UNUSED)
{
	check(memory, LAYOUT(STRIDED, .block = 3, .stride = 5),
	      "abc..def..gh....");
	check(memory + 12, LAYOUT(STRIDED, .block = 3, .stride = -4),
	      "....gh..def.abc.");
	check(memory, LAYOUT(STRIDED, .block = 99, .stride = 1),
	      "abcdefgh........");
}

static void list_with_empty_and_spare_segments(void **state UNUSED)
{
	const struct iovec iov[] = {
		{ NULL, 0 }, { memory + 12, 3 }, { NULL, 0 },
		{ NULL, 0 }, { memory, 1 },	 { memory + 3, 6 },
	};

	check(NULL, LAYOUT(IOV, .iov = iov, .iov_count = WEFT_COUNT(iov)),
	      "d..efgh.....abc.");
}

static ssize_t pack(void *answer, size_t offset UNUSED, void *to UNUSED,
		    size_t len UNUSED)
{
	return *(ssize_t *)answer;
}

static int unpack(void *answer, size_t offset UNUSED, const void *from UNUSED,
		  size_t len UNUSED)
{
	return (int)*(ssize_t *)answer;
}

static void a_streams_answers_are_checked(void **state UNUSED)
{
	ssize_t answer;
	struct weft_buffer buffer = {
		.layout = LAYOUT(STREAM, .pack = pack, .unpack = unpack,
				 .state = &answer),
	};

	for (answer = -2; answer <= 6; answer++) {
		assert_int_equal(weft_layout_pack(&buffer, 0, memory, 4),
				 answer > 0 && answer <= 4 ? answer : -EIO);
		assert_int_equal(weft_buffer_unpack(&buffer, 0, memory, 4),
				 answer < 0 ? -EIO : 0);
	}
	buffer.layout = LAYOUT(STREAM, .pack = pack);
	assert_int_equal(weft_buffer_unpack(&buffer, 0, memory, 4), -EIO);
	buffer.layout = LAYOUT(STREAM, .unpack = unpack);
	assert_int_equal(weft_layout_pack(&buffer, 0, memory, 4), -EIO);
	assert_int_equal(weft_pack(buffer.layout, NULL, 0, memory, 4), -EIO);
	assert_reason("pack function has failed");
	answer = -1;
	buffer.layout = LAYOUT(STREAM, .unpack = unpack, .state = &answer);
	assert_int_equal(weft_unpack(buffer.layout, NULL, 0, memory, 4), -EIO);
}

static void a_list_with_segments_of_every_length(void **state UNUSED)
{
	static char spread[80 * 80], back[sizeof(spread)], packed[80 * 40];
	struct iovec iov[80];
	const struct weft_layout *layout =
		LAYOUT(IOV, .iov = iov, .iov_count = 80);
	size_t len = 0;

	for (size_t i = 0; i < 80; i++) {
		iov[i] = (struct iovec){ spread + 80 * i, i };
		for (size_t j = 0; j < i; j++)
			back[80 * i + j] = packed[len++] = (char)fake_random();
	}
	require(!weft_unpack(layout, NULL, 0, packed, len));
	assert_memory_equal(spread, back, sizeof(spread));
	require(!weft_pack(layout, NULL, 0, back, len));
	assert_memory_equal(back, packed, len);
	assert_int_equal(weft_pack(layout, NULL, len, back, 1), -EINVAL);
	assert_reason("1 bytes shorter");
}

static void bad_layouts_are_refused(void **state UNUSED)
{
	const struct iovec iov[] = { { memory, 3 }, { NULL, 1 } };
	const struct weft_layout *const bad[] = {
		LAYOUT(IOV, .iov = iov, .iov_count = 1),
		LAYOUT(IOV, .iov = iov, .iov_count = 2),
		LAYOUT(IOV, .iov_count = 1),
		LAYOUT(STRIDED, .stride = 1),
		LAYOUT(STREAM, .state = memory),
		&(struct weft_layout){ .size = sizeof(struct weft_layout) },
		&(struct weft_layout){ .kind = WEFT_LAYOUT_STRIDED,
				       .block = 1 },
		&(struct weft_layout){ .size = 16, .kind = WEFT_LAYOUT_IOV },
	};

	for (size_t i = 0; i < WEFT_COUNT(bad); i++)
		assert_int_equal(weft_buffer_check(memory, 4, bad[i]), -EINVAL);
	assert_int_equal(weft_buffer_check(NULL, 1, NULL), -EINVAL);
	assert_int_equal(
		weft_buffer_check(NULL, 1, LAYOUT(STRIDED, .block = 1)),
		-EINVAL);
	assert_int_equal(weft_buffer_check(NULL, 0, NULL), 0);
	assert_int_equal(weft_buffer_check(NULL, 3, bad[1]), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(contiguous),
		UNIT(strided),
		UNIT(list_with_empty_and_spare_segments),
		UNIT(a_list_with_segments_of_every_length),
		UNIT(a_streams_answers_are_checked),
		UNIT(bad_layouts_are_refused),
	};

	return cmocka_run_group_tests_name("buffer", tests, NULL, NULL);
}
