// SPDX-License-Identifier: BSD-3-Clause
/*
 * The commands about queues. The driver has allocated each in its own memory,
 * rounded up; the fabric is told where.
 */
#include <infiniband/mlx5dv.h>

#include "kernel.h"

static void attach(struct object *object, struct hca_mlx5_queue queue)
{
	command(object->context,
		&(struct hca_request){ .command = HCA_MLX5_QUEUE,
				       .id = object->id,
				       .mlx5 = queue },
		-1);
}

/* Return: how many of its events libibverbs must see acknowledged. */
static uint32_t forget_events(struct object *object)
{
	return command(object->context,
		       &(struct hca_request){ .command = HCA_MLX5_FORGET,
					      .id = object->id },
		       -1);
}

int create_channel(struct file *file, const void *in, void *out)
{
	struct ib_uverbs_create_comp_channel_resp *answer = out;
	struct ibv_comp_channel *channel =
		ibv_create_comp_channel(file->context);

	(void)in;
	if (!channel)
		return errno;
	add_file(channel->fd)->channel = channel;
	answer->fd = channel->fd;
	return 0;
}

int create_cq(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_create_cq *asked = in;
	const struct mlx5_ib_create_cq *driver = (const void *)(asked + 1);
	const struct file *channel = file_of(asked->comp_channel);
	const uint64_t max = file->device->is.max_cqe;
	struct ib_uverbs_create_cq_resp *answer = out;
	struct mlx5_ib_create_cq_resp *numbers = (void *)(answer + 1);
	/* Rounding up to a power of two may pass the limit. */
	const uint64_t size =
		asked->cqe / 2 < max ? weft_min(asked->cqe, max) : asked->cqe;
	struct ibv_cq *cq = ibv_create_cq(file->context, (int)size, NULL,
					  channel ? channel->channel : NULL,
					  (int)asked->comp_vector);

	if (!cq)
		return errno;
	/* A record of 0 would read as armed, so give it a stale sequence
	 * number. */
	((__be32 *)(uintptr_t)driver->db_addr)[1] = htobe32(3u << 28);
	attach(OBJECT(cq, cq), (struct hca_mlx5_queue){
				       .entries = driver->buf_addr,
				       .record = driver->db_addr,
				       .count = asked->cqe + 1,
				       .stride = driver->cqe_size,
				       .handle = asked->user_handle,
			       });
	answer->cqe = asked->cqe;
	answer->cq_handle = numbers->cqn = OBJECT(cq, cq)->id;
	return 0;
}

int destroy_cq(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_destroy_cq *asked = in;
	struct ib_uverbs_destroy_cq_resp *answer = out;
	struct ibv_cq *cq = object_at(file, asked->cq_handle);

	answer->comp_events_reported = forget_events(OBJECT(cq, cq));
	return ibv_destroy_cq(cq);
}

int create_srq(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_create_srq *asked = in;
	const struct mlx5_ib_create_srq *driver = (const void *)(asked + 1);
	struct ib_uverbs_create_srq_resp *answer = out;
	struct mlx5_ib_create_srq_resp *numbers = (void *)(answer + 1);
	/* The driver has checked what it was asked for, and then added spares.
	 */
	struct ibv_srq_init_attr init = {
		.attr = { weft_min(asked->max_wr, file->device->is.max_srq_wr),
			  weft_min(asked->max_sge, HCA_SGES), 0 },
	};
	struct ibv_srq *srq =
		ibv_create_srq(object_at(file, asked->pd_handle), &init);

	if (!srq)
		return errno;
	attach(OBJECT(srq, srq),
	       (struct hca_mlx5_queue){
		       .entries = driver->buf_addr,
		       .record = driver->db_addr,
		       .count = asked->max_wr + 1,
		       .stride = sizeof(struct mlx5_wqe_srq_next_seg) +
				 asked->max_sge *
					 sizeof(struct mlx5_wqe_data_seg),
		       .handle = asked->user_handle,
	       });
	answer->max_wr = asked->max_wr;
	answer->max_sge = init.attr.max_sge;
	answer->srq_handle = numbers->srqn = OBJECT(srq, srq)->id;
	return 0;
}

int modify_srq(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_modify_srq *asked = in;
	struct ibv_srq_attr attr = { asked->max_wr, 0, asked->srq_limit };

	(void)out;
	return ibv_modify_srq(object_at(file, asked->srq_handle), &attr,
			      (int)asked->attr_mask);
}

int query_srq(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_query_srq *asked = in;
	struct ib_uverbs_query_srq_resp *answer = out;
	struct ibv_srq_attr attr;

	ibv_query_srq(object_at(file, asked->srq_handle), &attr);
	answer->max_wr = attr.max_wr;
	answer->max_sge = attr.max_sge;
	answer->srq_limit = attr.srq_limit;
	return 0;
}

int destroy_srq(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_destroy_srq *asked = in;
	struct ib_uverbs_destroy_srq_resp *answer = out;
	struct ibv_srq *srq = object_at(file, asked->srq_handle);

	answer->events_reported = forget_events(OBJECT(srq, srq));
	return ibv_destroy_srq(srq);
}

