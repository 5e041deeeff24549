// SPDX-License-Identifier: BSD-3-Clause
/* Datagrams for the connection manager, on InfiniBand and on RoCE. */
#include "cm/ud.h"

#include <errno.h>
#include <string.h>

#include "ibv/queues.h"

#define QKEY UINT32_C(0x1ee7ef70) /* top bit set would need privilege */

enum {
	/*
	 * A UD receive always starts with room for a GRH. Its contents are
	 * undefined if the packet had none, so they are never read.
	 */
	GRH_BYTES = 40,
	BUFFER_BYTES = GRH_BYTES + WEFT_CM_PACKET_MAX,
};

static char *buffer(const struct weft_ud *ud, uint64_t index)
{
	return ud->pages.base + index * BUFFER_BYTES;
}

static int post_receive(struct weft_ud *ud, uint32_t index)
{
	struct ibv_sge sge = { (uintptr_t)buffer(ud, index), BUFFER_BYTES,
			       ud->mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = index,
				  .sg_list = &sge,
				  .num_sge = 1 };
	struct ibv_recv_wr *bad;

	return -ibv_post_recv(ud->qp, &wr, &bad);
}

static void destroy_ahs(void *arg)
{
	struct weft_ud *ud = arg;

	while (ud->reaped != ud->sent)
		ibv_destroy_ah(ud->ahs[ud->reaped++ % WEFT_UD_SENDS]);
}

static void destroy_qp(void *qp)
{
	ibv_destroy_qp(qp);
}

static int move_qp_to_rts(struct weft_ud *ud)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = ud->port->pkey_index,
		.port_num = ud->port->number,
		.qkey = QKEY,
	};
	int err = -ibv_modify_qp(ud->qp, &attr,
				 IBV_QP_STATE | IBV_QP_PKEY_INDEX |
					 IBV_QP_PORT | IBV_QP_QKEY);

	for (uint32_t i = 0; i < ud->cap.max_recv_wr && !err; i++)
		err = post_receive(ud, i);
	attr.qp_state = IBV_QPS_RTR;
	if (!err)
		err = -ibv_modify_qp(ud->qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	if (!err)
		err = -ibv_modify_qp(ud->qp, &attr,
				     IBV_QP_STATE | IBV_QP_SQ_PSN);
	return err ? err : -ibv_req_notify_cq(ud->recv_cq, 0);
}

int weft_ud_open(struct weft_ud *ud, struct weft_port *port,
		 const struct weft_log *log, struct weft_undo *undo)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_UD,
		.sq_sig_all = 1,
	};
	struct ibv_device_attr device;
	int err, max_entries;

	if (ibv_query_device(port->context, &device))
		return weft_queues_errno();
	max_entries = (int)weft_min(device.max_qp_wr, device.max_cqe);
	attr.cap = ud->cap = (struct ibv_qp_cap){
		.max_send_wr = (uint32_t)weft_min(max_entries, WEFT_UD_SENDS),
		.max_recv_wr =
			(uint32_t)weft_min(max_entries, WEFT_UD_RECEIVES),
		.max_send_sge = 1,
		.max_recv_sge = 1,
	};
	ud->port = port;
	ud->log = log;
	err = weft_queues_buffers(port->pd, &ud->pages,
				  (WEFT_UD_RECEIVES + WEFT_UD_SENDS) *
					  BUFFER_BYTES,
				  &ud->mr, undo);
	if (!err)
		err = weft_queues_channel(port->context, &ud->channel, undo);
	if (!err)
		err = weft_queues_cq(port->context, (int)ud->cap.max_recv_wr,
				     ud->channel, &ud->recv_cq, undo);
	if (!err)
		err = weft_queues_cq(port->context, (int)ud->cap.max_send_wr,
				     NULL, &ud->send_cq, undo);
	if (err)
		return err;
	weft_undo_push(undo, destroy_ahs, ud);
	attr.send_cq = ud->send_cq;
	attr.recv_cq = ud->recv_cq;
	ud->qp = ibv_create_qp(port->pd, &attr);
	if (!ud->qp)
		return weft_queues_errno();
	weft_undo_push(undo, destroy_qp, ud->qp);
	port->address.qpn = ud->qp->qp_num;
	err = move_qp_to_rts(ud);
	weft_trace(log,
		   "verbs %s: UD QP %#x to RTS, Q_Key %#x, P_Key index %u, "
		   "%u sends, %u receives: %s",
		   port->name, ud->qp->qp_num, QKEY, port->pkey_index,
		   ud->cap.max_send_wr, ud->cap.max_recv_wr,
		   err ? strerror(-err) : "ok");
	return err;
}

