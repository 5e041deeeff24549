// SPDX-License-Identifier: BSD-3-Clause
/* Staging device buffers, in a whole worker that sends to itself. */
#include "net/worker.h"
#include "tests/doubles/gpu.h"
#include "tests/unit/unit.h"

enum {
	SHORT = 100,
	LONG = 20000,
	HALF = FAKE_GPU_BYTES / 2,
	PIECES = 4,
	UNTOUCHED = 0x5a,
};

enum shape {
	CONTIGUOUS,
	STRIDED,
	IOV,
	NSHAPES
};

/* One end of a transfer. Its pieces have gaps between them. */
struct end {
	char *base;
	char *view; /* where the test can reach @base */
	size_t len, block;
	struct weft_layout layout;
	struct iovec iov[PIECES];
	weft_op_t op;
	int completions;
	struct weft_completion result;
};

static struct fake_gpu gpu;
static struct weft_worker *worker;
static weft_peer_t self;
static char host[FAKE_GPU_BYTES];
static struct end source, sink;

static int begin(void **state)
{
	const struct weft_recipe recipe = {
		.env = &fake_env,
		.paths[WEFT_PATH_SELF] = &weft_self_ops,
		.gpu = &gpu.gpu,
		.threadless = true,
	};

	unit_begin(state);
	require(fake_gpu_open(&gpu));
	require(!weft_worker_create(&recipe, NULL, &worker));
	return weft_peer_add(worker, worker->address, worker->address_len,
			     &self);
}

static int end(void **state)
{
	assert_int_equal(gpu.in_flight, 0);
	assert_int_equal(weft_worker_shutdown(worker, 0), 0);
	weft_worker_close(worker);
	fake_gpu_close(&gpu);
	return unit_end(state);
}

static char *byte_at(const struct end *end, size_t i)
{
	return end->view + i / end->block * 2 * end->block + i % end->block;
}

static void lay_out(struct end *end, bool device, enum shape shape, size_t len)
{
	const size_t offset = end == &sink ? HALF : 0;

	*end = (struct end){
		.base = (device ? gpu.memory : host) + offset,
		.view = (device ? gpu.mirror : host) + offset,
		.len = len,
		.block = shape == CONTIGUOUS ? len : len / PIECES,
	};
	memset(end->view, UNTOUCHED, 2 * len);
	for (size_t i = 0; i < PIECES; i++)
		end->iov[i] = (struct iovec){ end->base + 2 * i * end->block,
					      end->block };
	if (shape != CONTIGUOUS)
		end->layout = (struct weft_layout){
			.size = sizeof(end->layout),
			.kind = shape == IOV ? WEFT_LAYOUT_IOV
					     : WEFT_LAYOUT_STRIDED,
			.iov = end->iov,
			.iov_count = PIECES,
			.block = end->block,
			.stride = 2 * (ptrdiff_t)end->block,
		};
	for (size_t i = 0; end == &source && i < len; i++)
		*byte_at(end, i) = (char)fake_random();
}

static void post_send(uint32_t flags)
{
	const struct weft_send_args args = {
		.size = sizeof(args),
		.peer = self,
		.flags = flags,
		.buf = source.base,
		.len = source.len,
		.layout = source.layout.size ? &source.layout : NULL,
		.context = &source,
		.op = &source.op,
	};
	const int result = weft_send_ex(worker, &args);

	assert_in_range(result, WEFT_DONE, WEFT_PENDING);
	source.completions += result == WEFT_DONE;
}

static void post_receive(void)
{
	const struct weft_recv_args args = {
		.size = sizeof(args),
		.peer = self,
		.buf = sink.base,
		.len = sink.len,
		.layout = sink.layout.size ? &sink.layout : NULL,
		.context = &sink,
		.op = &sink.op,
	};

	assert_int_equal(weft_recv_ex(worker, &args), WEFT_PENDING);
}

static void run(void)
{
	struct weft_completion result;

	for (int i = 0; i < 32; i++) {
		struct end *end;

		if (weft_poll(worker, &result, 1) != 1 || !result.context)
			continue;
		end = result.context;
		end->completions++;
		end->result = result;
	}
}

static void assert_ended(const struct end *end, int status)
{
	assert_int_equal(end->completions, 1);
	assert_int_equal(end->result.status, status);
}

