// SPDX-License-Identifier: BSD-3-Clause
/* Staging device buffers, in a whole worker that sends to itself. */
#include "net/worker/enter.h"
#include "tests/doubles/gpu.h"
#include "tests/unit/unit.h"

enum {
	SHORT = 100,
	LONG = 20000,
	HALF = FAKE_GPU_BYTES / 2,
	HUGE = 5 * WEFT_STAGE_CHUNK + 1000,
	SEGMENTS = 4,
	UNTOUCHED = 0x5a,
};

enum shape {
	CONTIGUOUS,
	STRIDED,
	IOV,
	NSHAPES
};

/* One end of a transfer. Its segments have gaps between them. */
struct end {
	char *base;
	char *view; /* where the test can reach @base */
	size_t len, block;
	struct weft_layout layout;
	struct iovec iov[SEGMENTS];
	weft_op_t op;
	int completions;
	struct weft_completion result;
};

static struct weft_worker *worker;
static weft_peer_t self;
static char host[FAKE_GPU_BYTES];
static struct end source, sink;

static int begin(void **state)
{
	const struct weft_platform platform = {
		.env = &fake_env,
		.paths[WEFT_PATH_SELF] = &weft_self_ops,
		.gpu = fake_gpu_open,
		.threadless = true,
	};

	unit_begin(state);
	require(!weft_worker_create(&platform, NULL, &worker));
	return weft_peer_add(worker, worker->transport.address,
			     worker->transport.address_len, &self);
}