/*
 * A failed send moves a UD QP to SQE, where it sends nothing until it is moved
 * back to RTS. Query it first: some drivers check the transition against a
 * cached state, which only a query refreshes.
 */
static void recover_from_sqe(struct weft_ud *ud)
{
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attr;

	ibv_query_qp(ud->qp, &attr, IBV_QP_STATE, &unused);
	attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS };
	ibv_modify_qp(ud->qp, &attr, IBV_QP_STATE);
}

static void trace_failed_wc(const struct weft_ud *ud, const char *what,
			    const struct ibv_wc *wc)
{
	weft_trace(ud->log,
		   "verbs %s: UD %s failed: %s (status %d, vendor_err %#x)",
		   ud->port->name, what, ibv_wc_status_str(wc->status),
		   wc->status, wc->vendor_err);
}

static void trace_drop(const struct weft_ud *ud,
		       const struct weft_port_address *to, const char *call,
		       int err)
{
	char route[256];
	struct weft_text text = WEFT_TEXT(route);

	if (!weft_tracing(ud->log))
		return;
	weft_port_describe_route(ud->port, to, &text);
	weft_trace(ud->log, "verbs %s: dropped a cm_msg%s, QP %#x: %s: %s",
		   ud->port->name, route, to->qpn, call, strerror(err));
}

static void reap_sends(struct weft_ud *ud)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(ud->send_cq, 1, &wc) > 0) {
		ibv_destroy_ah(ud->ahs[ud->reaped++ % WEFT_UD_SENDS]);
		if (wc.status != IBV_WC_SUCCESS) {
			trace_failed_wc(ud, "send", &wc);
			recover_from_sqe(ud);
		}
	}
}

void weft_ud_send(struct weft_ud *ud, const struct weft_port_address *to,
		  struct weft_bytes bytes)
{
	const unsigned int slot = ud->sent % WEFT_UD_SENDS;
	char *from = buffer(ud, WEFT_UD_RECEIVES + slot);
	struct ibv_ah_attr route = weft_port_route(ud->port, to);
	struct ibv_sge sge = { (uintptr_t)from, (uint32_t)bytes.len,
			       ud->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.wr.ud = { .remote_qpn = to->qpn, .remote_qkey = QKEY },
	};
	int err;

	reap_sends(ud);
	if (ud->sent - ud->reaped == ud->cap.max_send_wr) {
		trace_drop(ud, to, "the UD send queue is full", EAGAIN);
		return;
	}
	wr.wr.ud.ah = ibv_create_ah(ud->port->pd, &route);
	if (!wr.wr.ud.ah) {
		trace_drop(ud, to, "ibv_create_ah", errno);
		return;
	}
	memcpy(from, bytes.data, bytes.len);
	err = ibv_post_send(ud->qp, &wr, &bad);
	if (err) {
		trace_drop(ud, to, "ibv_post_send", err);
		ibv_destroy_ah(wr.wr.ud.ah);
		return;
	}
	ud->ahs[slot] = wr.wr.ud.ah;
	ud->sent++;
}

unsigned int weft_ud_receive(struct weft_ud *ud, struct weft_bytes *packets,
			     unsigned int max)
{
	struct ibv_wc wc[WEFT_UD_BATCH];
	const int count =
		ibv_poll_cq(ud->recv_cq, (int)weft_min(max, WEFT_UD_BATCH), wc);

	for (int i = 0; i < count; i++) {
		const bool good = wc[i].status == IBV_WC_SUCCESS &&
				  wc[i].byte_len >= GRH_BYTES;

		if (wc[i].status != IBV_WC_SUCCESS)
			trace_failed_wc(ud, "receive", &wc[i]);
		ud->unreleased[ud->unreleased_count++] = (uint32_t)wc[i].wr_id;
		packets[i].data = buffer(ud, wc[i].wr_id) + GRH_BYTES;
		packets[i].len = good ? wc[i].byte_len - GRH_BYTES : 0;
	}
	return count > 0 ? (unsigned int)count : 0;
}

int weft_ud_release(struct weft_ud *ud)
{
	for (; ud->unreleased_count; ud->unreleased_count--) {
		const int err = post_receive(
			ud, ud->unreleased[ud->unreleased_count - 1]);

		if (err)
			return err;
	}
	return 0;
}
