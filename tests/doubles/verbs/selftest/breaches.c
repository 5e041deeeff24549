// SPDX-License-Identifier: BSD-3-Clause
/*
 * Each rule, broken on purpose. With no argument this lists the breaches, each
 * with what the double must say; with a name it commits that one.
 */
#include <sys/mman.h>

#include "rig.h"

#define RC IBV_QPT_RC
#define UD IBV_QPT_UD

/* Connect with one attribute of a's changed, and read. */
#define WITH(name, first, second, change)         \
	static void name(void)                    \
	{                                         \
		open_ends(RC, first, second);     \
		a.attr.change;                    \
		connect_ends();                   \
		perform(&a, IBV_WR_RDMA_READ, 8); \
	}

WITH(wide_send_psn, "a", "b", sq_psn = 1 << 24)
WITH(wide_receive_psn, "a", "b", rq_psn = 1 << 24)
WITH(no_lid, "a", "b", ah_attr.dlid = 0)
WITH(no_grh_on_roce, "a link=roce", "b link=roce", ah_attr.is_global = 0)
WITH(no_grh_where_required, "a grh=1", "b", ah_attr.is_global = 0)
WITH(empty_pkey_slot, "a pkeys=0xffff,0,0x8001", "b", pkey_index = 1)
WITH(mtu_above_the_port, "a mtu=1024", "b", path_mtu = IBV_MTU_2048)
WITH(mtu_unlike_the_peer, "a", "b", path_mtu = IBV_MTU_2048)
WITH(reads_above_the_device, "a", "b", max_rd_atomic = 5)
WITH(reads_above_the_peer, "a reads=8", "b", max_rd_atomic = 5)
WITH(absent_port, "a", "b", port_num = 2)

/* On default devices that are connected. */
#define AFTER(name, type, ...) \
	static void name(void) \
	{                      \
		start(type);   \
		__VA_ARGS__;   \
	}

AFTER(too_much_inline, RC, post(&a, IBV_WR_SEND, 65, IBV_SEND_INLINE))
AFTER(datagram_above_the_mtu, UD, post(&a, IBV_WR_SEND, 4097, 0))
AFTER(handle_freed_early, UD,
      ibv_destroy_ah(post(&a, IBV_WR_SEND, 8, IBV_SEND_SIGNALED)))
AFTER(no_room_for_the_grh, UD, post_receive(&b, 8), post(&a, IBV_WR_SEND, 8, 0))
AFTER(beyond_the_region, RC, post(&a, IBV_WR_RDMA_WRITE, AREA + 1, 0))
AFTER(foreign_key, RC, a.mr = b.mr, post(&a, IBV_WR_RDMA_WRITE, 8, 0))
AFTER(rkey_for_lkey, RC, a.mr->lkey = a.mr->rkey,
      post(&a, IBV_WR_RDMA_WRITE, 8, 0))
AFTER(read_without_local_write, RC, a.mr = ibv_reg_mr(a.pd, a.area, AREA, 0),
      post(&a, IBV_WR_RDMA_READ, 8, 0))
AFTER(remote_write_alone, RC,
      ibv_reg_mr(a.pd, a.area, AREA, IBV_ACCESS_REMOTE_WRITE))
AFTER(unaligned_atomic, RC, a.remote_address += 4,
      post(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0))
AFTER(skewed_dmabuf, RC,
      ibv_reg_dmabuf_mr(a.pd, 0, 8, 1, memfd_create("", 0), 0))
AFTER(state_skipped, RC, set_state(&a, IBV_QPS_RESET),
      set_state(&a, IBV_QPS_RTS))
AFTER(attributes_missing, RC, set_state(&a, IBV_QPS_RESET),
      set_state(&a, IBV_QPS_INIT))
AFTER(send_before_rts, RC, set_state(&a, IBV_QPS_RESET),
      post(&a, IBV_WR_SEND, 8, 0))
AFTER(queue_above_the_device, RC,
      ibv_create_cq(a.context, 65536, NULL, NULL, 0))
AFTER(queue_freed_early, RC, ibv_destroy_cq(a.cq))
AFTER(leak_at_close, RC, ibv_close_device(a.context))

static void overfill(unsigned int flags)
{
	start(RC);
	for (int i = 0; i <= SLOTS; i++) {
		post(&a, IBV_WR_RDMA_WRITE, 8, flags);
		settle(&a);
	}
}

static void never_signalled(void)
{
	overfill(0);
}

static void never_polled(void)
{
	overfill(IBV_SEND_SIGNALED);
}

static void too_many_receives(void)
{
	start(RC);
	for (int i = 0; i <= SLOTS; i++)
		post_receive(&a, 8);
}

/*
 * It would hold the receives and the signalled sends, of which there are none.
 */
static void overrun_by_a_flush(void)
{
	start(UD);
	for (int i = 0; i < SLOTS; i++)
		post_receive(&a, 8);
	set_state(&a, IBV_QPS_ERR);
	for (int i = SLOTS; i <= a.cq->cqe + on_mlx5(); i++)
		post(&a, IBV_WR_SEND, 8, 0);
}