static int end(void **state)
{
	assert_int_equal(fake_gpu.in_flight, 0);
	assert_int_equal(weft_worker_shutdown(worker, 0), 0);
	assert_int_equal(worker->staging.free_count, WEFT_STAGE_SLOTS);
	assert_int_equal(worker->staging.idle, 0);
	assert_int_equal(worker->staging.backlog, 0);
	weft_worker_close(worker);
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
		.base = (device ? fake_gpu.memory : host) + offset,
		.view = (device ? fake_gpu.mirror : host) + offset,
		.len = len,
		.block = shape == CONTIGUOUS ? len : len / SEGMENTS,
	};
	memset(end->view, UNTOUCHED, 2 * len);
	for (size_t i = 0; i < SEGMENTS; i++)
		end->iov[i] = (struct iovec){ end->base + 2 * i * end->block,
					      end->block };
	if (shape != CONTIGUOUS)
		end->layout = (struct weft_layout){
			.size = sizeof(end->layout),
			.kind = shape == IOV ? WEFT_LAYOUT_IOV
					     : WEFT_LAYOUT_STRIDED,
			.iov = end->iov,
			.iov_count = SEGMENTS,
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

	for (int i = 0; i < 64; i++) {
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
	static char expected[2 * HUGE];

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

		fake_gpu.newest_first = fake_below(2);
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

static void several_chunks_in_every_shape(void **state UNUSED)
{
	every_shape(HUGE);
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
	const size_t block = SHORT / SEGMENTS;
	char first[SHORT / SEGMENTS], last[SHORT / SEGMENTS];

	lay_out(&source, true, IOV, SHORT);
	lay_out(&sink, true, IOV, SHORT);
	source.iov[0].iov_base = memcpy(first, source.view, block);
	sink.iov[SEGMENTS - 1].iov_base = last;
	transfer(true, 0);
	assert_ended(&sink, 0);
	assert_delivered(SHORT - block);
	assert_memory_equal(last, byte_at(&source, SHORT - block), block);
}

static void nothing_completes_before_its_last_copy(void **state UNUSED)
{
	lay_out(&source, true, STRIDED, SHORT);
	lay_out(&sink, true, IOV, SHORT);
	fake_gpu.newest_first = true;
	fake_gpu.allowed = 0;
	post_receive();
	post_send(0);
	for (int batches = 0; batches < 2; batches++) {
		run();
		assert_int_equal(source.completions, batches);
		assert_int_equal(sink.completions, 0);
		fake_gpu.allowed = 1;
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
	fake_gpu.allowed = 0;
	post_receive();
	post_send(0);
	assert_int_equal(weft_send(worker, self, 0, "two", 4, NULL),
			 WEFT_PENDING);
	assert_int_equal(weft_recv(worker, self, 0, second, 4, NULL),
			 WEFT_PENDING);
	run();
	assert_int_equal(sink.completions, 0);
	fake_gpu.allowed = SIZE_MAX;
	run();
	assert_delivered(SHORT);
	assert_string_equal(second, "two");
}

/* The first batch is the send's, and the second the receive's. */
static void break_each_copy(size_t *knob, int status)
{
	for (size_t i = 0; i < 4; i++) {
		const bool is_long = i % 2, at_source = i < 2;

		lay_out(&source, true, IOV, is_long ? LONG / 2 : SHORT);
		lay_out(&sink, true, STRIDED, source.len);
		*knob = fake_gpu.started + i / 2 + 1;
		post_receive();
		post_send(0);
		run();
		assert_ended(&source, at_source ? status : 0);
		if (at_source && !is_long) {
			assert_int_equal(weft_cancel(worker, sink.op), 0);
			run();
		}
		assert_ended(&sink, !at_source ? status
				    : is_long  ? -EIO
					       : -ECANCELED);
		assert_int_equal(fake_gpu.in_flight, 0);
	}
}

static void a_copy_that_fails(void **state UNUSED)
{
	break_each_copy(&fake_gpu.failed_batch, -EIO);
}

static void a_copy_that_does_not_start(void **state UNUSED)
{
	break_each_copy(&fake_gpu.refused_batch, -ENOSPC);
}

static void a_failed_copy_outranks_truncation(void **state UNUSED)
{
	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, true, CONTIGUOUS, SHORT / 2);
	fake_gpu.failed_batch = 1;
	transfer(true, 0);
	assert_ended(&sink, -EIO);
}

static void no_memory_to_stage_in(void **state UNUSED)
{
	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, true, CONTIGUOUS, SHORT);
	post_send(0);
	run();
	/* For the stage, and then for its first chunk. */
	for (size_t allowed = 0; allowed < 2; allowed++) {
		lay_out(&source, true, CONTIGUOUS, SHORT);
		sink.completions = 0;
		fake.allowed = allowed;
		post_receive();
		fake.allowed = allowed;
		post_send(0);
		fake.allowed = SIZE_MAX;
		run();
		assert_ended(&source, -ENOMEM);
		assert_ended(&sink, -ENOMEM);
		assert_delivered(0);
	}
}

static void cancel_with_copies_in_flight(void **state UNUSED)
{
	for (size_t failing = 0; failing < 2; failing++) {
		lay_out(&source, true, STRIDED, SHORT);
		fake_gpu.allowed = 0;
		fake_gpu.failed_batch = failing * (fake_gpu.started + 1);
		post_send(0);
		run();
		assert_int_equal(weft_cancel(worker, source.op), 0);
		run();
		assert_int_equal(source.completions, 0);
		fake_gpu.allowed = 1;
		run();
		assert_ended(&source, -ECANCELED);
	}
	assert_int_equal(
		worker->transport.ctx.counters[WEFT_COUNTER_UNEXPECTED], 0);
}

static void shutdown_with_copies_in_flight(void **state UNUSED)
{
	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, true, STRIDED, SHORT);
	fake_gpu.allowed = 0;
	transfer(true, 0);
	source.base = fake_gpu.memory;
	source.completions = 0;
	post_send(0);
	assert_int_equal(fake_gpu.in_flight, 2);
	fake_gpu.allowed = SIZE_MAX;
	assert_int_equal(weft_worker_shutdown(worker, 0), 0);
	assert_int_equal(fake_gpu.in_flight, 0);
	run();
	assert_ended(&source, -ESHUTDOWN);
	assert_ended(&sink, 0);
	assert_delivered(SHORT);
}

static uint64_t counter(enum weft_counter which)
{
	return worker->transport.ctx.counters[which];
}

