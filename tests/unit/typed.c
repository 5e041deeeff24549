// SPDX-License-Identifier: BSD-3-Clause
/* Types in the operations of a worker that talks to itself, also on a GPU. */
#include "net/gpu/stage.h"
#include "net/worker/worker.h"
#include "tests/doubles/gpu.h"
#include "tests/unit/described.h"

enum {
	SEEDS = 300,
	SPACE = 2 * DESCRIBED_REACH,
	BLANK = 0x5a,
};

enum call {
	SEND,
	RECV,
	PUT,
	GET,
	CALLS
};

static struct weft_worker *worker;
static weft_peer_t self;
static struct weft_key key;
static struct described described;
/* The contiguous side of every transfer, and the region. */
static char flat[DESCRIBED_BYTES];

static int begin(void **state)
{
	const struct weft_platform platform = {
		.env = &fake_env,
		.paths[WEFT_PATH_SELF] = &weft_self_ops,
		.gpu = fake_gpu_open,
		.threadless = true,
	};
	const struct weft_region_args area = { sizeof(area),
					       WEFT_REGION_GET |
						       WEFT_REGION_PUT,
					       flat, sizeof(flat) };
	weft_region_t region;

	unit_begin(state);
	require(!weft_worker_create(&platform, NULL, &worker));
	require(!weft_region_open(worker, &area, &region, &key));
	return weft_peer_add(worker, worker->transport.address,
			     worker->transport.address_len, &self);
}

static int end(void **state)
{
	weft_worker_close(worker);
	return unit_end(state);
}

/* Make progress until @pending operations have succeeded. */
static void await(int pending)
{
	struct weft_completion done;

	for (int i = 0; i < 1000 && (pending || i < 4); i++)
		if (weft_poll(worker, &done, 1) == 1) {
			assert_int_equal(done.status, 0);
			pending--;
		}
	assert_int_equal(pending, 0);
}

static int send_from(const void *buf, size_t len,
		     const struct weft_layout *layout)
{
	const struct weft_send_args args = { sizeof(args), self, .buf = buf,
					     .len = len, .layout = layout };

	return weft_send_ex(worker, &args);
}

static int receive_into(void *buf, size_t len, const struct weft_layout *layout)
{
	struct weft_completion result;
	const struct weft_recv_args args = {
		sizeof(args),	  self,
		.buf = buf,	  .len = len,
		.layout = layout, .result = &result
	};

	return weft_recv_ex(worker, &args);
}

/* Move @len bytes between @flat and the elements at @buf. */
static void transfer(enum call call, const struct weft_type *type, void *buf,
		     size_t len)
{
	const struct weft_layout layout = { sizeof(layout), WEFT_LAYOUT_TYPE,
					    .type = type };
	const struct weft_put_args put = { sizeof(put), self,
					   &key,	.buf = buf,
					   .len = len,	.layout = &layout };
	const struct weft_get_args get = { sizeof(get), self,
					   &key,	.buf = buf,
					   .len = len,	.layout = &layout };
	int first, second = WEFT_DONE;

	if (call == SEND) {
		first = receive_into(flat, len, NULL);
		second = send_from(buf, len, &layout);
	} else if (call == RECV) {
		first = send_from(flat, len, NULL);
		if (first == WEFT_DONE && fake_below(2))
			await(0);
		second = receive_into(buf, len, &layout);
	} else {
		first = call == PUT ? weft_put(worker, &put)
				    : weft_get(worker, &get);
	}
	require(first >= 0 && second >= 0);
	await(first + second);
}

/* @view is where the CPU can reach @memory. */
static void check_random_types(char *memory, char *view)
{
	static char expected[SPACE];
	char *const middle = expected + DESCRIBED_REACH;

	for (size_t i = 0; i < SPACE; i++)
		expected[i] = view[i] = (char)fake_random();
	for (int seed = 0; seed < SEEDS; seed++) {
		const enum call call = fake_below(CALLS);
		const bool reads = call == SEND || call == PUT;
		size_t len;

		describe_at_random(&described);
		len = 1 + fake_below(described.len);
		for (size_t i = 0; i < len; i++)
			flat[i] = (char)fake_random();
		if (reads || !described.overlaps) {
			transfer(call, described.type, memory + DESCRIBED_REACH,
				 len);
			for (size_t i = 0; i < len; i++)
				if (reads)
					require(flat[i] ==
						middle[described.offsets[i]]);
				else
					middle[described.offsets[i]] = flat[i];
			require(!memcmp(view, expected, SPACE));
		}
		weft_type_free(described.type);
	}
}

