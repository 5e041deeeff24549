// SPDX-License-Identifier: BSD-3-Clause
/* The table of commands, and those about a device, its memory and its routes.
 */
#include "kernel.h"

enum {
	MELLANOX = 0x2c9,
	CONNECTX_6 = 4123,
};

void *object_at(const struct file *file, uint32_t id)
{
	void *found = find_object(CONTEXT(file->context), id, 0);

	REQUIRE(found, "there is no object with the handle %u", id);
	return found;
}

#define SAME(field) .field = attr.field

static int query_device(struct file *file, const void *in, void *out)
{
	struct ibv_device_attr attr;

	(void)in;
	ibv_query_device(file->context, &attr);
	*(struct ib_uverbs_query_device_resp *)out =
		(struct ib_uverbs_query_device_resp){
			.vendor_id = MELLANOX,
			.vendor_part_id = CONNECTX_6,
			SAME(node_guid),
			SAME(sys_image_guid),
			SAME(max_mr_size),
			SAME(page_size_cap),
			SAME(device_cap_flags),
			SAME(max_qp),
			SAME(max_qp_wr),
			SAME(max_sge),
			SAME(max_sge_rd),
			SAME(max_cq),
			SAME(max_cqe),
			SAME(max_mr),
			SAME(max_pd),
			SAME(max_qp_rd_atom),
			SAME(max_res_rd_atom),
			SAME(max_qp_init_rd_atom),
			SAME(atomic_cap),
			SAME(max_ah),
			SAME(max_srq),
			SAME(max_srq_wr),
			SAME(max_srq_sge),
			SAME(max_pkeys),
			SAME(phys_port_cnt),
		};
	return 0;
}

static int query_port(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_query_port *asked = in;
	struct ibv_port_attr attr;

	ibv_query_port(file->context, asked->port_num, &attr);
	*(struct ib_uverbs_query_port_resp *)out =
		(struct ib_uverbs_query_port_resp){
			SAME(state),	    SAME(max_mtu),
			SAME(active_mtu),   SAME(gid_tbl_len),
			SAME(max_msg_sz),   SAME(pkey_tbl_len),
			SAME(lid),	    SAME(sm_lid),
			SAME(phys_state),   SAME(link_layer),
			SAME(flags),	    SAME(active_width),
			SAME(active_speed),
		};
	return 0;
}

static int alloc_pd(struct file *file, const void *in, void *out)
{
	struct ib_uverbs_alloc_pd_resp *answer = out;

	(void)in;
	answer->pd_handle = OBJECT(pd, ibv_alloc_pd(file->context))->id;
	return 0;
}

static int dealloc_pd(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_dealloc_pd *asked = in;

	(void)out;
	return ibv_dealloc_pd(object_at(file, asked->pd_handle));
}

static int reg_mr(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_reg_mr *asked = in;
	struct ib_uverbs_reg_mr_resp *answer = out;
	struct ibv_mr *mr =
		ibv_reg_mr_iova2(object_at(file, asked->pd_handle),
				 (void *)(uintptr_t)asked->start, asked->length,
				 asked->hca_va, asked->access_flags);

	if (!mr)
		return errno;
	answer->mr_handle = OBJECT(mr, mr)->id;
	answer->lkey = mr->lkey;
	answer->rkey = mr->rkey;
	return 0;
}

static int dereg_mr(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_dereg_mr *asked = in;

	(void)out;
	return ibv_dereg_mr(object_at(file, asked->mr_handle));
}

/* Only on RoCE. The fabric routes by GID, so the MAC address is left at 0. */
static int create_ah(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_create_ah *asked = in;
	const struct ib_uverbs_ah_attr attr = asked->attr;
	struct ib_uverbs_create_ah_resp *answer = out;
	struct ibv_ah_attr route = {
		.grh = { .flow_label = attr.grh.flow_label,
			 .sgid_index = attr.grh.sgid_index,
			 .hop_limit = attr.grh.hop_limit,
			 .traffic_class = attr.grh.traffic_class },
		SAME(dlid),
		SAME(sl),
		SAME(is_global),
		SAME(port_num),
	};
	struct ibv_ah *ah;

	memcpy(route.grh.dgid.raw, attr.grh.dgid, sizeof(attr.grh.dgid));
	ah = ibv_create_ah(object_at(file, asked->pd_handle), &route);
	if (!ah)
		return errno;
	answer->ah_handle = OBJECT(ah, ah)->id;
	return 0;
}

static int destroy_ah(struct file *file, const void *in, void *out)
{
	const struct ib_uverbs_destroy_ah *asked = in;

	(void)out;
	return ibv_destroy_ah(object_at(file, asked->ah_handle));
}

static command_handler *const handlers[] = {
	[IB_USER_VERBS_CMD_QUERY_DEVICE] = query_device,
	[IB_USER_VERBS_CMD_QUERY_PORT] = query_port,
	[IB_USER_VERBS_CMD_ALLOC_PD] = alloc_pd,
	[IB_USER_VERBS_CMD_DEALLOC_PD] = dealloc_pd,
	[IB_USER_VERBS_CMD_CREATE_AH] = create_ah,
	[IB_USER_VERBS_CMD_DESTROY_AH] = destroy_ah,
	[IB_USER_VERBS_CMD_REG_MR] = reg_mr,
	[IB_USER_VERBS_CMD_DEREG_MR] = dereg_mr,
	[IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL] = create_channel,
	[IB_USER_VERBS_CMD_CREATE_CQ] = create_cq,
	[IB_USER_VERBS_CMD_DESTROY_CQ] = destroy_cq,
	[IB_USER_VERBS_CMD_CREATE_QP] = create_qp,
	[IB_USER_VERBS_CMD_QUERY_QP] = query_qp,
	[IB_USER_VERBS_CMD_MODIFY_QP] = modify_qp,
	[IB_USER_VERBS_CMD_DESTROY_QP] = destroy_qp,
	[IB_USER_VERBS_CMD_CREATE_SRQ] = create_srq,
	[IB_USER_VERBS_CMD_MODIFY_SRQ] = modify_srq,
	[IB_USER_VERBS_CMD_QUERY_SRQ] = query_srq,
	[IB_USER_VERBS_CMD_DESTROY_SRQ] = destroy_srq,
};

/* A command that has an answer begins with where to put it. */
int obey(struct file *file, const struct ib_uverbs_cmd_hdr *header)
{
	const void *in = header + 1;
	void *out = NULL;

	if (header->command >= WEFT_COUNT(handlers) ||
	    !handlers[header->command])
		return EOPNOTSUPP;
	if (!file->context)
		return EINVAL;
	REQUIRE(file->pid == getpid(),
		"a forked child uses its parent's device");
	if (header->out_words)
		out = memset((void *)(uintptr_t) * (const uint64_t *)in, 0,
			     header->out_words * sizeof(uint32_t));
	return handlers[header->command](file, in, out);
}