static void device_to_device_is_one_copy(void **state UNUSED)
{
	for (size_t failing = 0; failing < 2; failing++) {
		lay_out(&source, true, CONTIGUOUS, HUGE);
		lay_out(&sink, true, CONTIGUOUS, HUGE);
		fake_gpu.failed_batch = failing * (fake_gpu.started + 1);
		transfer(failing, 0);
		assert_ended(&sink, 0);
		assert_delivered(HUGE);
		assert_int_equal(counter(WEFT_COUNTER_GPU_IPC), 1);
		assert_int_equal(counter(WEFT_COUNTER_STAGED), 2 * failing);
		assert_true(failing || fake_gpu.copies == 1);
	}
}

/* Pieces of 1 to @period bytes, or of any length, with gaps between them. */
static size_t copies_for_list(size_t period)
{
	enum {
		COUNT = 60000
	};
	static struct iovec iov[COUNT];
	const size_t before = fake_gpu.copies;
	size_t len = 0, at = 0;

	lay_out(&source, true, IOV, HUGE);
	for (size_t i = 0; i < COUNT; i++) {
		iov[i].iov_base = source.base + at;
		iov[i].iov_len = period ? i % period + 1 : fake_below(8);
		len += iov[i].iov_len;
		at += iov[i].iov_len + 3;
	}
	source.layout.iov = iov;
	source.layout.iov_count = COUNT;
	source.len = len;
	lay_out(&sink, false, CONTIGUOUS, len);
	transfer(true, 0);
	assert_ended(&sink, 0);
	for (size_t i = at = 0; i < COUNT; at += iov[i++].iov_len)
		assert_true(!memcmp(
			sink.view + at,
			source.view + ((char *)iov[i].iov_base - source.base),
			iov[i].iov_len));
	return fake_gpu.copies - before;
}

static void segments_that_repeat_share_copies(void **state UNUSED)
{
	/* For each of up to three chunks: its rows, and two ragged ends. */
	for (size_t period = 1; period <= 8; period++)
		assert_in_range(copies_for_list(period), period,
				3 * (2 * period + 1));
	assert_in_range(copies_for_list(0), 1000, 60000);
}

static void strides_go_backwards_too(void **state UNUSED)
{
	const size_t block = SHORT / SEGMENTS;

	lay_out(&source, true, STRIDED, SHORT);
	lay_out(&sink, false, CONTIGUOUS, SHORT);
	source.base += (SEGMENTS - 1) * source.layout.stride;
	source.layout.stride *= -1;
	transfer(true, 0);
	for (size_t i = 0; i < SEGMENTS; i++)
		assert_memory_equal(sink.view + i * block,
				    byte_at(&source, SHORT - (i + 1) * block),
				    block);
}

static void run_until_ended(const struct end *end)
{
	for (int i = 0; i < 1000 && !end->completions; i++)
		run();
	assert_ended(end, 0);
}

static void a_slow_device_holds_the_sender_back(void **state UNUSED)
{
	const size_t pool = WEFT_STAGE_SLOTS * WEFT_STAGE_CHUNK;

	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, true, CONTIGUOUS, SHORT);
	source.len = sink.len = pool + 8 * WEFT_MIB;
	for (size_t i = 0; i < source.len; i += 997)
		source.view[i] = (char)fake_random();
	fake_gpu.allowed = 0;
	post_receive();
	post_send(0);
	for (int i = 0; i < 20; i++)
		run();
	assert_in_range(counter(WEFT_COUNTER_SELF_RECEIVED), pool,
			pool + 2 * WEFT_STAGE_BACKLOG);
	assert_int_equal(source.completions, 0);
	fake_gpu.allowed = SIZE_MAX;
	run_until_ended(&sink);
	assert_true(!memcmp(sink.view, source.view, sink.len));
}