static void random_types_on_the_host(void **state UNUSED)
{
	static char memory[SPACE];

	check_random_types(memory, memory);
	assert_int_equal(fake_gpu.copies, 0);
}

static void random_types_on_a_gpu(void **state UNUSED)
{
	check_random_types(fake_gpu.memory, fake_gpu.mirror);
}

/* The buffer's address is on the host: only the blocks are on the GPU. */
static size_t copies_for(struct weft_blocks *entries, size_t count,
			 int64_t extent, size_t len)
{
	const size_t before = fake_gpu.copies;
	struct weft_type *type;

	for (size_t i = 0; i < count; i += 1 + entries[i].nested)
		entries[i].offset += (intptr_t)fake_gpu.memory - (intptr_t)flat;
	type = type_of(entries, count, extent);
	transfer(SEND, type, flat, len);
	weft_type_free(type);
	return fake_gpu.copies - before;
}

static void what_repeats_shares_a_copy(void **state UNUSED)
{
	struct weft_blocks members[] = { { 0, 1, 0, 4, 0 }, { 8, 2, 8, 3, 0 } };
	struct weft_blocks face[] = { { 0, 500, 4000, 0, 1 },
				      { 0, 5, 64, 8, 0 } };
	struct weft_blocks *list = described.entries;

	assert_int_equal(copies_for(members, 2, 32, 10000), 3);
	assert_int_equal(copies_for(face, 2, 0, 20000), 5);

	/* A pattern of three blocks that is written out 100 times. */
	for (int i = 0; i < 300; i++)
		list[i] = (struct weft_blocks){ 9 * i, 1, 0, 1 + i % 3, 0 };
	assert_int_equal(copies_for(list, 300, 0, 600), 3);

	/* Irregular blocks take one each, although a table cuts them up. */
	for (int i = 0; i < 300; i++)
		list[i] =
			(struct weft_blocks){ i * (i + 9), 1, 0, 1 + i % 3, 0 };
	assert_int_equal(copies_for(list, 300, 0, 600), 300);
}

static void short_messages_need_no_completion(void **state UNUSED)
{
	const struct weft_blocks byte = { .count = 1, .len = 1 };
	struct weft_type *type = type_of(&byte, 1, 2);
	const struct weft_layout layout = { sizeof(layout), WEFT_LAYOUT_TYPE,
					    .type = type };
	char got[] = ".....";

	/* This connects. */
	transfer(SEND, type, got, 1);
	assert_int_equal(send_from("a-b-c", 3, &layout), WEFT_DONE);
	await(0);
	assert_int_equal(receive_into(got, 3, &layout), WEFT_DONE);
	assert_string_equal(got, "a.b.c");
	weft_type_free(type);
}

static void bad_layouts_are_refused(void **state UNUSED)
{
	const struct weft_blocks byte = { .count = 1, .len = 1 };
	struct weft_type *type = type_of(&byte, 1, 2);
	struct weft_type *empty = type_of(NULL, 0, 2);
	struct weft_layout layout = { sizeof(layout),
				      .kind = WEFT_LAYOUT_TYPE };

	assert_int_equal(send_from(flat, 1, &layout), -EINVAL);
	assert_reason("the type is NULL");
	layout.type = empty;
	assert_int_equal(receive_into(flat, 1, &layout), -EINVAL);
	assert_reason("the type is empty");
	layout.type = type;
	assert_int_equal(send_from(NULL, 1, &layout), -EINVAL);
	assert_reason("the buffer is NULL");

	/* The first release's struct ends before the type. */
	layout.size = offsetof(struct weft_layout, type);
	assert_int_equal(send_from(flat, 1, &layout), -EINVAL);
	assert_reason("the type is NULL");
	layout.kind = WEFT_LAYOUT_STRIDED;
	layout.block = 1;
	assert_int_equal(weft_buffer_check(flat, 1, &layout), 0);
	weft_type_free(type);
	weft_type_free(empty);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
		TEST(random_types_on_the_host),
		TEST(random_types_on_a_gpu),
		TEST(what_repeats_shares_a_copy),
		TEST(short_messages_need_no_completion),
		TEST(bad_layouts_are_refused),
	};

	clearenv();
	return cmocka_run_group_tests_name("typed", tests, NULL, NULL);
}
