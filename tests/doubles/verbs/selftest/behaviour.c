// SPDX-License-Identifier: BSD-3-Clause
/* What a correct program meets on the double, as it would on an adapter. */
#include <poll.h>
#include <sys/mman.h>

#include "rig.h"

#define RC IBV_QPT_RC
#define UD IBV_QPT_UD
#define READ_WRITE (PROT_READ | PROT_WRITE)

/* Connect the ends that are open. Return: whether a reaches b. */
static bool carries(void)
{
	enum ibv_wc_status status;

	connect_ends();
	status = perform(&a, IBV_WR_RDMA_WRITE, 8);
	CHECK(status == IBV_WC_SUCCESS || status == IBV_WC_RETRY_EXC_ERR);
	/* Or a later pair of ends could find these. */
	set_state(&a, IBV_QPS_RESET);
	set_state(&b, IBV_QPS_RESET);
	return status == IBV_WC_SUCCESS;
}

static bool reaches(const char *first, const char *second)
{
	open_ends(RC, first, second);
	return carries();
}

static bool reaches_gid(const char *first, int ours, const char *second,
			int theirs)
{
	open_ends(RC, first, second);
	use_gids(&a, ours, &b, theirs);
	use_gids(&b, theirs, &a, ours);
	return carries();
}

static void infiniband_routes_by_lid_partition_and_policy(void)
{
	CHECK(reaches("a", "b"));
	a.attr.ah_attr.dlid++;
	CHECK(!carries());
	CHECK(reaches("a pkeys=0x7fff", "b"));
	CHECK(!reaches("a pkeys=0x7fff", "b pkeys=0x7fff"));
	CHECK(!reaches("a pkeys=0x8001,0x8002", "b pkeys=0x8002"));
	a.attr.pkey_index = 1;
	CHECK(carries());
	CHECK(!reaches("a sl=3", "b"));
	a.attr.ah_attr.sl = 3;
	CHECK(carries());
	CHECK(!reaches("a", "b net=1"));
	CHECK(!reaches("a", "b state=down"));
	CHECK(!reaches("a", "b subnet=1"));
	CHECK(reaches_gid("a", 0, "b subnet=1", 0));
}

static void roce_routes_by_version_and_subnet(void)
{
	const char *first = "a link=roce gids=v1/10.0.0.1,-,v2/10.0.0.1";
	struct ibv_gid_entry entry;

	CHECK(reaches_gid(first, 2, "b link=roce gids=v2/10.0.0.2", 0));
	CHECK_EQ(ibv_query_gid_ex(a.context, 1, 1, &entry, 0), ENODATA);
	CHECK(!reaches_gid(first, 0, "b link=roce gids=v2/10.0.0.2", 0));
	CHECK(!reaches_gid(first, 2, "b link=roce gids=v2/10.0.1.2", 0));
	CHECK(reaches_gid("a link=roce router=1 gids=v2/10.0.0.1", 0,
			  "b link=roce router=1 gids=v2/10.0.1.2", 0));
	a.attr.ah_attr.grh.hop_limit = 1;
	CHECK(!carries());
}

static void wrong_psn_gets_no_answer(void)
{
	open_ends(RC, "a", "b");
	a.attr.sq_psn = 7;
	CHECK(!carries());
}

static void datagram_follows_40_bytes_of_junk(void)
{
	struct ibv_wc wc;

	start(UD);
	memcpy(a.area, "hello", 6);
	post_receive(&b, AREA);
	a.attr.qkey++;
	CHECK_EQ(perform(&a, IBV_WR_SEND, 1), IBV_WC_SUCCESS);
	a.attr.qkey--;
	CHECK_EQ(perform(&a, IBV_WR_SEND, 6), IBV_WC_SUCCESS);
	wc = completion(&b);
	CHECK_EQ(wc.byte_len, GRH + 6);
	CHECK(!(wc.wc_flags & IBV_WC_GRH) && !memchr(b.area, 0, GRH));
	CHECK_HAS(b.area + GRH, "hello");
}