/* The first @len bytes have arrived, and nothing else has changed. */
static void assert_delivered(size_t len)
{
	static char expected[2 * LONG];

	memset(expected, UNTOUCHED, 2 * sink.len);
	for (size_t i = 0; i < len; i++)
		expected[byte_at(&sink, i) - sink.view] = *byte_at(&source, i);
	assert_true(!memcmp(sink.view, expected, 2 * sink.len));
}

static void transfer(bool expected, uint32_t flags)
{
	if (expected)
		post_receive();
	post_send(flags);
	run();
	if (!expected)
		post_receive();
	run();
	assert_ended(&source, 0);
}

static void every_shape(size_t len)
{
	for (int i = 0; i < NSHAPES * NSHAPES * 3; i++) {
		const int places = i / (NSHAPES * NSHAPES) + 1;

		gpu.newest_first = fake_below(2);
		lay_out(&source, places & 1, i % NSHAPES, len);
		lay_out(&sink, places & 2, i / NSHAPES % NSHAPES, len);
		transfer(fake_below(2), fake_below(2) ? WEFT_SEND_SYNC : 0);
		assert_ended(&sink, 0);
		assert_int_equal(sink.result.len, len);
		assert_delivered(len);
	}
}

static void eager_in_every_shape(void **state UNUSED)
{
	every_shape(SHORT);
}

static void long_in_every_shape(void **state UNUSED)
{
	every_shape(LONG / 2);
}

static void lengths_that_differ(void **state UNUSED)
{
	static const size_t lengths[] = { SHORT / 5, SHORT, LONG / 2, LONG };

	for (int i = 0; i < 16; i++) {
		const size_t sent = lengths[i / 4], room = lengths[i % 4];

		lay_out(&source, true, CONTIGUOUS, sent);
		lay_out(&sink, true, i % NSHAPES, room);
		transfer(i % 2, 0);
		assert_ended(&sink, sent > room ? -EMSGSIZE : 0);
		assert_int_equal(sink.result.len, weft_min(sent, room));
		assert_int_equal(sink.result.sent_len, sent);
		assert_delivered(sink.result.len);
	}
}

static void a_list_may_mix_host_and_device(void **state UNUSED)
{
	const size_t block = SHORT / PIECES;
	char first[SHORT / PIECES], last[SHORT / PIECES];

	lay_out(&source, true, IOV, SHORT);
	lay_out(&sink, true, IOV, SHORT);
	source.iov[0].iov_base = memcpy(first, source.view, block);
	sink.iov[PIECES - 1].iov_base = last;
	transfer(true, 0);
	assert_ended(&sink, 0);
	assert_delivered(SHORT - block);
	assert_memory_equal(last, byte_at(&source, SHORT - block), block);
}

static void nothing_completes_before_its_last_copy(void **state UNUSED)
{
	lay_out(&source, true, STRIDED, SHORT);
	lay_out(&sink, true, IOV, SHORT);
	gpu.newest_first = true;
	gpu.allowed = 0;
	post_receive();
	post_send(0);
	for (int copies = 0; copies < 2 * PIECES; copies++) {
		run();
		assert_int_equal(source.completions, copies >= PIECES);
		assert_int_equal(sink.completions, 0);
		gpu.allowed = 1;
	}
	assert_int_equal(weft_cancel(worker, sink.op), -EBUSY);
	run();
	assert_ended(&sink, 0);
	assert_delivered(SHORT);
}

static void later_sends_wait_behind_a_staged_one(void **state UNUSED)
{
	char second[4] = "";

	lay_out(&source, true, CONTIGUOUS, SHORT);
	lay_out(&sink, false, CONTIGUOUS, SHORT);
	gpu.allowed = 0;
	post_receive();
	post_send(0);
	assert_int_equal(weft_send(worker, self, 0, "two", 4, NULL),
			 WEFT_PENDING);
	assert_int_equal(weft_recv(worker, self, 0, second, 4, NULL),
			 WEFT_PENDING);
	run();
	assert_int_equal(sink.completions, 0);
	gpu.allowed = SIZE_MAX;
	run();
	assert_delivered(SHORT);
	assert_string_equal(second, "two");
}