/* Held back, each keeps its copy until a receive asks for it. */
static void sends_that_wait_leave_slots_for_others(void **state UNUSED)
{
	enum {
		COUNT = 2 * WEFT_STAGE_SLOTS,
		LEN = 256, /* a tiny payload would not be held */
	};
	const size_t from = 2 * HUGE;
	size_t got[COUNT];

	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, false, CONTIGUOUS, SHORT);
	transfer(true, 0);
	/* With no room on either side, none can be fetched or buffered. */
	worker->tag.flow.budget = 0;
	worker->transport.ctx.settings.buffer_limit = 0;
	worker->tag.buffering.warned = true;
	assert_int_equal(weft_send(worker, self, 2, NULL, 0, NULL), WEFT_DONE);
	run();
	for (size_t i = 0; i < COUNT; i++) {
		const size_t at = from + i * LEN;

		memcpy(fake_gpu.mirror + at, &i, sizeof(i));
		assert_int_equal(weft_send(worker, self, 1,
					   fake_gpu.memory + at, LEN, NULL),
				 WEFT_PENDING);
	}
	lay_out(&source, true, STRIDED, HUGE);
	lay_out(&sink, true, IOV, HUGE);
	post_receive();
	post_send(0);
	run_until_ended(&sink);
	assert_delivered(HUGE);
	assert_true(worker->staging.free_count < WEFT_STAGE_SLOTS / 2);

	for (size_t i = 0; i < COUNT; i++)
		assert_int_equal(weft_recv(worker, self, 1, &got[i],
					   sizeof(got[i]), NULL),
				 WEFT_PENDING);
	for (int i = 0; i < 20; i++)
		run();
	for (size_t i = 0; i < COUNT; i++)
		assert_int_equal(got[i], i);
}

/* Each completes as soon as its copy has, and not by the timer. */
static void held_back_sends_are_buffered(void **state UNUSED)
{
	lay_out(&source, false, CONTIGUOUS, SHORT);
	lay_out(&sink, false, CONTIGUOUS, SHORT);
	transfer(true, 0);
	worker->tag.flow.budget = 0;
	assert_int_equal(weft_send(worker, self, 2, NULL, 0, NULL), WEFT_DONE);
	run();
	for (int round = 0; round < 3; round++) {
		lay_out(&source, true, CONTIGUOUS, SHORT);
		post_send(0);
		if (!round) {
			fake.now += 20 * WEFT_MS;
			weft_worker_tick(worker, fake.now);
		}
		run_until_ended(&source);
	}
	assert_int_equal(counter(WEFT_COUNTER_BUFFERED), 3);
	assert_int_equal(counter(WEFT_COUNTER_UNEXPECTED), 1);
	for (int round = 0; round < 3; round++) {
		lay_out(&sink, false, CONTIGUOUS, SHORT);
		post_receive();
		run_until_ended(&sink);
	}
	assert_delivered(SHORT);
}

/* The second round has a connection, and so takes the fast path. */
static void every_buffer_is_asked_about(void **state UNUSED)
{
	for (int round = 0; round < 2; round++) {
		lay_out(&source, false, CONTIGUOUS, SHORT);
		lay_out(&sink, false, CONTIGUOUS, SHORT);
		post_send(0);
		assert_ptr_equal(fake_gpu.last_asked, source.base);
		post_receive();
		assert_ptr_equal(fake_gpu.last_asked, sink.base);
		run();
		assert_delivered(SHORT);
	}
	assert_int_equal(fake_gpu.questions, 4);
	assert_int_equal(fake_gpu.started, 0);
	assert_false(weft_try_send(worker, self, 0, 0, fake_gpu.memory, SHORT));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
		TEST(eager_in_every_shape),
		TEST(long_in_every_shape),
		TEST(several_chunks_in_every_shape),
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
		TEST(device_to_device_is_one_copy),
		TEST(segments_that_repeat_share_copies),
		TEST(strides_go_backwards_too),
		TEST(a_slow_device_holds_the_sender_back),
		TEST(sends_that_wait_leave_slots_for_others),
		TEST(held_back_sends_are_buffered),
		TEST(every_buffer_is_asked_about),
	};

	clearenv();
	return cmocka_run_group_tests_name("stage", tests, NULL, NULL);
}