static int arrivals(const char *sender)
{
	open_ends(UD, sender, "b");
	connect_ends();
	for (int i = 0; i < SLOTS; i++)
		post_receive(&b, AREA);
	perform(&a, IBV_WR_SEND, 1);
	return drain(&b);
}

static void datagrams_can_be_lost_or_repeated(void)
{
	CHECK_EQ(arrivals("a"), 1);
	CHECK_EQ(arrivals("a loss=100"), 0);
	CHECK_EQ(arrivals("a dup=100"), 2);
}

static void polled_completion_frees_the_slots_before_it(void)
{
	start(RC);
	for (int i = 1; i <= 3 * SLOTS; i++) {
		if (i % SLOTS)
			post(&a, IBV_WR_RDMA_WRITE, AREA, 0);
		else
			CHECK(!perform(&a, IBV_WR_RDMA_WRITE, AREA));
	}
}

static void send_waits_for_a_receive(void)
{
	open_ends(RC, "a", "b");
	b.attr.rnr_retry = 1;
	connect_ends();
	post(&a, IBV_WR_SEND, 8, IBV_SEND_SIGNALED);
	sleep_ms(20);
	CHECK_EQ(drain(&a), 0);
	post_receive(&b, 8);
	CHECK_EQ(completion(&a).status, IBV_WC_SUCCESS);
	CHECK_EQ(completion(&b).byte_len, 8);
	CHECK_EQ(perform(&b, IBV_WR_SEND, 8), IBV_WC_RNR_RETRY_EXC_ERR);
}

/* Return: what a read finds if a write of 'w' follows it. */
static char read_then_write(unsigned int flags)
{
	open_ends(RC, "a lag=200000", "b");
	connect_ends();
	a.area[0] = 'w';
	b.area[0] = 'r';
	post(&a, IBV_WR_RDMA_READ, 1, 0);
	post(&a, IBV_WR_RDMA_WRITE, 1,
	     IBV_SEND_SIGNALED | IBV_SEND_INLINE | flags);
	CHECK_EQ(completion(&a).status, IBV_WC_SUCCESS);
	return a.area[0];
}

static void write_overtakes_a_read_unless_fenced(void)
{
	/* The read wins if this process is preempted between the two posts. */
	for (int tries = 0; read_then_write(0) != 'w'; tries++)
		CHECK_BELOW(tries, 20);
	CHECK_EQ(read_then_write(IBV_SEND_FENCE), 'r');
}

