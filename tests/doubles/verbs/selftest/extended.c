// SPDX-License-Identifier: BSD-3-Clause
/* The rig's steps by the extended verbs, in a thread domain. */
#include "rig.h"

bool is_extended(void)
{
	return getenv("TEST_EXTENDED");
}

void enter_thread_domain(struct end *end)
{
	struct ibv_parent_domain_init_attr parent = { .pd = end->pd };

	parent.td = ibv_alloc_td(end->context, &(struct ibv_td_init_attr){ 0 });
	CHECK(parent.td);
	CHECK((end->pd = ibv_alloc_parent_domain(end->context, &parent)));
}

struct ibv_cq *create_extended_cq(struct end *end)
{
	struct ibv_cq_init_attr_ex init = {
		.cqe = SLOTS,
		.channel = end->channel,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM |
			    IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_SRC_QP,
		.comp_mask =
			IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
		.parent_domain = end->pd,
	};

	return ibv_cq_ex_to_cq(ibv_create_cq_ex(end->context, &init));
}

struct ibv_qp *create_extended_qp(struct end *end,
				  const struct ibv_qp_init_attr *plain)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = plain->send_cq,
		.recv_cq = plain->recv_cq,
		.srq = plain->srq,
		.cap = plain->cap,
		.qp_type = plain->qp_type,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags =
			IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	};

	if (init.qp_type == IBV_QPT_RC)
		init.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE |
				       IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
				       IBV_QP_EX_WITH_RDMA_READ |
				       IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
				       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	return ibv_create_qp_ex(end->context, &init);
}

static void begin(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const typeof(wr->wr.rdma) rdma = wr->wr.rdma;
	const typeof(wr->wr.atomic) atomic = wr->wr.atomic;

	switch (wr->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, rdma.rkey, rdma.remote_addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, rdma.rkey, rdma.remote_addr,
				      wr->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, rdma.rkey, rdma.remote_addr);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, atomic.rkey, atomic.remote_addr,
				      atomic.compare_add, atomic.swap);
		break;
	default:
		ibv_wr_atomic_fetch_add(qp, atomic.rkey, atomic.remote_addr,
					atomic.compare_add);
	}
}

int post_extended(struct end *end, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	begin(qp, wr);
	if (end->qp->qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
				   wr->wr.ud.remote_qkey);
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(qp, (void *)(uintptr_t)wr->sg_list->addr,
				       wr->sg_list->length);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	return ibv_wr_complete(qp);
}

int poll_extended(struct end *end, struct ibv_wc *wc)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)end->cq;

	if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }))
		return 0;
	*wc = (struct ibv_wc){ .wr_id = cq->wr_id,
			       .status = cq->status,
			       .qp_num = ibv_wc_read_qp_num(cq) };
	if (!wc->status) {
		wc->opcode = ibv_wc_read_opcode(cq);
		wc->byte_len = ibv_wc_read_byte_len(cq);
		wc->imm_data = ibv_wc_read_imm_data(cq);
		wc->src_qp = ibv_wc_read_src_qp(cq);
		wc->wc_flags = ibv_wc_read_wc_flags(cq);
	}
	ibv_end_poll(cq);
	return 1;
}
