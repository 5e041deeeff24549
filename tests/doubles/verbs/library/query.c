// SPDX-License-Identifier: BSD-3-Clause
/* What a device says about itself. */
#include <stdio.h>

#include "library.h"

enum {
	PHYS_POLLING = 2,
	PHYS_LINK_UP = 5
};

const struct hca_port *port_of(const struct context *context,
			       unsigned int number)
{
	REQUIRE(number >= 1 && number <= context->is->port_count,
		"%s has no port %u", context->is->name, number);
	return &context->is->ports[number - 1];
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

int ibv_get_device_index(struct ibv_device *device)
{
	return (int)strtol(device->dev_name + strlen("uverbs"), NULL, 10);
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	const struct hca_port *port = ((struct device *)device)->is.ports;

	return port->gids[0].gid.global.interface_id;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct hca_device *is = CONTEXT(context)->is;

	*attr = (struct ibv_device_attr){
		.fw_ver = "double",
		.node_guid = ibv_get_device_guid(context->device),
		.sys_image_guid = ibv_get_device_guid(context->device),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = 4096,
		.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN |
				    IBV_DEVICE_PORT_ACTIVE_EVENT,
		.max_qp = (int)weft_min(is->max_qp, is->adapter_qp),
		.max_qp_wr = (int)is->max_wr,
		.max_sge = HCA_SGES,
		.max_sge_rd = HCA_SGES,
		.max_cq = INT32_MAX,
		.max_cqe = (int)is->max_cqe,
		.max_mr = (int)is->max_mr,
		.max_pd = INT32_MAX,
		.max_qp_rd_atom = (int)is->reads,
		.max_res_rd_atom =
			(int)weft_min(is->reads * is->max_qp, INT32_MAX),
		.max_qp_init_rd_atom = (int)is->reads,
		.atomic_cap = is->atomics == HCA_ATOMICS_NONE ? IBV_ATOMIC_NONE
							      : IBV_ATOMIC_HCA,
		.max_ah = INT32_MAX,
		.max_srq = is->max_srq_wr ? INT32_MAX : 0,
		.max_srq_wr = (int)is->max_srq_wr,
		.max_srq_sge = is->max_srq_wr ? HCA_SGES : 0,
		.max_pkeys = HCA_PKEYS,
		.phys_port_cnt = (uint8_t)is->port_count,
	};
	return 0;
}

static int pkey_count(const struct hca_port *port)
{
	return port->roce ? 1 : HCA_PKEYS;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t number,
		    struct _compat_ibv_port_attr *out)
{
	static const enum ibv_port_state states[] = {
		[HCA_ACTIVE] = IBV_PORT_ACTIVE,
		[HCA_DOWN] = IBV_PORT_DOWN,
		[HCA_INIT] = IBV_PORT_INIT,
	};
	const struct hca_port *port = port_of(CONTEXT(context), number);
	const struct hca_request request = { .command = HCA_PORT_STATE,
					     .id = number };
	const int state = command(CONTEXT(context), &request, -1);
	struct ibv_port_attr attr = {
		.state = states[state],
		.max_mtu = IBV_MTU_4096,
		.active_mtu = (enum ibv_mtu)(__builtin_ctzll(port->mtu) - 7),
		.gid_tbl_len = HCA_GIDS,
		.max_msg_sz = (uint32_t)CONTEXT(context)->is->max_msg,
		.pkey_tbl_len = (uint16_t)pkey_count(port),
		.lid = (uint16_t)port->lid,
		.sm_lid = !port->roce,
		.phys_state = state == HCA_DOWN ? PHYS_POLLING : PHYS_LINK_UP,
		.link_layer = port->roce ? IBV_LINK_LAYER_ETHERNET
					 : IBV_LINK_LAYER_INFINIBAND,
		.flags = port->grh || port->roce ? IBV_QPF_GRH_REQUIRED : 0,
	};

	encode_speed(port->speed, &attr);
	/* The old struct ends there. */
	memcpy(out, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t number,
		      uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	const struct hca_port *port = port_of(CONTEXT(context), number);

	if (flags || size < sizeof(*entry) || index >= HCA_GIDS)
		return EINVAL;
	if (!port->gids[index].valid)
		return ENODATA;
	*entry = (struct ibv_gid_entry){ .gid = port->gids[index].gid,
					 .gid_index = index,
					 .port_num = number,
					 .gid_type = port->gids[index].type };
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context,
			     struct ibv_gid_entry *entries, size_t max,
			     uint32_t flags, size_t size)
{
	size_t count = 0;

	if (flags || size != sizeof(*entries))
		return -EINVAL;
	for (uint32_t i = 0; i < CONTEXT(context)->is->port_count * HCA_GIDS;
	     i++) {
		struct ibv_gid_entry entry;

		if (ibv_query_gid_ex(context, 1 + i / HCA_GIDS, i % HCA_GIDS,
				     &entry, 0))
			continue;
		if (count == max)
			return -EINVAL;
		entries[count++] = entry;
	}
	return (ssize_t)count;
}

/* A hole reads as zero. */
int ibv_query_gid(struct ibv_context *context, uint8_t number, int index,
		  union ibv_gid *gid)
{
	if (index < 0 || index >= HCA_GIDS)
		return -1;
	*gid = port_of(CONTEXT(context), number)->gids[index].gid;
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index,
		   __be16 *pkey)
{
	const struct hca_port *port = port_of(CONTEXT(context), number);

	if (index < 0 || index >= pkey_count(port))
		return -1;
	*pkey = htobe16(port->pkeys[index]);
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t number, __be16 pkey)
{
	__be16 entry;

	for (int i = 0; !ibv_query_pkey(context, number, i, &entry); i++)
		if (entry == pkey)
			return i;
	return -1;
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode,
			       uint32_t flags)
{
	(void)qp, (void)opcode, (void)flags;
	return 0;
}
