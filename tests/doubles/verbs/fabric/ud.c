// SPDX-License-Identifier: BSD-3-Clause
/* Datagrams, which may be lost, repeated or overtaken. */
#include "fabric.h"

#define HOLD_TIME (2000 * MICROSECOND)

struct datagram {
	struct hca_send send;
	uint64_t due;
	struct ibv_grh header;
	char payload[HCA_MTU];
};

/* Where the standard leaves the 40 bytes undefined, they are junk. */
static void write_header(const struct qp *qp, struct datagram *datagram)
{
	const struct ibv_global_route *grh = &datagram->send.route.grh;
	const struct hca_gid *source = &port_of(qp)->gids[grh->sgid_index];
	uint8_t *bytes = (uint8_t *)&datagram->header;

	memset(bytes, HCA_JUNK, sizeof(datagram->header));
	if (!datagram->send.route.is_global)
		return;
	if (source->type == IBV_GID_TYPE_ROCE_V2 && hca_is_ipv4(&grh->dgid)) {
		bytes[20] = 0x45;
		memcpy(bytes + 32, source->gid.raw + 12, 4);
		memcpy(bytes + 36, grh->dgid.raw + 12, 4);
		return;
	}
	datagram->header = (struct ibv_grh){
		.version_tclass_flow =
			htobe32(6u << 28 | grh->traffic_class << 20),
		.hop_limit = grh->hop_limit,
		.sgid = source->gid,
		.dgid = grh->dgid,
	};
}

static void transmit(struct qp *qp, const struct datagram *datagram)
{
	const struct hca_send *send = &datagram->send;
	const size_t len = sizeof(datagram->header) + send->len;
	struct qp *to = route_to(qp, &send->route, send->wr.wr.ud.remote_qpn);
	uint32_t qkey = send->wr.wr.ud.remote_qkey;

	/* In a request, the top bit stands for the queue pair's own. */
	if (qkey > INT32_MAX)
		qkey = qp->attr.qkey;
	if (!to || !passes(qp, to) || to->attr.qkey != qkey ||
	    send->len > port_of(to)->mtu)
		return;
	count_bytes(qp, to, send->len);
	if (!receives_left(to->receives))
		counters_of(to)->dropped_datagrams++;
	deliver(to, &send->wr, plain(&datagram->header, len),
		(struct ibv_wc){
			.byte_len = (uint32_t)len,
			.src_qp = qp->qpn,
			.wc_flags = send->route.is_global ? IBV_WC_GRH : 0,
			.slid = (uint16_t)port_of(qp)->lid,
			.sl = send->route.sl,
		});
}

static void release_held(struct qp *qp)
{
	if (qp->held)
		transmit(qp, qp->held);
	free(qp->held);
	qp->held = NULL;
}

static void launch(struct qp *qp, const struct datagram *datagram)
{
	const struct hca_port *port = port_of(qp);

	counters_of(qp)->datagrams++;
	if (happens(qp, port->loss))
		return;
	if (!qp->held && happens(qp, port->reorder)) {
		qp->held = allocate(sizeof(*datagram));
		*qp->held = *datagram;
		qp->held->due = now + HOLD_TIME;
		return;
	}
	transmit(qp, datagram);
	release_held(qp);
	if (happens(qp, port->dup))
		transmit(qp, datagram);
}

void run_datagrams(struct qp *qp)
{
	const uint64_t head = qp->sends.ring->head;
	struct datagram datagram = { 0 };
	struct buffer from;

	while (qp->sends.taken < head) {
		datagram.send = *(struct hca_send *)hca_entry(
			qp->sends.ring, qp->sends.taken++);
		if (!source_of(qp, &datagram.send, &from) ||
		    !copy(plain(datagram.payload, HCA_MTU), from,
			  datagram.send.len))
			return;
		write_header(qp, &datagram);
		launch(qp, &datagram);
		retire(qp, IBV_WC_SUCCESS);
	}
	if (qp->held && qp->held->due <= now)
		release_held(qp);
	if (qp->held)
		qp->wake_at = qp->held->due;
}
