// SPDX-License-Identifier: BSD-3-Clause
/* What depends on the layout of queues and events, which libmlx5 decides. */
#include <dlfcn.h>
#include <poll.h>

#include "../hca.h"
#include "rig.h"

#define RC IBV_QPT_RC
#define UD IBV_QPT_UD

/* Lengths on both sides of what fits in a completion, a block and inline. */
static void stream(size_t skip, int count)
{
	for (int i = 0; i < count; i++) {
		const uint32_t len = i % 97;

		memset(a.area, 1 + i % 251, len);
		post_receive(&b, AREA);
		post(&a, IBV_WR_SEND, len,
		     IBV_SEND_SIGNALED |
			     (len && len <= 64 && i % 2 ? IBV_SEND_INLINE : 0));
		settle(&a);
		CHECK_EQ(completion(&a).status, IBV_WC_SUCCESS);
		CHECK_EQ(completion(&b).byte_len, skip + len);
		CHECK(!memcmp(a.area, b.area + skip, len));
	}
}

static void queues_and_their_16_bit_counters_wrap(void)
{
	start(RC);
	stream(0, 66000);
}

static void own_receive_queues_wrap_and_restart(void)
{
	open_ends(RC, "a", "b max_srq_wr=0");
	for (int round = 0; round < 2; round++) {
		connect_ends();
		stream(0, 101);
		post_receive(&b, 1);
		set_state(&a, IBV_QPS_RESET);
		set_state(&b, IBV_QPS_RESET);
	}
}

static void datagrams_wrap_and_carry_their_route(void)
{
	open_ends(UD, "a link=roce sl=5 tclass=106", "b link=roce");
	use_gids(&a, 2, &b, 2);
	a.attr.ah_attr.sl = 5;
	a.attr.ah_attr.grh.traffic_class = 106;
	connect_ends();
	stream(GRH, 200);
	CHECK_EQ(be32toh(((struct ibv_grh *)b.area)->version_tclass_flow) >>
				 20 &
			 0xff,
		 106);
}

static void write_carries_an_immediate(void)
{
	struct ibv_wc wc;

	start(RC);
	post_receive(&b, 1);
	a.area[99] = 'w';
	CHECK(!perform(&a, IBV_WR_RDMA_WRITE_WITH_IMM, 100));
	wc = completion(&b);
	CHECK_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	CHECK(wc.imm_data == IMMEDIATE && wc.byte_len == 100 &&
	      b.area[99] == 'w');
}

static void swap_needs_its_comparison(void)
{
	uint64_t *word;

	start(RC);
	word = (uint64_t *)b.area;
	CHECK(!perform(&a, IBV_WR_ATOMIC_CMP_AND_SWP, 8));
	CHECK_EQ(*word, 0);
	*word = OPERAND;
	CHECK(!perform(&a, IBV_WR_ATOMIC_CMP_AND_SWP, 8));
	CHECK_EQ(*word, SWAPPED);
}

static void each_arm_brings_one_event(void)
{
	struct pollfd ready = { .events = POLLIN };
	struct ibv_cq *cq;
	void *context;

	start(RC);
	ready.fd = a.channel->fd;
	/* Queues share a doorbell, and this must not arm the other. */
	CHECK((cq = ibv_create_cq(a.context, 1, NULL, a.channel, 0)));
	CHECK(!ibv_req_notify_cq(cq, 0));
	for (int i = 0; i < 10; i++) {
		CHECK(!perform(&a, IBV_WR_RDMA_WRITE, 8));
		settle(&a);
		CHECK_EQ(poll(&ready, 1, 0), 0);
		CHECK(!ibv_req_notify_cq(a.cq, 0));
		CHECK(!perform(&a, IBV_WR_RDMA_WRITE, 8));
		CHECK_EQ(poll(&ready, 1, PATIENCE_MS), 1);
		CHECK(!ibv_get_cq_event(a.channel, &cq, &context) &&
		      cq == a.cq);
		ibv_ack_cq_events(cq, 1);
	}
}

static void unread_events_go_with_their_object(void)
{
	start(RC);
	CHECK(!ibv_req_notify_cq(a.cq, 0));
	CHECK(!perform(&a, IBV_WR_RDMA_WRITE, 8));
	set_state(&a, IBV_QPS_ERR);
	CHECK(!hca_inject("sm", "a:1", getpid()));
	CHECK(!ibv_destroy_qp(a.qp) && !ibv_destroy_cq(a.cq));
	CHECK_EQ(next_event(&a), IBV_EVENT_SM_CHANGE);
}

/* Or the suite that names the driver could pass without it. */
static void driver_is_the_one_that_was_asked_for(void)
{
	Dl_info code;

	start(RC);
	CHECK(dladdr((void *)a.context->ops.post_send, &code));
	CHECK_HAS(code.dli_fname, on_mlx5() ? "/libmlx5" : "/hca.so");
}

const struct test queue_tests[] = {
	TEST(queues_and_their_16_bit_counters_wrap, VERBS),
	TEST(own_receive_queues_wrap_and_restart, VERBS),
	TEST(datagrams_wrap_and_carry_their_route, VERBS),
	TEST(write_carries_an_immediate, VERBS),
	TEST(swap_needs_its_comparison, VERBS),
	TEST(each_arm_brings_one_event, VERBS),
	TEST(unread_events_go_with_their_object, VERBS),
	TEST(driver_is_the_one_that_was_asked_for, VERBS),
	{ 0 },
};
