// SPDX-License-Identifier: BSD-3-Clause
/* What a large job meets: shared limits, empty queues and broken links. */
#include <limits.h>
#include <poll.h>

#include "../hca.h"
#include "rig.h"

#define RC IBV_QPT_RC
#define UD IBV_QPT_UD

/* Counters and faults outlast a test, so each has device names of its own. */
static struct hca_counters counted(const char *device)
{
	struct hca_counters counters;

	CHECK(!hca_count(device, &counters));
	return counters;
}

static void join(enum ibv_qp_type type, const char *first, const char *second)
{
	open_ends(type, first, second);
	connect_ends();
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) == 1;
}

static struct ibv_qp *try_qp(struct end *end)
{
	struct ibv_qp_init_attr init = { .send_cq = end->cq,
					 .recv_cq = end->cq,
					 .cap = { 1, 1, 1, 1, 0 },
					 .qp_type = RC };

	return ibv_create_qp(end->pd, &init);
}

static void processes_share_the_queue_pairs_of_an_adapter(void)
{
	struct ibv_device_attr limits;
	struct process other;
	const bool child = split(&other);
	struct ibv_qp *third;

	open_end(&a, RC, "shared adapter_qp=3");
	meet(&other);
	if (child)
		wait_to_be_killed();
	CHECK(!ibv_query_device(a.context, &limits) && limits.max_qp == 3);
	CHECK((third = try_qp(&a)));
	CHECK(!try_qp(&a) && errno == ENOMEM);
	CHECK(!ibv_destroy_qp(third));
	CHECK_EQ(counted("shared").queue_pairs, 2);
	kill_child(&other);
	settle(&a);
	CHECK(try_qp(&a) && try_qp(&a) && !try_qp(&a));
	CHECK_EQ(counted("shared").refused_queue_pairs, 2);
	setenv("HCA_NODE", "1", 1);
	open_end(&b, RC, "shared adapter_qp=3");
	CHECK_EQ(counted("shared@1").peak_queue_pairs, 1);
	CHECK_EQ(counted("shared").peak_queue_pairs, 3);
}

static void shared_queue_reports_its_limit_once(void)
{
	struct ibv_srq_attr attr = { .srq_limit = 3 };

	start(RC);
	for (int i = 0; i < 4; i++)
		post_receive(&b, 8);
	CHECK(!ibv_modify_srq(b.srq, &attr, IBV_SRQ_LIMIT));
	CHECK(!perform(&a, IBV_WR_SEND, 8));
	CHECK(!is_readable(b.context->async_fd));
	CHECK(!perform(&a, IBV_WR_SEND, 8));
	CHECK_EQ(next_event(&b), IBV_EVENT_SRQ_LIMIT_REACHED);
	CHECK(!ibv_query_srq(b.srq, &attr) && !attr.srq_limit);
	CHECK(!perform(&a, IBV_WR_SEND, 8));
	CHECK(!is_readable(b.context->async_fd));
}

static void device_may_lack_shared_queues(void)
{
	struct ibv_srq_init_attr init = { .attr = { SLOTS, 1, 0 } };

	join(RC, "a", "b max_srq_wr=0");
	CHECK(!b.srq && !ibv_create_srq(b.pd, &init));
	post_receive(&b, 8);
	post_receive(&b, 8);
	CHECK(!perform(&a, IBV_WR_SEND, 8));
	CHECK_EQ(completion(&b).byte_len, 8);
	set_state(&b, IBV_QPS_ERR);
	CHECK_EQ(completion(&b).status, IBV_WC_WR_FLUSH_ERR);
}

static void missing_receives_are_counted(void)
{
	open_ends(RC, "a", "empty");
	a.attr.rnr_retry = 2;
	connect_ends();
	CHECK_EQ(perform(&a, IBV_WR_SEND, 8), IBV_WC_RNR_RETRY_EXC_ERR);
	CHECK_EQ(counted("empty").rnr_naks, 3);
	join(UD, "a", "empty");
	post_receive(&b, AREA);
	for (int i = 0; i < 3; i++)
		CHECK(!perform(&a, IBV_WR_SEND, 8));
	CHECK_EQ(counted("empty").dropped_datagrams, 2);
}

