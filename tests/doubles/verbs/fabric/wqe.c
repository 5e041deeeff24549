// SPDX-License-Identifier: BSD-3-Clause
/* Reading libmlx5's work queue entries. */
#include <infiniband/mlx5dv.h>

#include "mlx5.h"

enum {
	SEGMENT = sizeof(struct mlx5_wqe_data_seg),
	MAX_SEGMENTS = 0x3f,
	MAX_WQE = (MAX_SEGMENTS + 1) * SEGMENT,
};

static const uint8_t opcodes[] = {
	[IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = MLX5_OPCODE_RDMA_WRITE_IMM,
	[IBV_WR_SEND] = MLX5_OPCODE_SEND,
	[IBV_WR_SEND_WITH_IMM] = MLX5_OPCODE_SEND_IMM,
	[IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = MLX5_OPCODE_ATOMIC_CS,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = MLX5_OPCODE_ATOMIC_FA,
};

static uint64_t address_of(const struct object *queue, uint32_t index)
{
	const struct hca_mlx5_queue *is = &queue->mlx5.is;

	return is->entries + (uint64_t)(index % is->count) * is->stride;
}

/* The list ends early at an invalid key. Return: what is wrong, or NULL. */
static const char *read_list(const char *at, const char *end,
			     struct ibv_sge *sges, int *count)
{
	for (*count = 0; at < end; at += SEGMENT) {
		const struct mlx5_wqe_data_seg *data = (const void *)at;

		if (be32toh(data->lkey) == MLX5_INVALID_LKEY)
			break;
		if (*count == HCA_SGES)
			return "a request has more entries than max_sge";
		if (!data->byte_count)
			return "an entry has length 0, which can mean 2 GiB";
		sges[(*count)++] = (struct ibv_sge){ be64toh(data->addr),
						     be32toh(data->byte_count),
						     be32toh(data->lkey) };
	}
	return NULL;
}

/* These two return the next segment. */
static const char *read_destination(const struct qp *qp, const char *at,
				    struct hca_send *send)
{
	const struct mlx5_wqe_av *av = (const void *)at;
	const uint32_t global = be32toh(av->grh_gid_fl);
	const bool roce = port_of(qp)->roce;

	send->wr.wr.ud.remote_qpn = be32toh(av->dqp_dct) & HCA_24_BITS;
	send->wr.wr.ud.remote_qkey = be32toh(av->key.qkey.qkey);
	send->route = (struct ibv_ah_attr){
		.grh = { .flow_label = global & 0xfffff,
			 .sgid_index = global >> 20 & 0xff,
			 .hop_limit = av->hop_limit,
			 .traffic_class = av->tclass },
		/* On RoCE that field is the UDP source port. */
		.dlid = roce ? 0 : be16toh(av->rlid),
		.sl = (av->stat_rate_sl & 0xf) >> roce,
		.is_global = roce || global >> 30 & 1,
		.port_num = qp->attr.port_num,
	};
	memcpy(send->route.grh.dgid.raw, av->rgid, sizeof(av->rgid));
	return at + sizeof(*av);
}

static const char *read_remote(const char *at, struct ibv_send_wr *wr)
{
	const struct mlx5_wqe_raddr_seg *remote = (const void *)at;
	const struct mlx5_wqe_atomic_seg *operands = (const void *)(remote + 1);

	if (wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM)
		return at;
	if (!hca_is_atomic(wr->opcode)) {
		wr->wr.rdma.remote_addr = be64toh(remote->raddr);
		wr->wr.rdma.rkey = be32toh(remote->rkey);
		return (const char *)operands;
	}
	wr->wr.atomic.remote_addr = be64toh(remote->raddr);
	wr->wr.atomic.rkey = be32toh(remote->rkey);
	wr->wr.atomic.swap = be64toh(operands->swap_add);
	wr->wr.atomic.compare_add = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP
					    ? be64toh(operands->compare)
					    : wr->wr.atomic.swap;
	return (const char *)(operands + 1);
}

static const char *read_data(const char *at, const char *end,
			     struct hca_send *send)
{
	const struct mlx5_wqe_inl_data_seg *header = (const void *)at;
	const char *flaw;

	if (at < end && be32toh(header->byte_count) & MLX5_INLINE_SEG) {
		send->wr.send_flags |= IBV_SEND_INLINE;
		send->len = be32toh(header->byte_count) & ~MLX5_INLINE_SEG;
		if (send->len > HCA_INLINE ||
		    at + weft_round_up(sizeof(*header) + send->len, SEGMENT) !=
			    end)
			return "inline data does not end with its WQE";
		memcpy(send->data, header + 1, send->len);
		return NULL;
	}
	flaw = read_list(at, end, send->sges, &send->wr.num_sge);
	for (int i = 0; i < send->wr.num_sge; i++)
		send->len += send->sges[i].length;
	return flaw;
}

static unsigned int send_flags(uint8_t bits)
{
	return (bits & MLX5_WQE_CTRL_CQ_UPDATE ? IBV_SEND_SIGNALED : 0) |
	       (bits & MLX5_WQE_CTRL_SOLICITED ? IBV_SEND_SOLICITED : 0) |
	       (bits & MLX5_WQE_CTRL_FENCE ? IBV_SEND_FENCE : 0);
}

/* wr_id keeps what the CQE repeats: the WQE's index, and its opcode. */
static const char *parse(const struct qp *qp, uint16_t index, const char *wqe,
			 size_t len, struct hca_send *send)
{
	const struct mlx5_wqe_ctrl_seg *control = (const void *)wqe;
	const uint32_t id = be32toh(control->opmod_idx_opcode);
	const uint8_t *known = memchr(opcodes, (uint8_t)id, sizeof(opcodes));
	const bool datagram = qp->type == IBV_QPT_UD;
	const char *at = (const char *)(control + 1), *flaw;

	if (id >> 8 != index || be32toh(control->qpn_ds) >> 8 != qp->qpn)
		return "a WQE has another's index or queue pair number";
	if (!known)
		return "a WQE has an opcode that the device lacks";
	*send = (struct hca_send){
		.wr = { .wr_id = id,
			.opcode = (enum ibv_wr_opcode)(known - opcodes),
			.send_flags = send_flags(control->fm_ce_se),
			.imm_data = control->imm },
	};
	/* It is only flushed, and the queue pair may never have had a port. */
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return NULL;
	at = datagram ? read_destination(qp, at, send)
		      : read_remote(at, &send->wr);
	flaw = read_data(at, wqe + len, send);
	if (flaw)
		return flaw;
	return datagram ? hca_datagram_flaw(port_of(qp), send)
			: hca_request_flaw(&adapter_of(qp)->is,
					   qp->attr.max_rd_atomic, send);
}

/* A WQE is one or more blocks, and may wrap at the end of the queue. */
static void fetch_send(struct qp *qp)
{
	struct object *queue = &qp->sends;
	const uint16_t index = queue->mlx5.fetched;
	_Alignas(uint64_t) char wqe[MAX_WQE];
	const struct mlx5_wqe_ctrl_seg *control = (const void *)wqe;
	size_t got = 0, len;
	const char *flaw;

	do {
		if (!mlx5_read(queue, address_of(queue, queue->mlx5.fetched++),
			       wqe + got, MLX5_SEND_WQE_BB))
			return;
		got += MLX5_SEND_WQE_BB;
		len = (size_t)(be32toh(control->qpn_ds) & MAX_SEGMENTS) *
		      SEGMENT;
	} while (got < len);
	flaw = parse(qp, index, wqe, len,
		     hca_entry(queue->ring, queue->ring->head));
	if (flaw)
		breach(queue->adapter, "%s", flaw);
	else
		queue->ring->head++;
}

bool mlx5_fetch_sends(struct qp *qp)
{
	const struct mlx5_queue *queue = &qp->sends.mlx5;
	const struct hca_ring *ring = qp->sends.ring;

	while (queue->fetched != queue->posted && !adapter_of(qp)->halted) {
		if (ring->head - qp->retired == ring->size)
			return true;
		fetch_send(qp);
	}
	return false;
}

/* A shared queue is a linked list, since its entries complete in any order. */
static void fetch_receive(struct object *queue)
{
	struct hca_receive *receive = hca_entry(queue->ring, queue->ring->head);
	struct mlx5_queue *state = &queue->mlx5;
	_Alignas(uint64_t) char wqe[MAX_WQE];
	const struct mlx5_wqe_srq_next_seg *link = (const void *)wqe;
	const char *flaw;

	receive->wr_id = queue->shared ? state->next : state->fetched;
	if (!mlx5_read(queue, address_of(queue, receive->wr_id), wqe,
		       state->is.stride))
		return;
	if (queue->shared)
		state->next = be16toh(link->next_wqe_index);
	flaw = read_list(queue->shared ? wqe + sizeof(*link) : wqe,
			 wqe + state->is.stride, receive->sges,
			 &receive->num_sge);
	if (flaw)
		breach(queue->adapter, "%s", flaw);
	state->fetched++;
	queue->ring->head++;
}

uint64_t mlx5_fetch_receive(struct object *queue)
{
	struct mlx5_queue *state = &queue->mlx5;

	/* With a limit armed, the count must be exact. */
	if (state->posted == state->fetched || queue->ring->signal)
		state->posted = mlx5_record(queue, MLX5_RCV_DBR, state->posted);
	if (queue->taken == queue->ring->head &&
	    state->posted != state->fetched)
		fetch_receive(queue);
	if (queue->adapter->halted)
		return 0;
	return (uint16_t)(state->posted - state->fetched) + queue->ring->head -
	       queue->taken;
}
