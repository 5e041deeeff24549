// SPDX-License-Identifier: BSD-3-Clause
/*
 * Posting RDMA reads and writes. A short one that follows another on its QP
 * waits for the next poll, so that a stream goes in batches with one doorbell
 * each. Only the last of a batch is signalled. A QP completes in order, so that
 * completion ends them all.
 */
#include "net/path/verbs/rdma.h"

#include "net/path/verbs/post.h"

/* Half of a QP's share, so that one batch fills while another is in flight. */
#define MAX_BATCH 16
/* Each try evicts the registration cache. */
#define BOUNCE_RETRY WEFT_SECOND

/* Packets keep half of the send queue. */
bool weft_verbs_has_rdma_room(const struct weft_verbs_qp *qp)
{
	const struct weft_verbs_port *port = qp->port;

	return weft_has_share(qp->rdma_count, port->free_rdmas.count) &&
	       qp->rdma_count < weft_verbs_signal_interval(port) &&
	       weft_verbs_has_slot(qp, WEFT_VERBS_SPARE_SLOTS);
}

bool weft_verbs_pin_bounce(struct weft_verbs_port *port)
{
	const struct weft_path *path = &port->verbs->replay.path;
	const uint64_t now = path->ctx->env->now();

	if (now >= port->retry_bounce_at &&
	    weft_verbs_take_memory(port, WEFT_VERBS_RDMAS * path->max_bounce,
				   &port->bounce))
		port->retry_bounce_at = now + BOUNCE_RETRY;
	return port->bounce.base;
}

static struct weft_verbs_rdma *rdma_at(struct weft_list *node)
{
	return weft_container(node, struct weft_verbs_rdma, node);
}

/* Return: the wr_id for @rdma, and its flags in *@flags. */
static uint64_t number(struct weft_verbs_qp *qp,
		       const struct weft_verbs_rdma *rdma, unsigned int *flags)
{
	const union weft_verbs_id id = {
		.kind = WEFT_VERBS_RDMA,
		.index = (uint8_t)(rdma - qp->port->rdmas),
	};

	*flags = (rdma->is_inline ? IBV_SEND_INLINE : 0) |
		 (rdma->node.next == &qp->rdmas ? IBV_SEND_SIGNALED : 0);
	return weft_verbs_take_slot(qp, id, flags);
}

/* These two post from @node to the end. Return: 0 or an errno value. */
static int post_extended(struct weft_verbs_qp *qp, struct weft_list *node)
{
	struct ibv_qp_ex *extended = qp->extended;

	ibv_wr_start(extended);
	for (; node != &qp->rdmas; node = node->next) {
		const struct weft_verbs_rdma *rdma = rdma_at(node);
		const struct ibv_sge *sge = &rdma->sge;

		extended->wr_id = number(qp, rdma, &extended->wr_flags);
		if (rdma->writes)
			ibv_wr_rdma_write(extended, rdma->rkey, rdma->address);
		else
			ibv_wr_rdma_read(extended, rdma->rkey, rdma->address);
		if (rdma->is_inline)
			ibv_wr_set_inline_data(extended,
					       (void *)(uintptr_t)sge->addr,
					       sge->length);
		else
			ibv_wr_set_sge(extended, sge->lkey, sge->addr,
				       sge->length);
	}
	return ibv_wr_complete(extended);
}

WEFT_NOINLINE static int post_requests(struct weft_verbs_qp *qp,
				       struct weft_list *node)
{
	struct ibv_send_wr wrs[MAX_BATCH], *bad;

	for (struct ibv_send_wr *wr = wrs; node != &qp->rdmas;
	     node = node->next, wr++) {
		struct weft_verbs_rdma *rdma = rdma_at(node);

		*wr = (struct ibv_send_wr){
			.next = node->next == &qp->rdmas ? NULL : wr + 1,
			.sg_list = &rdma->sge,
			.num_sge = 1,
			.opcode = rdma->writes ? IBV_WR_RDMA_WRITE
					       : IBV_WR_RDMA_READ,
			.wr.rdma = { rdma->address, rdma->rkey },
		};
		wr->wr_id = number(qp, rdma, &wr->send_flags);
	}
	return ibv_post_send(qp->qp, wrs, &bad);
}

/* If this fails, the RDMAs end when the QP is destroyed. */
static void post(struct weft_verbs_qp *qp)
{
	struct weft_list *first = &qp->rdmas;
	int err;

	/* Slots are freed in the order of posting, so they are taken anew. */
	qp->slots -= qp->unposted;
	qp->port->slots -= qp->unposted;
	for (; qp->unposted; qp->unposted--)
		first = first->prev;
	if (qp->port->verbs->batching == qp)
		qp->port->verbs->batching = NULL;
	err = qp->extended ? post_extended(qp, first)
			   : post_requests(qp, first);
	if (weft_unlikely(err))
		weft_verbs_post_failed(qp, err);
}

void weft_verbs_post_batch(struct weft_verbs *verbs)
{
	if (verbs->batching)
		post(verbs->batching);
}

static void use_bounce(const struct weft_verbs_qp *qp, size_t index,
		       void *local)
{
	struct weft_verbs_port *port = qp->port;
	struct weft_verbs_rdma *rdma = &port->rdmas[index];
	char *buffer =
		port->bounce.base + index * port->verbs->replay.path.max_bounce;

	rdma->sge.addr = (uintptr_t)buffer;
	rdma->sge.lkey = port->bounce.lkey;
	if (!rdma->writes) {
		rdma->copy_to = local;
		return;
	}
	weft_copy(buffer, local, rdma->sge.length);
	rdma->is_inline = rdma->sge.length <= qp->channel->max_inline;
}

bool weft_verbs_start_rdma(struct weft_verbs_qp *qp,
			   const struct weft_rdma *rdma,
			   const struct ibv_mr *mr, bool is_stripe)
{
	struct weft_verbs_port *port = qp->port;
	struct weft_verbs *verbs = port->verbs;
	size_t index;

	if (!weft_verbs_has_rdma_room(qp))
		return false;
	index = port->free_rdmas.items[--port->free_rdmas.count];
	port->rdmas[index] = (struct weft_verbs_rdma){
		.sge = { (uintptr_t)rdma->local, (uint32_t)rdma->len,
			 mr ? mr->lkey : 0 },
		.address = rdma->address,
		.rkey = (uint32_t)rdma->key,
		.cookie = rdma->cookie,
		.writes = rdma->writes,
		.is_stripe = is_stripe,
	};
	if (!mr)
		use_bounce(qp, index, rdma->local);
	weft_list_append(&qp->rdmas, &port->rdmas[index].node);
	qp->rdma_count++;
	qp->unposted++;
	qp->slots++;
	port->slots++;
	if (mr || qp->rdma_count == 1 || qp->unposted == MAX_BATCH) {
		post(qp);
	} else if (verbs->batching != qp) {
		weft_verbs_post_batch(verbs);
		verbs->batching = qp;
		weft_verbs_add_chore(verbs);
	}
	return true;
}
