// SPDX-License-Identifier: BSD-3-Clause
/*
 * The rules for a send request and its route. The library applies them when a
 * request is posted, and the fabric when it reads one that libmlx5 wrote.
 */
#include <stdarg.h>
#include <stdio.h>

#include "protocol.h"

__attribute__((format(printf, 1, 2))) static const char *
flaw(const char *format, ...)
{
	static _Thread_local char text[HCA_MESSAGE];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	return text;
}

const char *hca_route_flaw(const struct hca_port *port,
			   const struct ibv_ah_attr *route)
{
	const unsigned int index = route->grh.sgid_index;

	if (route->sl >= (port->roce ? 8 : 16))
		return flaw("service level %u is too high", route->sl);
	if (!port->roce && !route->dlid)
		return "an InfiniBand route has no dlid";
	if (!route->is_global)
		return port->roce || port->grh
			       ? "a route has no GRH, which its port requires"
			       : NULL;
	if (index >= HCA_GIDS || !port->gids[index].valid)
		return flaw("sgid_index %u is a hole in the table", index);
	if (hca_is_ipv4(&port->gids[index].gid) !=
	    hca_is_ipv4(&route->grh.dgid))
		return "a route joins an IPv4 GID and an IPv6 one";
	return NULL;
}

const char *hca_datagram_flaw(const struct hca_port *port,
			      const struct hca_send *send)
{
	const enum ibv_wr_opcode opcode = send->wr.opcode;

	if (opcode != IBV_WR_SEND && opcode != IBV_WR_SEND_WITH_IMM)
		return flaw("UD has no opcode %d", opcode);
	if (send->len > port->mtu)
		return flaw("a datagram of %zu bytes exceeds the MTU",
			    (size_t)send->len);
	return hca_route_flaw(port, &send->route);
}

const char *hca_request_flaw(const struct hca_device *is, bool may_read,
			     const struct hca_send *send)
{
	const struct ibv_send_wr *wr = &send->wr;

	if (wr->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD)
		return flaw("the device has no opcode %d", wr->opcode);
	if (send->len > is->max_msg)
		return flaw("a message of %zu bytes exceeds max_msg_sz",
			    (size_t)send->len);
	if (wr->opcode < IBV_WR_RDMA_READ)
		return NULL;
	if (wr->send_flags & IBV_SEND_INLINE)
		return "a read or an atomic cannot be inline";
	if (!may_read)
		return "a read is posted with max_rd_atomic 0";
	if (!hca_is_atomic(wr->opcode))
		return NULL;
	if (is->atomics == HCA_ATOMICS_NONE)
		return "the device has no atomics";
	if (send->len != 8 || wr->wr.atomic.remote_addr % 8)
		return "an atomic is not of 8 aligned bytes";
	return NULL;
}
