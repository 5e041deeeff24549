// SPDX-License-Identifier: BSD-3-Clause
/* Posting and polling. As on mlx5, only polling frees a slot. */
#include "library.h"

static void free_sends(struct queue *queue, uint64_t upto)
{
	for (uint64_t i = queue->freed; queue->datagrams && i < upto; i++) {
		const struct hca_send *send = hca_entry(queue->ring, i);

		OBJECT(ah, send->wr.wr.ud.ah)->users--;
	}
	queue->freed = upto;
}

static void free_slots(const struct hca_completion *completion)
{
	struct queue *queue = completion->queue;

	if (completion->upto)
		free_sends(queue, completion->upto);
	else
		queue->freed++;
}

static int poll_cq(struct ibv_cq *ibv, int max, struct ibv_wc *wc)
{
	struct queue *queue = &((struct cq *)ibv)->queue;
	struct hca_ring *ring = queue->ring;
	int count = 0;

	if (ring->tail == ring->head)
		return 0;
	pthread_mutex_lock(&queue->lock);
	for (; count < max && ring->tail != ring->head; ring->tail++) {
		const struct hca_completion *next = hca_entry(ring, ring->tail);

		wc[count++] = next->wc;
		free_slots(next);
	}
	pthread_mutex_unlock(&queue->lock);
	return count;
}

/* The others move toward the head, since the adapter may be writing there. */
static void delete_completions(struct ibv_cq *ibv, uint32_t qpn)
{
	struct queue *queue = &((struct cq *)ibv)->queue;
	struct hca_ring *ring = queue->ring;
	uint64_t kept;

	pthread_mutex_lock(&queue->lock);
	kept = ring->head;
	for (uint64_t i = kept; i > ring->tail; i--) {
		const struct hca_completion *next = hca_entry(ring, i - 1);

		if (next->wc.qp_num != qpn)
			memmove(hca_entry(ring, --kept), next, sizeof(*next));
		else if (!next->upto)
			free_slots(next);
	}
	ring->tail = kept;
	pthread_mutex_unlock(&queue->lock);
}

void purge(struct qp *qp)
{
	delete_completions(qp->ibv.send_cq, qp->ibv.qp_num);
	delete_completions(qp->ibv.recv_cq, qp->ibv.qp_num);
	free_sends(&qp->sends, qp->sends.ring->head);
	if (!qp->ibv.srq)
		qp->receives->queue.freed = qp->receives->queue.ring->head;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	((struct cq *)cq)->queue.ring->signal =
		solicited_only ? HCA_ARMED_SOLICITED : HCA_ARMED;
	return 0;
}

static void *next_slot(struct queue *queue, int num_sge, const char *if_full)
{
	REQUIRE(queue->ring->head - queue->freed < queue->ring->size,
		"%s; it has %u slots", if_full, queue->ring->size);
	REQUIRE(num_sge >= 0 && (uint32_t)num_sge <= queue->max_sge,
		"a request has %d entries, and its queue takes %u", num_sge,
		queue->max_sge);
	return hca_entry(queue->ring, queue->ring->head);
}

static void copy_sges(struct ibv_sge *to, const struct ibv_sge *from, int count)
{
	for (int i = 0; i < count; i++) {
		REQUIRE(from[i].length,
			"an entry has length 0, which can mean 2 GiB");
		to[i] = from[i];
	}
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad)
{
	struct queue *queue = &((struct srq *)srq)->queue;

	(void)bad;
	pthread_mutex_lock(&queue->lock);
	for (; wr; wr = wr->next) {
		struct hca_receive *receive = next_slot(
			queue, wr->num_sge, "a receive queue overflows");

		receive->wr_id = wr->wr_id;
		receive->num_sge = wr->num_sge;
		copy_sges(receive->sges, wr->sg_list, wr->num_sge);
		queue->ring->head++;
	}
	pthread_mutex_unlock(&queue->lock);
	return 0;
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr,
		     struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;

	REQUIRE(!ibv->srq && ibv->state != IBV_QPS_RESET,
		"a receive is posted in RESET, or past a shared queue");
	post_srq_recv(&qp->receives->ibv, wr, bad);
	if (qp->sends.ring->state == IBV_QPS_ERR)
		ring_doorbell(qp);
	return 0;
}

static void address_datagram(const struct qp *qp, struct hca_send *send)
{
	struct ah *ah = (struct ah *)send->wr.wr.ud.ah;

	REQUIRE(ah && ah->ibv.pd == qp->ibv.pd &&
			ah->route.port_num == qp->attr.port_num,
		"an address handle is of another domain or port");
	ah->object.users++;
	send->route = ah->route;
	forbid(hca_datagram_flaw(port_of(qp->object.context, qp->attr.port_num),
				 send));
}

static void check_connected(const struct qp *qp, const struct hca_send *send)
{
	const bool may_read =
		qp->attr.max_rd_atomic || qp->ibv.state == IBV_QPS_ERR;

	forbid(hca_request_flaw(qp->object.context->is, may_read, send));
}

static void copy_inline(const struct qp *qp, struct hca_send *send)
{
	char *to = send->data;

	REQUIRE(send->len <= qp->attr.cap.max_inline_data,
		"%zu bytes exceed max_inline_data", (size_t)send->len);
	for (int i = 0; i < send->wr.num_sge; i++)
		to = mempcpy(to, (void *)(uintptr_t)send->sges[i].addr,
			     send->sges[i].length);
}

static int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr,
		     struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;

	(void)bad;
	REQUIRE(ibv->state == IBV_QPS_RTS || ibv->state == IBV_QPS_ERR,
		"a send is posted before RTS");
	pthread_mutex_lock(&qp->sends.lock);
	for (; wr; wr = wr->next) {
		struct hca_send *send = next_slot(
			&qp->sends, wr->num_sge,
			"a send queue overflows, since only polling a "
			"signalled completion frees slots");

		send->wr = *wr;
		if (qp->signal_all)
			send->wr.send_flags |= IBV_SEND_SIGNALED;
		copy_sges(send->sges, wr->sg_list, wr->num_sge);
		send->len = 0;
		for (int i = 0; i < wr->num_sge; i++)
			send->len += wr->sg_list[i].length;
		if (qp->sends.datagrams)
			address_datagram(qp, send);
		else
			check_connected(qp, send);
		if (wr->send_flags & IBV_SEND_INLINE)
			copy_inline(qp, send);
		qp->sends.ring->head++;
	}
	pthread_mutex_unlock(&qp->sends.lock);
	ring_doorbell(qp);
	return 0;
}

const struct ibv_context_ops data_ops = {
	.poll_cq = poll_cq,
	.req_notify_cq = req_notify_cq,
	.post_srq_recv = post_srq_recv,
	.post_send = post_send,
	.post_recv = post_recv,
};