static void datagram_may_be_inline_solicited_or_full(void)
{
	struct ibv_wc wc;

	start(UD);
	post_receive(&b, AREA);
	post_receive(&b, AREA);
	ibv_req_notify_cq(b.cq, 1);
	a.area[63] = 'i';
	post(&a, IBV_WR_SEND_WITH_IMM, 64, IBV_SEND_INLINE);
	a.area[63] = 'x';
	wc = completion(&b);
	CHECK(wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == IMMEDIATE);
	CHECK_EQ(wc.src_qp, a.qp->qp_num);
	CHECK_EQ(b.area[GRH + 63], 'i');
	settle(&a);
	CHECK(!drain(&a) && !is_readable(b.channel->fd));
	post(&a, IBV_WR_SEND, 4096, IBV_SEND_SOLICITED);
	CHECK_EQ(completion(&b).byte_len, GRH + 4096);
	settle(&a);
	CHECK(is_readable(b.channel->fd));
}

static void datagram_can_be_overtaken(void)
{
	/* The first wins if this process is preempted between the two posts. */
	for (int tries = 0;; tries++) {
		CHECK_BELOW(tries, 20);
		join(UD, "a reorder=100", "b");
		post_receive(&b, AREA);
		post(&a, IBV_WR_SEND, 1, 0);
		post(&a, IBV_WR_SEND, 2, 0);
		if (completion(&b).byte_len == GRH + 2)
			return;
	}
}

/* It prints which, for the suite to compare between seeds. */
static void some_datagrams_are_lost(void)
{
	char arrived[65] = "";

	join(UD, "a loss=50", "b");
	post_receive(&b, AREA);
	for (size_t i = 0; i < sizeof(arrived) - 1; i++) {
		CHECK(!perform(&a, IBV_WR_SEND, 1));
		arrived[i] = (char)('0' + drain(&b));
		if (arrived[i] == '1')
			post_receive(&b, AREA);
	}
	CHECK(strchr(arrived, '0') && strchr(arrived, '1'));
	dprintf(STDOUT_FILENO, "arrived %s\n", arrived);
}

static void reconnect(void)
{
	set_state(&a, IBV_QPS_RESET);
	set_state(&b, IBV_QPS_RESET);
	connect_ends();
}

static void cut_is_silent_and_a_reset_pair_works_again(void)
{
	struct ibv_port_attr port;

	join(RC, "a", "cable");
	CHECK(!hca_inject("cut", "cable:1", 0));
	a.area[0] = 'x';
	CHECK_EQ(perform(&a, IBV_WR_RDMA_WRITE, 8), IBV_WC_RETRY_EXC_ERR);
	CHECK(!b.area[0] && !is_readable(b.context->async_fd));
	CHECK(!ibv_query_port(b.context, 1, &port) &&
	      port.state == IBV_PORT_ACTIVE);
	CHECK(!hca_inject("restore", "cable:1", 0));
	reconnect();
	CHECK(!perform(&a, IBV_WR_RDMA_WRITE, 8) && b.area[0]);
	CHECK_EQ(counted("cable").connects, 2);

	join(UD, "a", "cable");
	post_receive(&b, AREA);
	CHECK(!hca_inject("cut", "cable:1", 0));
	CHECK(!perform(&a, IBV_WR_SEND, 1));
	CHECK(!hca_inject("restore", "cable:1", 0));
	CHECK(!perform(&a, IBV_WR_SEND, 2));
	CHECK_EQ(completion(&b).byte_len, GRH + 2);
}

static void failed_send_may_have_arrived(void)
{
	join(RC, "a", "worn cut_after=16");
	for (int i = 0; i < 3; i++)
		post_receive(&b, 8);
	CHECK(!perform(&a, IBV_WR_SEND, 8));
	CHECK_EQ(perform(&a, IBV_WR_SEND, 8), IBV_WC_RETRY_EXC_ERR);
	CHECK_EQ(drain(&b), 2);
}

static void repeated_request_is_obeyed_once(void)
{
	open_ends(RC, "a", "quiet");
	/* Retries 1 s apart. */
	a.attr.timeout = 18;
	a.attr.retry_cnt = 7;
	connect_ends();
	post_receive(&b, 8);
	post_receive(&b, 8);
	CHECK(!hca_inject("mute", "quiet:1", 0));
	post(&a, IBV_WR_SEND, 8, IBV_SEND_SIGNALED);
	CHECK_EQ(completion(&b).byte_len, 8);
	settle(&a);
	CHECK_EQ(drain(&a), 0);
	CHECK(!hca_inject("restore", "quiet:1", 0));
	CHECK_EQ(completion(&a).status, IBV_WC_SUCCESS);
	CHECK_EQ(drain(&b), 0);
}

