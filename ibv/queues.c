// SPDX-License-Identifier: BSD-3-Clause
/* Verbs objects with their undo steps. */
#include "ibv/queues.h"

#include <fcntl.h>

#include "core/fork.h"

static void deregister(void *mr)
{
	ibv_dereg_mr(mr);
}

int weft_queues_buffers(struct ibv_pd *pd, struct weft_pages *pages,
			size_t size, struct ibv_mr **mr, struct weft_undo *undo)
{
	const int err = weft_pages_map(pages, size);

	if (err)
		return err;
	weft_undo_push(undo, weft_pages_unmap, pages);
	*mr = ibv_reg_mr(pd, pages->base, size, IBV_ACCESS_LOCAL_WRITE);
	if (!*mr)
		return weft_queues_errno();
	weft_undo_push(undo, deregister, *mr);
	return 0;
}

void weft_queues_prepare_fd(int fd)
{
	fcntl(weft_fd_private(fd), F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

static void destroy_channel(void *arg)
{
	struct ibv_comp_channel *channel = arg;

	weft_fd_forget(channel->fd);
	ibv_destroy_comp_channel(channel);
}

int weft_queues_channel(struct ibv_context *context,
			struct ibv_comp_channel **channel,
			struct weft_undo *undo)
{
	*channel = ibv_create_comp_channel(context);
	if (!*channel)
		return weft_queues_errno();
	weft_queues_prepare_fd((*channel)->fd);
	weft_undo_push(undo, destroy_channel, *channel);
	return 0;
}

void weft_queues_destroy_cq(void *cq)
{
	ibv_destroy_cq(cq);
}

void weft_queues_destroy_qp(void *qp)
{
	ibv_destroy_qp(qp);
}

int weft_queues_start_ud(const struct weft_port *port, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = port->pkey_index,
		.port_num = port->number,
		.qkey = WEFT_QKEY,
	};
	int err = ibv_modify_qp(qp, &attr,
				IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					IBV_QP_QKEY);

	attr.qp_state = IBV_QPS_RTR;
	if (!err)
		err = ibv_modify_qp(qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	if (!err)
		err = ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
	return -err;
}

bool weft_queues_send_ud(const struct weft_port *port,
			 const struct weft_log *log,
			 const struct weft_ud_request *request,
			 struct weft_bytes head, struct weft_bytes body)
{
	struct ibv_sge sge = { (uintptr_t)request->buffer,
			       (uint32_t)(head.len + body.len), request->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = request->wr_id,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = request->flags,
		.wr.ud = { request->ah, request->qpn, WEFT_QKEY },
	};
	int err;

	weft_copy(request->buffer, head.data, head.len);
	weft_copy(request->buffer + head.len, body.data, body.len);
	err = ibv_post_send(request->qp, &wr, &bad);
	if (err)
		weft_trace(log,
			   "verbs %s: dropped a datagram: ibv_post_send: %s",
			   port->name, strerror(err));
	return !err;
}

/*
 * Query it first: some drivers check the transition against a cached state,
 * which only a query refreshes.
 */
void weft_queues_restart_ud(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attr;

	ibv_query_qp(qp, &attr, IBV_QP_STATE, &unused);
	attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS };
	ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

int weft_queues_cq(const struct weft_port *port, int entries,
		   struct ibv_comp_channel *channel, struct ibv_cq **cq,
		   struct weft_undo *undo)
{
	*cq = ibv_create_cq(port->context, entries, NULL, channel,
			    (int)port->vector);
	if (!*cq)
		return weft_queues_errno();
	weft_undo_push(undo, weft_queues_destroy_cq, *cq);
	return 0;
}

void weft_queues_rearm(struct ibv_cq *cq)
{
	struct ibv_cq *woken;
	void *context;

	/* ibv_destroy_cq() blocks until all CQ events are acknowledged. */
	while (!ibv_get_cq_event(cq->channel, &woken, &context))
		ibv_ack_cq_events(woken, 1);
	ibv_req_notify_cq(cq, 0);
}
