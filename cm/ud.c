// SPDX-License-Identifier: BSD-3-Clause
/* Datagrams for the connection manager, on InfiniBand and on RoCE. */
#include "cm/ud.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

#include "core/env.h"
#include "ibv/queues.h"

#define BUFFER_BYTES (WEFT_GRH_BYTES + WEFT_CM_PACKET_MAX)
/* For the adapter to take the last sends. It needs no peer for that. */
#define DRAIN_TIME (20 * WEFT_MS)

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

static void trace_failed_wc(const struct weft_ud *ud, const char *what,
			    const struct ibv_wc *wc)
{
	weft_trace(ud->log,
		   "verbs %s: UD %s failed: %s (status %d, vendor_err %#x)",
		   ud->port->name, what, ibv_wc_status_str(wc->status),
		   wc->status, wc->vendor_err);
}

static void reap_sends(struct weft_ud *ud)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(ud->send_cq, 1, &wc) > 0) {
		ud->reaped++;
		if (wc.status != IBV_WC_SUCCESS) {
			trace_failed_wc(ud, "send", &wc);
			weft_queues_restart_ud(ud->qp);
		}
	}
}

/* A RESET is the last thing sent, and spares its receiver a timeout. */
static void drain_sends(void *arg)
{
	struct weft_ud *ud = arg;
	const uint64_t end = weft_system_now() + DRAIN_TIME;

	for (reap_sends(ud); ud->sent != ud->reaped && weft_system_now() < end;
	     reap_sends(ud))
		sched_yield();
}

static int start(struct weft_ud *ud)
{
	int err = weft_queues_start_ud(ud->port, ud->qp);

	for (uint32_t i = 0; i < ud->cap.max_recv_wr && !err; i++)
		err = post_receive(ud, i);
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
		err = weft_queues_cq(port, (int)ud->cap.max_recv_wr,
				     ud->channel, &ud->recv_cq, undo);
	if (!err)
		err = weft_queues_cq(port, (int)ud->cap.max_send_wr, NULL,
				     &ud->send_cq, undo);
	if (err)
		return err;
	attr.send_cq = ud->send_cq;
	attr.recv_cq = ud->recv_cq;
	ud->qp = ibv_create_qp(port->pd, &attr);
	if (!ud->qp)
		return weft_queues_errno();
	weft_undo_push(undo, weft_queues_destroy_qp, ud->qp);
	weft_undo_push(undo, drain_sends, ud);
	port->address.qpn = ud->qp->qp_num;
	err = start(ud);
	weft_trace(log,
		   "verbs %s: UD QP %#x to RTS, Q_Key %#x, P_Key index %u, "
		   "%u sends, %u receives: %s",
		   port->name, ud->qp->qp_num, WEFT_QKEY, port->pkey_index,
		   ud->cap.max_send_wr, ud->cap.max_recv_wr,
		   err ? strerror(-err) : "ok");
	return err;
}

bool weft_ud_send(struct weft_ud *ud, struct ibv_ah *ah, uint32_t qpn,
		  struct weft_bytes head, struct weft_bytes body)
{
	const struct weft_ud_request request = {
		.qp = ud->qp,
		.ah = ah,
		.qpn = qpn,
		.lkey = ud->mr->lkey,
		.buffer =
			buffer(ud, WEFT_UD_RECEIVES + ud->sent % WEFT_UD_SENDS),
	};

	reap_sends(ud);
	if (ud->sent - ud->reaped == ud->cap.max_send_wr)
		return false;
	ud->sent +=
		weft_queues_send_ud(ud->port, ud->log, &request, head, body);
	return true;
}

unsigned int weft_ud_receive(struct weft_ud *ud, struct weft_bytes *packets,
			     unsigned int max)
{
	struct ibv_wc wc[WEFT_UD_BATCH];
	const int count =
		ibv_poll_cq(ud->recv_cq, (int)weft_min(max, WEFT_UD_BATCH), wc);
	unsigned int stored = 0;

	for (int i = 0; i < count; i++) {
		const bool good = wc[i].status == IBV_WC_SUCCESS &&
				  wc[i].byte_len >= WEFT_GRH_BYTES;

		if (wc[i].status != IBV_WC_SUCCESS)
			trace_failed_wc(ud, "receive", &wc[i]);
		/* The QP has failed, and would flush it again at once. */
		if (wc[i].status == IBV_WC_WR_FLUSH_ERR)
			continue;
		ud->unreleased[ud->unreleased_count++] = (uint32_t)wc[i].wr_id;
		packets[stored++] = (struct weft_bytes){
			buffer(ud, wc[i].wr_id) + WEFT_GRH_BYTES,
			good ? wc[i].byte_len - WEFT_GRH_BYTES : 0,
		};
	}
	return stored;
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