static void gid_hole(void)
{
	open_ends(RC, "a link=roce", "b link=roce");
	use_gids(&a, 1, &b, 0);
	connect_end(&a);
}

static void privileged_qkey(void)
{
	open_ends(UD, "a", "b");
	a.attr.qkey |= 1u << 31;
	connect_end(&a);
}

static void above_max_msg_sz(void)
{
	open_ends(RC, "a max_msg=4k", "b");
	connect_ends();
	post(&a, IBV_WR_RDMA_READ, 4097, 0);
}

static void completion_event_unacknowledged(void)
{
	struct ibv_cq *cq;
	void *context;

	start(RC);
	ibv_req_notify_cq(a.cq, 0);
	perform(&a, IBV_WR_RDMA_WRITE, 8);
	CHECK(!ibv_get_cq_event(a.channel, &cq, &context));
	ibv_destroy_qp(a.qp);
	ibv_destroy_cq(cq);
}

static void async_event_unacknowledged(void)
{
	struct ibv_async_event event;

	start(RC);
	set_state(&a, IBV_QPS_ERR);
	CHECK(!ibv_get_async_event(a.context, &event));
	ibv_destroy_qp(a.qp);
}

static void used_after_fork(void)
{
	struct process child;

	start(RC);
	if (split(&child))
		ibv_dereg_mr(a.mr);
	else
		await_exit(&child);
}

static void bad_description(void)
{
	open_end(&a, RC, "a sped=100");
}

#define ROW(function, message, library_only)               \
	{                                                  \
#function, function, message, library_only \
	}
#define BREACH(function, message) ROW(function, message, false)
/* libmlx5 refuses it, has room for it, or blocks for ever. */
#define LIBRARY_BREACH(function, message) ROW(function, message, true)

static const struct {
	const char *name;
	void (*commit)(void);
	const char *message;
	bool library_only;
} breaches[] = {
	BREACH(wide_send_psn, "sq_psn is 0x1000000"),
	BREACH(wide_receive_psn, "rq_psn is 0x1000000"),
	BREACH(no_lid, "has no dlid"),
	BREACH(no_grh_on_roce, "has no GRH"),
	BREACH(no_grh_where_required, "has no GRH"),
	BREACH(gid_hole, "sgid_index 1 is a hole"),
	BREACH(empty_pkey_slot, "pkey_index 1 is an empty slot"),
	BREACH(privileged_qkey, "qkey is 0x80001234"),
	BREACH(mtu_above_the_port, "path_mtu 2048 is not within"),
	BREACH(mtu_unlike_the_peer, "2048 here and 1024 at the peer"),
	BREACH(reads_above_the_device, "5 reads out and 4 in exceed"),
	BREACH(reads_above_the_peer, "5 exceeds the peer's"),
	BREACH(absent_port, "has no port 2"),
	LIBRARY_BREACH(too_much_inline, "65 bytes exceed max_inline_data"),
	BREACH(datagram_above_the_mtu, "4097 bytes exceeds the MTU"),
	BREACH(above_max_msg_sz, "4097 bytes exceeds max_msg_sz"),
	LIBRARY_BREACH(handle_freed_early,
		       "address handle is destroyed while in use"),
	BREACH(no_room_for_the_grh, "48 bytes arrive for a receive of 8"),
	BREACH(beyond_the_region, "does not cover"),
	BREACH(foreign_key, "is not registered"),
	BREACH(rkey_for_lkey, "is not registered"),
	BREACH(read_without_local_write, "lacks the access"),
	BREACH(remote_write_alone, "lacks LOCAL_WRITE"),
	BREACH(unaligned_atomic, "8 aligned bytes"),
	BREACH(skewed_dmabuf, "differ within the page"),
	BREACH(state_skipped, "cannot go from state 0 to 3"),
	BREACH(attributes_missing, "takes the attributes"),
	LIBRARY_BREACH(send_before_rts, "before RTS"),
	LIBRARY_BREACH(never_signalled, "a send queue overflows"),
	LIBRARY_BREACH(never_polled, "a send queue overflows"),
	LIBRARY_BREACH(too_many_receives, "a receive queue overflows"),
	BREACH(overrun_by_a_flush, "(8|16) entries overruns"),
	BREACH(queue_above_the_device, "outside max_cqe"),
	BREACH(queue_freed_early, "completion queue is destroyed while in use"),
	LIBRARY_BREACH(completion_event_unacknowledged,
		       "queue is .* unacknowledged"),
	LIBRARY_BREACH(async_event_unacknowledged, "pair is .* unacknowledged"),
	BREACH(leak_at_close, "a memory region is leaked"),
	BREACH(used_after_fork, "a forked child uses"),
	BREACH(bad_description, "bad setting 'sped'"),
};

int main(int argc, char **argv)
{
	for (size_t i = 0; i < COUNT(breaches); i++) {
		if (breaches[i].library_only && on_mlx5())
			continue;
		if (argc == 1) {
			printf("%s %s\n", breaches[i].name,
			       breaches[i].message);
		} else if (!strcmp(argv[1], breaches[i].name)) {
			breaches[i].commit();
			settle(&a);
		}
	}
	return 0;
}