static void atomic_results_are_big_endian(void)
{
	start(RC);
	*(uint64_t *)b.area = 5;
	CHECK(!perform(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
	CHECK_EQ(be64toh(*(uint64_t *)a.area), 5);
	CHECK_EQ(*(uint64_t *)b.area, 6);
}

static void revoked_key_fails_both_ends(void)
{
	struct ibv_wc wc;

	start(RC);
	CHECK(!ibv_dereg_mr(b.mr) &&
	      ibv_reg_mr(b.pd, b.area, AREA, ALL_ACCESS));
	post(&a, IBV_WR_RDMA_READ, 8, 0);
	wc = completion(&a);
	CHECK_EQ(wc.status, IBV_WC_REM_ACCESS_ERR);
	CHECK(wc.wr_id == IBV_WR_RDMA_READ && wc.opcode != IBV_WC_RDMA_READ);
	CHECK_EQ(next_event(&b), IBV_EVENT_QP_ACCESS_ERR);
	CHECK_EQ(next_event(&b), IBV_EVENT_QP_LAST_WQE_REACHED);
	CHECK_EQ(perform(&b, IBV_WR_SEND, 8), IBV_WC_WR_FLUSH_ERR);
}

static void destroy_deletes_completions_and_frees_the_number(void)
{
	struct ibv_qp *first;
	uint32_t qpn;

	start(RC);
	first = a.qp;
	qpn = first->qp_num;
	post(&a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
	create_qp(&a, RC);
	connect_end(&a);
	set_state(&a, IBV_QPS_ERR);
	post(&a, IBV_WR_SEND, 8, 0);
	CHECK(!ibv_destroy_qp(first));
	CHECK_EQ(completion(&a).qp_num, a.qp->qp_num);
	CHECK_EQ(drain(&a), 0);
	create_qp(&a, RC);
	CHECK_EQ(a.qp->qp_num, qpn);
}

static void notification_is_one_shot(void)
{
	struct pollfd ready = { .events = POLLIN };
	struct ibv_cq *cq;
	void *context;

	start(RC);
	ready.fd = a.channel->fd;
	ibv_req_notify_cq(a.cq, 0);
	perform(&a, IBV_WR_RDMA_WRITE, 8);
	CHECK(!ibv_get_cq_event(a.channel, &cq, &context) && cq == a.cq);
	post(&a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
	settle(&a);
	ibv_req_notify_cq(a.cq, 0);
	settle(&a);
	/* A ConnectX also reports what was there before; the standard does not.
	 */
	CHECK_EQ(poll(&ready, 1, 10), on_mlx5());
}

static void key_keeps_the_old_pages(void)
{
	for (int way = 0; way < 2; way++) {
		start(RC);
		memset(b.area, 'o', AREA);
		CHECK(way ? !madvise(b.area, AREA, MADV_DONTNEED)
			  : mmap(b.area, AREA, READ_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
				 0) == b.area);
		memset(b.area, 'n', AREA);
		CHECK(!perform(&a, IBV_WR_RDMA_READ, AREA));
		CHECK_EQ(a.area[AREA - 1], 'o');
		CHECK(!perform(&a, IBV_WR_RDMA_WRITE, AREA));
		CHECK_EQ(b.area[0], 'n');
	}
}

static void registration_has_limits(void)
{
	void *constant =
		mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;

	open_end(&a, RC, "a pin=1536k");
	CHECK(!ibv_reg_mr(a.pd, constant, MIB, IBV_ACCESS_LOCAL_WRITE));
	CHECK_EQ(errno, EFAULT);
	CHECK((mr = ibv_reg_mr(a.pd, constant, MIB, 0)));
	CHECK(!ibv_reg_mr(a.pd, constant, MIB, 0) && errno == ENOMEM);
	CHECK(!ibv_dereg_mr(mr) && ibv_reg_mr(a.pd, constant, MIB, 0));
}

static void old_kernel_hides_registered_pages_from_a_child(void)
{
	struct process child;

	setenv("HCA_OLD_KERNEL", "1", 1);
	if (split(&child)) {
		open_end(&a, RC, "a");
		CHECK_EQ(ibv_fork_init(), EINVAL);
		return;
	}
	CHECK(!ibv_fork_init());
	start(RC);
	CHECK(!ibv_dereg_mr(b.mr));
	if (split(&child))
		CHECK(msync(a.area, AREA, MS_ASYNC) &&
		      !msync(b.area, AREA, MS_ASYNC));
}

static void dmabuf_is_reached_through_its_descriptor(void)
{
	const int fd = memfd_create("device", 0);

	open_ends(RC, "a dmabuf=0", "b");
	connect_ends();
	CHECK(!ibv_reg_dmabuf_mr(a.pd, 0, 0, 0, -1, 0) && errno == EOPNOTSUPP);
	CHECK(!ibv_reg_dmabuf_mr(b.pd, 0, 0, 0, -1, 0) && errno == EBADF);
	CHECK_EQ(pwrite(fd, "bytes", 6, 4099), 6);
	a.remote_address = 0x70003;
	CHECK((b.mr = ibv_reg_dmabuf_mr(b.pd, 4099, 6, 0x70003, fd,
					ALL_ACCESS)));
	close(fd);
	a.remote_key = b.mr->rkey;
	CHECK(!perform(&a, IBV_WR_RDMA_READ, 6));
	CHECK_HAS(a.area, "bytes");
}

static void port_goes_down_and_returns(void)
{
	struct ibv_port_attr port;

	open_ends(RC, "a", "flaky down_after=8");
	/* Retries 4 s apart, so the port has half a minute to come back. */
	a.attr.timeout = 20;
	a.attr.retry_cnt = 7;
	connect_ends();
	CHECK(!perform(&a, IBV_WR_RDMA_WRITE, 8));
	CHECK_EQ(next_event(&b), IBV_EVENT_PORT_ERR);
	CHECK(!ibv_query_port(b.context, 1, &port) &&
	      port.state == IBV_PORT_DOWN);
	post(&a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
	settle(&a);
	CHECK_EQ(drain(&a), 0);
	CHECK(!system("\"$HCA_RUN\" -e up flaky:1"));
	CHECK_EQ(next_event(&b), IBV_EVENT_PORT_ACTIVE);
	CHECK_EQ(completion(&a).status, IBV_WC_SUCCESS);
	CHECK(!system("\"$HCA_RUN\" -e down flaky:1"));
	CHECK_EQ(perform(&b, IBV_WR_RDMA_WRITE, 8), IBV_WC_RETRY_EXC_ERR);
}

static void stopped_process_answers_and_dead_one_does_not(void)
{
	struct process other;
	const bool child = split(&other);
	struct {
		uint64_t address;
		uint32_t key, qpn;
	} card;

	open_end(&a, RC, "a");
	aim(&a, &a);
	card = (typeof(card)){ a.remote_address, a.remote_key, a.qp->qp_num };
	tell(&other, &card, sizeof(card));
	hear(&other, &card, sizeof(card));
	a.remote_address = card.address;
	a.remote_key = card.key;
	a.attr.dest_qp_num = card.qpn;
	connect_end(&a);
	a.area[0] = (char)child;
	meet(&other);
	if (child)
		wait_to_be_killed();
	stop_child(&other);
	CHECK(!perform(&a, IBV_WR_RDMA_READ, 1) && a.area[0]);
	kill_child(&other);
	settle(&a);
	CHECK_EQ(perform(&a, IBV_WR_RDMA_READ, 1), IBV_WC_RETRY_EXC_ERR);
}

static void another_user_is_served_too(void)
{
	drop_privileges();
	start(RC);
	b.area[AREA - 1] = 'x';
	CHECK(!perform(&a, IBV_WR_RDMA_READ, AREA));
	CHECK_EQ(a.area[AREA - 1], 'x');
}

static void pci_address_is_behind_the_device_link(void)
{
	char link[IBV_SYSFS_PATH_MAX + 8], path[4096];

	open_end(&a, RC, "a pci=0000:3b:00.0");
	snprintf(link, sizeof(link), "%s/device",
		 a.context->device->ibdev_path);
	CHECK(realpath(link, path));
	CHECK(!strcmp(strrchr(path, '/'), "/0000:3b:00.0"));
}

static const struct test tests[] = {
	TEST(infiniband_routes_by_lid_partition_and_policy, VERBS),
	TEST(roce_routes_by_version_and_subnet, VERBS),
	TEST(wrong_psn_gets_no_answer, VERBS),
	TEST(datagram_follows_40_bytes_of_junk, VERBS),
	TEST(datagrams_can_be_lost_or_repeated, VERBS),
	TEST(polled_completion_frees_the_slots_before_it, VERBS),
	TEST(send_waits_for_a_receive, VERBS),
	TEST(write_overtakes_a_read_unless_fenced, VERBS),
	TEST(atomic_results_are_big_endian, VERBS),
	TEST(revoked_key_fails_both_ends, VERBS),
	TEST(destroy_deletes_completions_and_frees_the_number, VERBS),
	TEST(notification_is_one_shot, VERBS),
	TEST(key_keeps_the_old_pages, VERBS | ROOT),
	TEST(registration_has_limits, VERBS),
	TEST(old_kernel_hides_registered_pages_from_a_child, VERBS),
	TEST(dmabuf_is_reached_through_its_descriptor, VERBS),
	TEST(port_goes_down_and_returns, VERBS),
	TEST(stopped_process_answers_and_dead_one_does_not, VERBS),
	TEST(another_user_is_served_too, VERBS | ROOT),
	TEST(pci_address_is_behind_the_device_link, VERBS),
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_tables(argc > 1 ? argv[1] : NULL, NULL,
			  (const struct test *[]){ tests, scale_tests,
						   queue_tests, NULL });
}
