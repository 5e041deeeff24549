// SPDX-License-Identifier: BSD-3-Clause
/* Writing the completion queue entries and the events that libmlx5 reads. */
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <unistd.h>

#include "mlx5.h"

/* The words of a completion queue's doorbell record. */
enum {
	CONSUMED,
	ARMED
};

union cqe {
	struct mlx5_cqe64 good;
	struct mlx5_err_cqe error;
};

static uint8_t syndrome(enum ibv_wc_status status)
{
	static const uint8_t syndromes[] = {
		[IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
		[IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
		[IBV_WC_RETRY_EXC_ERR] =
			MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
		[IBV_WC_RNR_RETRY_EXC_ERR] =
			MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
	};

	must(status < WEFT_COUNT(syndromes) && syndromes[status],
	     "encode a status");
	return syndromes[status];
}

static uint8_t opcode_of(const struct hca_completion *completion)
{
	const struct ibv_wc *wc = &completion->wc;

	if (completion->upto)
		return wc->status ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ;
	if (wc->status)
		return MLX5_CQE_RESP_ERR;
	if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		return MLX5_CQE_RESP_WR_IMM;
	return wc->wc_flags & IBV_WC_WITH_IMM ? MLX5_CQE_RESP_SEND_IMM
					      : MLX5_CQE_RESP_SEND;
}

/* All but the owner bit. For the wr_id of a send, see parse() in wqe.c. */
static union cqe encode(const struct qp *qp,
			const struct hca_completion *completion,
			const void *data)
{
	const struct ibv_wc *wc = &completion->wc;
	const uint32_t sent = completion->upto ? (uint8_t)wc->wr_id : 0;
	union cqe cqe = { 0 };

	cqe.good.srqn_uidx = htobe32(qp->sends.mlx5.is.user_index);
	cqe.good.sop_drop_qpn = htobe32(sent << 24 | qp->qpn);
	cqe.good.wqe_counter =
		htobe16(completion->upto ? wc->wr_id >> 8 : wc->wr_id);
	cqe.good.op_own = opcode_of(completion) << 4;
	if (wc->status) {
		cqe.error.syndrome = syndrome(wc->status);
		return cqe;
	}
	cqe.good.byte_cnt = htobe32(wc->byte_len);
	cqe.good.imm_inval_pkey = wc->imm_data;
	cqe.good.slid = htobe16(wc->slid);
	cqe.good.flags_rqpn = htobe32(!!(wc->wc_flags & IBV_WC_GRH) << 28 |
				      wc->sl << 24 | wc->src_qp);
	if (data) {
		memcpy(&cqe, data, wc->byte_len);
		cqe.good.op_own |= MLX5_INLINE_SCATTER_32;
	}
	return cqe;
}

static bool is_full(const struct mlx5_queue *queue)
{
	return ((queue->produced - queue->consumed) & HCA_24_BITS) >=
	       queue->is.count;
}

/*
 * An arm counts only with the next sequence number, which the driver raises for
 * each event that it reads. It also says how far the driver had polled, so an
 * entry that was there before the arm raises the event too.
 */
static void raise_if_due(struct object *cq)
{
	struct mlx5_queue *queue = &cq->mlx5;
	const uint32_t unpolled = (queue->produced - queue->arm) & HCA_24_BITS;

	if (!queue->armed || !unpolled ||
	    (queue->arm & MLX5_CQ_DB_REQ_NOT_SOL &&
	     queue->produced - queue->last_solicited >= unpolled))
		return;
	queue->armed = false;
	raise_event(cq, 0);
}

void mlx5_notify(struct object *cq)
{
	struct mlx5_queue *queue = &cq->mlx5;

	queue->arm = mlx5_record(cq, ARMED, queue->arm);
	queue->armed = (queue->arm >> 28 & 3) == queue->events % 4;
	raise_if_due(cq);
}

void mlx5_complete(struct object *cq, const struct qp *qp,
		   const struct hca_completion *completion, bool solicited,
		   const void *data)
{
	struct mlx5_queue *queue = &cq->mlx5;
	union cqe cqe = encode(qp, completion, data);
	const uint64_t end = queue->is.entries +
			     (uint64_t)(queue->produced % queue->is.count + 1) *
				     queue->is.stride;

	if (is_full(queue))
		queue->consumed = mlx5_record(cq, CONSUMED, queue->produced);
	if (is_full(queue)) {
		breach(cq->adapter, "a completion queue of %u entries overruns",
		       queue->is.count);
		return;
	}
	/* The last byte hands the entry over, by a bit that flips on each lap.
	 */
	cqe.good.op_own |= !!(queue->produced++ & queue->is.count);
	if (!mlx5_write(cq, end - sizeof(cqe), &cqe, sizeof(cqe) - 1) ||
	    !mlx5_write(cq, end - 1, &cqe.good.op_own, 1))
		return;
	if (solicited || completion->wc.status)
		queue->last_solicited = queue->produced;
	raise_if_due(cq);
}

/* Both kinds of event begin with the handle. */
int mlx5_forget_events(struct object *object)
{
	static char unread[1 << 16];
	const bool cq = object->kind == HCA_CQ;
	const size_t size = cq ? sizeof(struct ib_uverbs_comp_event_desc)
			       : sizeof(struct ib_uverbs_async_event_desc);
	const int fd = cq ? object->fd : object->adapter->events;
	int reported = (int)object->mlx5.events, reader;
	char path[32];
	ssize_t got;

	if (!reported || fd < 0)
		return reported;
	/* The process may want its own end of the pipe to block. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	must(reader >= 0, "read back events");
	got = read(reader, unread, sizeof(unread));
	for (const char *at = unread; at - unread < got; at += size)
		if (!memcmp(at, &object->mlx5.is.handle, sizeof(uint64_t)))
			reported--;
		else
			must(write(fd, at, size) > 0, "put back an event");
	close(reader);
	return reported;
}
