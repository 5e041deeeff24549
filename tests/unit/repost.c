// SPDX-License-Identifier: BSD-3-Clause
/* The verbs path, on a device that refuses receives for a while or for good. */
#include "net/path/verbs/receive.h"
#include "tests/unit/unit.h"

enum {
	RECEIVES = 32
};

static struct weft_context ctx = { .env = &fake_env };
static struct weft_verbs verbs;
static struct weft_verbs_port port;
static struct weft_verbs_receive receives[RECEIVES];
static size_t posted;
static int refusal;

static int post(struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	*bad = wr;
	for (; wr && !refusal; wr = wr->next)
		posted++;
	return refusal;
}

static int post_to_srq(struct ibv_srq *srq UNUSED, struct ibv_recv_wr *wr,
		       struct ibv_recv_wr **bad)
{
	return post(wr, bad);
}

static int post_to_qp(struct ibv_qp *qp UNUSED, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad)
{
	return post(wr, bad);
}

static int begin(void **state)
{
	static struct ibv_context context = {
		.ops = { .post_srq_recv = post_to_srq,
			 .post_recv = post_to_qp },
	};
	static struct ibv_srq srq = { .context = &context };
	static struct ibv_qp qp = { .context = &context };
	static char buffers[WEFT_UD_RECEIVES * 1024];
	static struct ibv_comp_channel channel = { .fd = -1 };
	static struct ibv_mr mr;

	verbs = (struct weft_verbs){
		.replay.path.ctx = &ctx,
		.ports = { &port },
		.port_count = 1,
		.wake_at = WEFT_NEVER,
	};
	port = (struct weft_verbs_port){
		.verbs = &verbs,
		.channel = &channel,
		.queues[0] = { .port = &port, .srq = &srq, .batch = 4 },
		.control = { .qp = &qp, .mr = &mr, .pages.base = buffers },
	};
	weft_list_init(&verbs.refills);
	weft_list_init(&verbs.replay.closed);
	weft_list_init(&port.open);
	weft_list_init(&port.queues[0].node);
	posted = 0;
	refusal = ENOMEM;
	return unit_begin(state);
}

/* Call release as a sleeping caller would. Return: whether it gave up. */
static bool retry_for(uint64_t duration)
{
	const uint64_t end = fake.now + duration;

	while (fake.now < end && !port.fatal) {
		verbs.wake_at = WEFT_NEVER;
		weft_verbs_release(&verbs.replay.path);
		assert_in_range(verbs.wake_at, fake.now + 1,
				fake.now + WEFT_SECOND);
		fake.now = verbs.wake_at;
	}
	return port.fatal;
}

static void use_receives(void)
{
	for (size_t i = 0; i < RECEIVES; i++) {
		receives[i].queue = &port.queues[0];
		weft_verbs_use_receive(&receives[i]);
	}
}

static void passing_refusals_are_retried(void **state UNUSED)
{
	for (size_t round = 1; round <= 3; round++) {
		use_receives();
		refusal = ENOMEM;
		assert_false(retry_for(WEFT_REPOST_PATIENCE / 2));
		refusal = 0;
		weft_verbs_release(&verbs.replay.path);
		assert_int_equal(posted, round * RECEIVES);
	}
}

static void a_lasting_refusal_loses_the_port(void **state UNUSED)
{
	use_receives();
	assert_true(retry_for(2 * WEFT_REPOST_PATIENCE));
}

static void ud_keeps_a_refused_buffer(void **state UNUSED)
{
	port.control.unreleased_count = 3;
	verbs.holds_control_buffers = true;
	assert_false(retry_for(WEFT_REPOST_PATIENCE / 2));
	refusal = 0;
	weft_verbs_release(&verbs.replay.path);
	assert_int_equal(posted, 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup(name, begin)
		TEST(passing_refusals_are_retried),
		TEST(a_lasting_refusal_loses_the_port),
		TEST(ud_keeps_a_refused_buffer),
	};

	return cmocka_run_group_tests_name("repost", tests, NULL, NULL);
}