/* One buffer holds the receive queue, and then the send queue. */
static void attach_qp(struct qp *qp, const struct ib_uverbs_create_qp *asked)
{
	const struct mlx5_ib_create_qp *driver = (const void *)(asked + 1);

	/* A WQE holds a copy of the route, and keeps no address handle in use.
	 */
	qp->sends.datagrams = false;
	if (!asked->is_srq && driver->rq_wqe_count)
		attach(&qp->receives->object,
		       (struct hca_mlx5_queue){
			       .entries = driver->buf_addr,
			       .record = driver->db_addr,
			       .count = driver->rq_wqe_count,
			       .stride = 1u << driver->rq_wqe_shift,
		       });
	attach(&qp->object,
	       (struct hca_mlx5_queue){
		       .entries = driver->buf_addr + (driver->rq_wqe_count
						      << driver->rq_wqe_shift),
		       .record = driver->db_addr,
		       .count = driver->sq_wqe_count,
		       .stride = MLX5_SEND_WQE_BB,
		       .handle = asked->user_handle,
		       .user_index = driver->uidx,
		       .scatter = driver->flags & MLX5_QP_FLAG_SCATTER_CQE &&
				  asked->qp_type == IBV_QPT_RC,
	       });
}

int create_qp(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_create_qp *asked = in;
	struct ib_uverbs_create_qp_resp *answer = out;
	struct mlx5_ib_create_qp_resp *doorbell = (void *)(answer + 1);
	struct ibv_qp_init_attr init = {
		.cap = { asked->max_send_wr, asked->max_recv_wr,
			 asked->max_send_sge, asked->max_recv_sge,
			 asked->max_inline_data },
		.qp_type = asked->qp_type,
		.sq_sig_all = asked->sq_sig_all,
	};
	struct ibv_qp *qp;

	if (init.qp_type != IBV_QPT_RC && init.qp_type != IBV_QPT_UD)
		return EOPNOTSUPP;
	init.send_cq = object_at(file, asked->send_cq_handle);
	init.recv_cq = object_at(file, asked->recv_cq_handle);
	if (asked->is_srq)
		init.srq = object_at(file, asked->srq_handle);
	qp = ibv_create_qp(object_at(file, asked->pd_handle), &init);
	if (!qp)
		return errno;
	attach_qp((struct qp *)qp, asked);
	*answer = (struct ib_uverbs_create_qp_resp){
		.qp_handle = OBJECT(qp, qp)->id,
		.qpn = qp->qp_num,
		.max_send_wr = asked->max_send_wr,
		.max_recv_wr = asked->max_recv_wr,
		.max_send_sge = asked->max_send_sge,
		.max_recv_sge = asked->max_recv_sge,
		.max_inline_data = asked->max_inline_data,
	};
	/*
	 * A shared register, which needs a lock, as for all but the first few
	 * queue pairs of a process. One in a thread domain has its own.
	 */
	doorbell->bfreg_index = 1;
	return 0;
}

/* The fields that have one name in libibverbs's structs and in the kernel's. */
#define COPY_ATTRIBUTES(to, from)                                            \
	((to)->qp_state = (from)->qp_state, (to)->qkey = (from)->qkey,       \
	 (to)->rq_psn = (from)->rq_psn, (to)->sq_psn = (from)->sq_psn,       \
	 (to)->dest_qp_num = (from)->dest_qp_num,                            \
	 (to)->qp_access_flags = (from)->qp_access_flags,                    \
	 (to)->pkey_index = (from)->pkey_index,                              \
	 (to)->path_mtu = (from)->path_mtu,                                  \
	 (to)->max_rd_atomic = (from)->max_rd_atomic,                        \
	 (to)->max_dest_rd_atomic = (from)->max_dest_rd_atomic,              \
	 (to)->min_rnr_timer = (from)->min_rnr_timer,                        \
	 (to)->port_num = (from)->port_num, (to)->timeout = (from)->timeout, \
	 (to)->retry_cnt = (from)->retry_cnt,                                \
	 (to)->rnr_retry = (from)->rnr_retry)
#define COPY_ROUTE(to, to_grh, from, from_grh)                \
	((to)->dlid = (from)->dlid, (to)->sl = (from)->sl,    \
	 (to)->is_global = (from)->is_global,                 \
	 (to)->port_num = (from)->port_num,                   \
	 (to_grh)->flow_label = (from_grh)->flow_label,       \
	 (to_grh)->sgid_index = (from_grh)->sgid_index,       \
	 (to_grh)->hop_limit = (from_grh)->hop_limit,         \
	 (to_grh)->traffic_class = (from_grh)->traffic_class, \
	 memcpy(&(to_grh)->dgid, &(from_grh)->dgid, sizeof(union ibv_gid)))

int modify_qp(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_modify_qp *asked = in;
	struct ibv_qp_attr attr = { 0 };

	(void)out;
	COPY_ATTRIBUTES(&attr, asked);
	COPY_ROUTE(&attr.ah_attr, &attr.ah_attr.grh, &asked->dest,
		   &asked->dest);
	return ibv_modify_qp(object_at(file, asked->qp_handle), &attr,
			     (int)asked->attr_mask);
}

int query_qp(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_query_qp *asked = in;
	struct ib_uverbs_query_qp_resp *answer = out;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	ibv_query_qp(object_at(file, asked->qp_handle), &attr,
		     (int)asked->attr_mask, &init);
	COPY_ATTRIBUTES(answer, &attr);
	COPY_ROUTE(&answer->dest, &answer->dest, &attr.ah_attr,
		   &attr.ah_attr.grh);
	answer->cur_qp_state = attr.cur_qp_state;
	answer->max_recv_wr = attr.cap.max_recv_wr;
	answer->max_recv_sge = attr.cap.max_recv_sge;
	answer->sq_sig_all = init.sq_sig_all;
	return 0;
}

int destroy_qp(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_destroy_qp *asked = in;
	struct ib_uverbs_destroy_qp_resp *answer = out;
	struct ibv_qp *qp = object_at(file, asked->qp_handle);

	/* So that it raises no more events. */
	ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
		      IBV_QP_STATE);
	answer->events_reported = forget_events(OBJECT(qp, qp));
	return ibv_destroy_qp(qp);
}
