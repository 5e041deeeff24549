// SPDX-License-Identifier: BSD-3-Clause
/* Consuming receives, writing completions, and the error state. */
#include "mlx5.h"

#define JUNK_WORD (HCA_JUNK * UINT32_C(0x01010101))

static void complete(struct object *cq, struct hca_completion completion,
		     bool solicited)
{
	struct hca_ring *ring = cq->ring;
	const struct ibv_wc wc = completion.wc;

	if (ring->head - ring->tail == ring->size) {
		breach(cq->adapter, "a completion queue of %u entries overruns",
		       ring->size);
		return;
	}
	if (wc.status != IBV_WC_SUCCESS) {
		memset(&completion.wc, HCA_JUNK, sizeof(completion.wc));
		completion.wc.wr_id = wc.wr_id;
		completion.wc.status = wc.status;
		completion.wc.qp_num = wc.qp_num;
		solicited = true;
	}
	memcpy(hca_entry(ring, ring->head), &completion, sizeof(completion));
	ring->head++;
	if (ring->signal == HCA_ARMED ||
	    (ring->signal == HCA_ARMED_SOLICITED && solicited)) {
		ring->signal = HCA_UNARMED;
		raise_event(cq, 0);
	}
}

void retire(struct qp *qp, enum ibv_wc_status status)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	};
	const struct hca_send *send = hca_entry(qp->sends.ring, qp->retired++);
	const struct ibv_wc wc = {
		.wr_id = send->wr.wr_id,
		.status = status,
		.opcode = opcodes[send->wr.opcode],
		.byte_len = send->wr.opcode >= IBV_WR_RDMA_READ
				    ? (uint32_t)send->len
				    : JUNK_WORD,
		.qp_num = qp->qpn,
	};
	const struct hca_completion completion = { wc, qp->sends.owner,
						   qp->retired };

	if (status == IBV_WC_SUCCESS &&
	    !(send->wr.send_flags & IBV_SEND_SIGNALED))
		return;
	if (adapter_of(qp)->uar)
		mlx5_complete(qp->send_cq, qp, &completion, false, NULL);
	else
		complete(qp->send_cq, completion, false);
}

uint64_t receives_left(struct object *queue)
{
	return queue->mlx5.is.record ? mlx5_fetch_receive(queue)
				     : queue->ring->head - queue->taken;
}

/* @data is null, unless the message travels in its completion. */
static void end_receive(struct qp *qp, struct ibv_wc wc, bool solicited,
			const void *data)
{
	struct object *queue = qp->receives;
	const struct hca_receive *receive =
		hca_entry(queue->ring, queue->taken++);
	struct hca_completion completion = { wc, queue->owner, 0 };

	completion.wc.wr_id = receive->wr_id;
	completion.wc.qp_num = qp->qpn;
	if (queue->ring->signal && receives_left(queue) < queue->ring->signal) {
		queue->ring->signal = 0;
		raise_event(queue, IBV_EVENT_SRQ_LIMIT_REACHED);
	}
	if (adapter_of(qp)->uar)
		mlx5_complete(qp->recv_cq, qp, &completion, solicited, data);
	else
		complete(qp->recv_cq, completion, solicited);
}

/* The bytes go to @instead, if that is not null. */
static bool fill(const struct object *queue, struct buffer from, uint64_t len,
		 void *instead)
{
	const struct hca_receive *receive =
		hca_entry(queue->ring, queue->taken);
	struct buffer to;
	uint64_t room = 0;

	if (!local_buffer(queue, receive->sges, receive->num_sge,
			  IBV_ACCESS_LOCAL_WRITE, &to))
		return false;
	for (int i = 0; i < to.count; i++)
		room += to.segments[i].len;
	if (len > room)
		breach(queue->adapter, "%zu bytes arrive for a receive of %zu",
		       (size_t)len, (size_t)room);
	return len <= room &&
	       copy(instead ? plain(instead, len) : to, from, len);
}

bool deliver(struct qp *qp, const struct ibv_send_wr *wr, struct buffer from,
	     struct ibv_wc wc)
{
	char scattered[MLX5_SCATTER_BYTES];
	const bool written = wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	void *data = NULL;

	if (qp->sends.mlx5.is.scatter && !written && wc.byte_len &&
	    wc.byte_len <= sizeof(scattered))
		data = scattered;
	if (!receives_left(qp->receives))
		return false;
	if (written)
		wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	else if (fill(qp->receives, from, wc.byte_len, data))
		wc.opcode = IBV_WC_RECV;
	else
		return false;
	wc.imm_data = JUNK_WORD;
	if (wr->opcode != IBV_WR_SEND) {
		wc.wc_flags |= IBV_WC_WITH_IMM;
		wc.imm_data = wr->imm_data;
	}
	end_receive(qp, wc, wr->send_flags & IBV_SEND_SOLICITED, data);
	return true;
}

void flush(struct qp *qp)
{
	struct object *receives = qp->receives;
	bool more;

	do {
		more = mlx5_fetch_sends(qp);
		qp->sends.taken = qp->sends.ring->head;
		while (qp->retired < qp->sends.taken)
			retire(qp, IBV_WC_WR_FLUSH_ERR);
	} while (more);
	while (!receives->shared && receives_left(receives))
		end_receive(qp,
			    (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR },
			    true, NULL);
}

void enter_error(struct qp *qp)
{
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	qp->sends.ring->state = qp->attr.qp_state = IBV_QPS_ERR;
	flush(qp);
	if (qp->receives->shared)
		raise_event(&qp->sends, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void wear(const struct qp *qp)
{
	struct adapter *adapter = adapter_of(qp);
	const unsigned int i = qp->attr.port_num - 1;
	const uint64_t bytes = adapter->bytes_in[i] + adapter->bytes_out[i];
	struct hca_port *port = &adapter->is.ports[i];

	if (bytes >= port->down_after) {
		port->down_after = HCA_ANY;
		port_event(adapter, i + 1, IBV_EVENT_PORT_ERR);
	}
	if (bytes >= port->cut_after) {
		port->cut_after = HCA_ANY;
		port_event(adapter, i + 1, HCA_EVENT_CUT);
	}
}

void count_bytes(struct qp *from, struct qp *to, uint64_t len)
{
	from->bytes += len;
	to->bytes += len;
	adapter_of(from)->bytes_out[from->attr.port_num - 1] += len;
	adapter_of(to)->bytes_in[to->attr.port_num - 1] += len;
	wear(from);
	wear(to);
}