static void neighbour_lookups_block_the_caller(void)
{
	int64_t begun;

	open_ends(RC, "a link=roce", "far link=roce arp_delay=50");
	use_gids(&a, 2, &b, 2);
	begun = now_ms();
	CHECK(ibv_create_ah(a.pd, &a.attr.ah_attr));
	connect_end(&a);
	CHECK(now_ms() - begun >= 100);
	CHECK(!hca_inject("cut", "far:1", 0));
	set_state(&a, IBV_QPS_RESET);
	begun = now_ms();
	CHECK(!ibv_create_ah(a.pd, &a.attr.ah_attr) && errno == ETIMEDOUT);
	CHECK_EQ(try_to_connect(&a), ETIMEDOUT);
	CHECK(now_ms() - begun >= 2000);
}

static void relaxed_ordering_places_the_end_first(void)
{
	/* The gap can pass while this process is preempted. */
	for (int tries = 0;; tries++) {
		const volatile char *area;
		bool early;

		CHECK_BELOW(tries, 20);
		join(RC, "a", "loose relaxed_gap=100000");
		b.mr = ibv_reg_mr(b.pd, b.area, AREA,
				  ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
		CHECK_EQ(counted("loose").relaxed_regions, tries + 1);
		a.remote_key = b.mr->rkey;
		for (int i = 0; i < AREA; i++)
			a.area[i] = (char)(1 + i % 101);
		post(&a, IBV_WR_RDMA_WRITE, AREA, IBV_SEND_SIGNALED);
		for (area = b.area; !area[AREA - 1];)
			sleep_ms(1);
		early = !area[0];
		CHECK(!completion(&a).status && !memcmp(a.area, b.area, AREA));
		if (early)
			return;
	}
}

static void vectors_speed_and_bond_show(void)
{
	char path[PATH_MAX], members[32] = "";
	struct ibv_port_attr port;
	FILE *file;

	open_end(&a, RC,
		 "twin vectors=4 speed=400 link=roce bond=2 pci=0000:5e:00.0");
	CHECK_EQ(a.context->num_comp_vectors, 4);
	CHECK(ibv_create_cq(a.context, 1, NULL, a.channel, 3));
	CHECK_EQ(counted("twin").vectors, 1 | 1 << 3);
	CHECK(!ibv_query_port(a.context, 1, &port) && port.active_speed == 128);
	snprintf(path, sizeof(path), "%s/device/net/eth0/master/bonding/slaves",
		 a.context->device->ibdev_path);
	CHECK((file = fopen(path, "r")));
	CHECK(fgets(members, sizeof(members), file) && !fclose(file));
	CHECK_HAS(members, "eth0 eth1\n");
}

/* For the suite to find in HCA_LOG. */
static void two_connections_over_a_bond(void)
{
	open_ends(RC, "lag link=roce bond=2 pci=0000:af:00.0", "b link=roce");
	use_gids(&a, 2, &b, 2);
	use_gids(&b, 2, &a, 2);
	a.attr.ah_attr.grh.traffic_class = 106;
	for (uint32_t len = 100; len <= 200; len += 100) {
		reconnect();
		CHECK(!perform(&a, IBV_WR_RDMA_WRITE, len));
	}
}

const struct test scale_tests[] = {
	TEST(processes_share_the_queue_pairs_of_an_adapter, VERBS),
	TEST(shared_queue_reports_its_limit_once, VERBS),
	TEST(device_may_lack_shared_queues, VERBS),
	TEST(missing_receives_are_counted, VERBS),
	TEST(datagram_may_be_inline_solicited_or_full, VERBS),
	TEST(datagram_can_be_overtaken, VERBS),
	TEST(some_datagrams_are_lost, VERBS),
	TEST(cut_is_silent_and_a_reset_pair_works_again, VERBS),
	TEST(failed_send_may_have_arrived, VERBS),
	TEST(repeated_request_is_obeyed_once, VERBS),
	TEST(neighbour_lookups_block_the_caller, VERBS),
	TEST(relaxed_ordering_places_the_end_first, VERBS),
	TEST(vectors_speed_and_bond_show, VERBS),
	TEST(two_connections_over_a_bond, VERBS),
	{ 0 },
};
