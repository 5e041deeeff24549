// SPDX-License-Identifier: BSD-3-Clause
/* The steps that the double's own tests share. */
#include "rig.h"

#include <sys/mman.h>

struct end a, b;

bool on_mlx5(void)
{
	return getenv("HCA_DRIVER");
}

void create_qp(struct end *end, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = { .send_cq = end->cq,
					 .recv_cq = end->cq,
					 .srq = end->srq,
					 .cap = { SLOTS, SLOTS, 1, 1, 64 },
					 .qp_type = type };

	end->qp = is_extended() ? create_extended_qp(end, &init)
				: ibv_create_qp(end->pd, &init);
	CHECK(end->qp);
}

void open_end(struct end *end, enum ibv_qp_type type, const char *device)
{
	struct ibv_srq_init_attr srq = { .attr = { SLOTS, 1, 0 } };
	struct ibv_device_attr limits;
	struct ibv_device **list;

	*end = (struct end){ 0 };
	setenv("HCA_DEVICES", device, 1);
	list = ibv_get_device_list(NULL);
	CHECK((end->context = ibv_open_device(list[0])));
	ibv_free_device_list(list);
	CHECK((end->pd = ibv_alloc_pd(end->context)));
	CHECK((end->channel = ibv_create_comp_channel(end->context)));
	if (is_extended())
		enter_thread_domain(end);
	end->cq = is_extended() ? create_extended_cq(end)
				: ibv_create_cq(end->context, SLOTS, NULL,
						end->channel, 0);
	CHECK(end->cq);
	CHECK(!ibv_query_device(end->context, &limits));
	if (type == IBV_QPT_RC && limits.max_srq)
		CHECK((end->srq = ibv_create_srq(end->pd, &srq)));
	create_qp(end, type);
	end->area = mmap(NULL, AREA, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK((end->mr = ibv_reg_mr(end->pd, end->area, AREA, ALL_ACCESS)));
}

void aim(struct end *end, const struct end *other)
{
	struct ibv_port_attr port;

	CHECK(!ibv_query_port(other->context, 1, &port));
	end->attr = (struct ibv_qp_attr){
		.port_num = 1,
		.qkey = QKEY,
		.qp_access_flags = ALL_ACCESS,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = other->qp->qp_num,
		/* So that the second packet wraps. */
		.rq_psn = 0xffffff,
		.sq_psn = 0xffffff,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 12,
		.timeout = 8,
		.retry_cnt = 2,
		.rnr_retry = 7,
	};
	end->remote_address = (uintptr_t)other->area;
	end->remote_key = other->mr->rkey;
}

void use_gids(struct end *end, int ours, const struct end *other, int theirs)
{
	struct ibv_ah_attr *route = &end->attr.ah_attr;

	route->is_global = 1;
	route->grh.sgid_index = (uint8_t)ours;
	route->grh.hop_limit = 2;
	CHECK(!ibv_query_gid(other->context, 1, theirs, &route->grh.dgid));
}

static void modify(struct end *end, enum ibv_qp_state state, int mask)
{
	end->attr.qp_state = state;
	CHECK(!ibv_modify_qp(end->qp, &end->attr, IBV_QP_STATE | mask));
}

void set_state(struct end *end, enum ibv_qp_state state)
{
	modify(end, state, 0);
}

int try_to_connect(struct end *end)
{
	const bool rc = end->qp->qp_type == IBV_QPT_RC;
	const int receiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			      IBV_QP_MIN_RNR_TIMER;
	const int sending = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	int err;

	modify(end, IBV_QPS_INIT,
	       IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (rc ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY));
	end->attr.qp_state = IBV_QPS_RTR;
	err = ibv_modify_qp(end->qp, &end->attr,
			    IBV_QP_STATE | (rc ? receiving : 0));
	if (!err)
		modify(end, IBV_QPS_RTS, IBV_QP_SQ_PSN | (rc ? sending : 0));
	return err;
}

void connect_end(struct end *end)
{
	CHECK_EQ(try_to_connect(end), 0);
}

void open_ends(enum ibv_qp_type type, const char *first, const char *second)
{
	open_end(&a, type, first);
	open_end(&b, type, second);
	aim(&a, &b);
	aim(&b, &a);
}

void connect_ends(void)
{
	connect_end(&a);
	connect_end(&b);
}

void start(enum ibv_qp_type type)
{
	open_ends(type, "a", "b");
	connect_ends();
}

struct ibv_ah *post(struct end *end, enum ibv_wr_opcode opcode, uint32_t len,
		    unsigned int flags)
{
	struct ibv_sge sge = { (uintptr_t)end->area, len, end->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = opcode,
		.sg_list = &sge,
		.num_sge = len > 0,
		.opcode = opcode,
		.imm_data = IMMEDIATE,
		.send_flags = flags,
		.wr.rdma = { end->remote_address, end->remote_key },
	};
	struct ibv_ah *ah = NULL;

	if (end->qp->qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = ah = ibv_create_ah(end->pd, &end->attr.ah_attr);
		wr.wr.ud.remote_qpn = end->attr.dest_qp_num;
		wr.wr.ud.remote_qkey = end->attr.qkey;
	} else if (opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.rkey = end->remote_key;
		wr.wr.atomic.compare_add = OPERAND;
		wr.wr.atomic.swap = SWAPPED;
	}
	CHECK(!(is_extended() ? post_extended(end, &wr)
			      : ibv_post_send(end->qp, &wr, &bad)));
	return ah;
}

void post_receive(struct end *end, uint32_t len)
{
	struct ibv_sge sge = { (uintptr_t)end->area, len, end->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	CHECK(!(end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
			 : ibv_post_recv(end->qp, &wr, &bad)));
}

static int poll_one(struct end *end, struct ibv_wc *wc)
{
	return is_extended() ? poll_extended(end, wc)
			     : ibv_poll_cq(end->cq, 1, wc);
}

struct ibv_wc completion(struct end *end)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;
	struct ibv_wc wc;

	for (; !poll_one(end, &wc); sleep_ms(1))
		CHECK_BELOW(now_ms(), deadline);
	return wc;
}

int drain(struct end *end)
{
	struct ibv_wc wc;
	int count = 0;

	while (poll_one(end, &wc) > 0)
		count++;
	return count;
}

enum ibv_wc_status perform(struct end *end, enum ibv_wr_opcode opcode,
			   uint32_t len)
{
	post(end, opcode, len, IBV_SEND_SIGNALED);
	return completion(end).status;
}

/* A command is answered only after the doorbells before it were heeded. */
void settle(struct end *end)
{
	struct ibv_port_attr port;

	CHECK(!ibv_query_port(end->context, 1, &port));
}

enum ibv_event_type next_event(struct end *end)
{
	struct ibv_async_event event;

	CHECK(!ibv_get_async_event(end->context, &event));
	ibv_ack_async_event(&event);
	return event.event_type;
}