/* Copies 1 to PIECES are the send's, and the next PIECES the receive's. */
static void break_each_copy(size_t *knob, int status)
{
	for (size_t i = 0; i < 4 * PIECES; i++) {
		const size_t len = i % 2 ? LONG / 2 : SHORT;

		lay_out(&source, true, IOV, len);
		lay_out(&sink, true, STRIDED, len);
		*knob = gpu.started + i / 2 + 1;
		post_receive();
		post_send(0);
		run();
		assert_ended(&source, i / 2 < PIECES ? status : 0);
		if (i / 2 < PIECES) {
			assert_int_equal(weft_cancel(worker, sink.op), 0);
			run();
		}
		assert_ended(&sink, i / 2 < PIECES ? -ECANCELED : status);
		assert_int_equal(gpu.in_flight, 0);
	}
}

static void a_copy_that_fails(void **state UNUSED)
{
	break_each_copy(&gpu.failed_copy, -EIO);
}

static void a_copy_that_does_not_start(void **state UNUSED)
{
	break_each_copy(&gpu.refused_copy, -ENOSPC);
}

static void a_failed_copy_outranks_truncation(void **state UNUSED)
{
	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, true, CONTIGUOUS, SHORT / 2);
	gpu.failed_copy = 1;
	transfer(true, 0);
	assert_ended(&sink, -EIO);
}

static void no_memory_to_stage_in(void **state UNUSED)
{
	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, true, CONTIGUOUS, SHORT);
	post_send(0);
	run();
	fake.allowed = 0;
	post_receive();
	lay_out(&source, true, CONTIGUOUS, SHORT);
	post_send(0);
	fake.allowed = SIZE_MAX;
	run();
	assert_ended(&source, -ENOMEM);
	assert_ended(&sink, -ENOMEM);
	assert_delivered(0);
}

static void cancel_with_copies_in_flight(void **state UNUSED)
{
	for (size_t failing = 0; failing < 2; failing++) {
		lay_out(&source, true, STRIDED, SHORT);
		gpu.allowed = PIECES - 1;
		gpu.failed_copy = failing * (gpu.started + PIECES);
		post_send(0);
		assert_int_equal(weft_cancel(worker, source.op), 0);
		run();
		assert_int_equal(source.completions, 0);
		gpu.allowed = 1;
		run();
		assert_ended(&source, -ECANCELED);
	}
	assert_int_equal(worker->host.counters[WEFT_COUNTER_UNEXPECTED], 0);
}

static void shutdown_with_copies_in_flight(void **state UNUSED)
{
	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, true, STRIDED, SHORT);
	gpu.allowed = 0;
	transfer(true, 0);
	source.base = gpu.memory;
	source.completions = 0;
	post_send(0);
	assert_int_equal(gpu.in_flight, PIECES + 1);
	gpu.allowed = SIZE_MAX;
	assert_int_equal(weft_worker_shutdown(worker, 0), 0);
	assert_int_equal(gpu.in_flight, 0);
	run();
	assert_ended(&source, -ESHUTDOWN);
	assert_ended(&sink, 0);
	assert_delivered(SHORT);
}

/* The second round has a connection, and so takes the fast path. */
static void every_buffer_is_asked_about(void **state UNUSED)
{
	for (int round = 0; round < 2; round++) {
		lay_out(&source, false, CONTIGUOUS, SHORT);
		lay_out(&sink, false, CONTIGUOUS, SHORT);
		post_send(0);
		assert_ptr_equal(gpu.last_asked, source.base);
		post_receive();
		assert_ptr_equal(gpu.last_asked, sink.base);
		run();
		assert_delivered(SHORT);
	}
	assert_int_equal(gpu.started, 0);
	assert_int_equal(
		weft_send_ex(worker,
			     &(struct weft_send_args){
				     .size = sizeof(struct weft_send_args),
				     .peer = self,
				     .flags = WEFT_SEND_IMMEDIATE,
				     .buf = gpu.memory,
				     .len = SHORT,
			     }),
		-ENOBUFS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
		TEST(eager_in_every_shape),
		TEST(long_in_every_shape),
		TEST(lengths_that_differ),
		TEST(a_list_may_mix_host_and_device),
		TEST(nothing_completes_before_its_last_copy),
		TEST(later_sends_wait_behind_a_staged_one),
		TEST(a_copy_that_fails),
		TEST(a_copy_that_does_not_start),
		TEST(a_failed_copy_outranks_truncation),
		TEST(no_memory_to_stage_in),
		TEST(cancel_with_copies_in_flight),
		TEST(shutdown_with_copies_in_flight),
		TEST(every_buffer_is_asked_about),
	};

	clearenv();
	return cmocka_run_group_tests_name("stage", tests, NULL, NULL);
}
