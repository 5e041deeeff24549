// SPDX-License-Identifier: BSD-3-Clause
/* The switch: which packets arrive. The rest vanish, as they do on a wire. */
#include "fabric.h"

enum {
	FULL_MEMBER = 0x8000,
	IPV4_SUBNET_BYTES = 15,
	IPV6_SUBNET_BYTES = 8
};

bool has_gid(const struct hca_port *port, const union ibv_gid *gid,
	     uint32_t type)
{
	for (int i = 0; i < HCA_GIDS; i++)
		if (port->gids[i].valid && port->gids[i].type == type &&
		    !memcmp(&port->gids[i].gid, gid, sizeof(*gid)))
			return true;
	return false;
}

static bool ethernet_carries(const struct hca_port *from,
			     const struct ibv_global_route *grh)
{
	const struct hca_gid *source = &from->gids[grh->sgid_index];

	if (!memcmp(&source->gid, &grh->dgid,
		    hca_is_ipv4(&grh->dgid) ? IPV4_SUBNET_BYTES
					    : IPV6_SUBNET_BYTES))
		return true;
	/* Link-local addresses start with 0xfe. */
	return from->router && grh->hop_limit > 1 &&
	       source->type == IBV_GID_TYPE_ROCE_V2 &&
	       source->gid.raw[0] != 0xfe && grh->dgid.raw[0] != 0xfe;
}

static bool addresses(const struct hca_port *from,
		      const struct ibv_ah_attr *route,
		      const struct hca_port *to)
{
	const struct ibv_global_route *grh = &route->grh;

	if (route->is_global &&
	    !has_gid(to, &grh->dgid, from->gids[grh->sgid_index].type))
		return false;
	if (from->roce)
		return ethernet_carries(from, grh);
	if (from->subnet != to->subnet)
		return route->is_global && grh->hop_limit > 1;
	return route->dlid == to->lid && (route->is_global || !to->grh);
}

static bool policy_allows(const struct hca_port *from,
			  const struct ibv_ah_attr *route)
{
	return (from->sl == HCA_ANY || from->sl == route->sl) &&
	       (from->tclass == HCA_ANY || !route->is_global ||
		from->tclass == route->grh.traffic_class);
}

static bool share_partition(const struct qp *one, const struct qp *other)
{
	const uint16_t ours = port_of(one)->pkeys[one->attr.pkey_index];
	const uint16_t theirs = port_of(other)->pkeys[other->attr.pkey_index];

	return !((ours ^ theirs) & ~FULL_MEMBER) &&
	       (ours | theirs) & FULL_MEMBER;
}

static bool is_on_line(const struct qp *qp)
{
	return (qp->attr.qp_state == IBV_QPS_RTR ||
		qp->attr.qp_state == IBV_QPS_RTS) &&
	       !adapter_of(qp)->halted && port_of(qp)->state == HCA_ACTIVE;
}

bool passes(const struct qp *from, const struct qp *to)
{
	return !port_of(from)->mute && !port_of(to)->deaf;
}

struct qp *route_to(const struct qp *from, const struct ibv_ah_attr *route,
		    uint32_t qpn)
{
	const struct hca_port *port = port_of(from);

	if (!is_on_line(from) || !policy_allows(port, route))
		return NULL;
	weft_list_for_each(node, &queue_pairs) {
		struct qp *to = qp_at(node);

		if (to->qpn == qpn && to->type == from->type &&
		    is_on_line(to) && port_of(to)->roce == port->roce &&
		    port_of(to)->net == port->net &&
		    addresses(port, route, port_of(to)) &&
		    share_partition(from, to))
			return to;
	}
	return NULL;
}
