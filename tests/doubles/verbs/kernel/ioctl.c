// SPDX-License-Identifier: BSD-3-Clause
/*
 * The few methods that exist only as ioctls. Without the first, libibverbs
 * would drop IBV_ACCESS_RELAXED_ORDERING. For the rest it turns to write().
 */
#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/mman.h>

#include "kernel.h"

static struct ib_uverbs_attr *attribute(struct ib_uverbs_ioctl_hdr *call,
					uint16_t id)
{
	for (int i = 0; i < call->num_attrs; i++)
		if (call->attrs[i].attr_id == id)
			return &call->attrs[i];
	breach("an ioctl lacks the attribute %#x", id);
}

/* Handles, and values of up to 8 bytes, are in the attribute itself. */
static uint64_t input(struct ib_uverbs_ioctl_hdr *call, uint16_t id)
{
	return attribute(call, id)->data;
}

static void output(struct ib_uverbs_ioctl_hdr *call, uint16_t id,
		   const void *bytes, size_t len)
{
	struct ib_uverbs_attr *attr = attribute(call, id);

	memcpy((void *)(uintptr_t)attr->data, bytes, weft_min(len, attr->len));
	attr->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

/* From here on the descriptor is that of the UARs, for the driver to map. */
static int open_context(struct file *file)
{
	const int uar = memfd_create("hca-doorbells", MFD_CLOEXEC);

	if (uar < 0)
		return errno;
	file->context = ibv_open_device(&file->device->ibv);
	if (!file->context) {
		const int err = errno;

		close(uar);
		return err;
	}
	REQUIRE(!ftruncate(uar, (off_t)hca_uar_bytes()) &&
			dup3(uar, file->fd, O_CLOEXEC) >= 0,
		"cannot make the doorbells: %m");
	command(CONTEXT(file->context),
		&(struct hca_request){ .command = HCA_MLX5_START }, uar);
	close(uar);
	return 0;
}

static int get_context(struct file *file, struct ib_uverbs_ioctl_hdr *call)
{
	const struct hca_device *is = &file->device->is;
	const uint64_t support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
	const uint32_t vectors = is->vectors;
	const struct mlx5_ib_alloc_ucontext_resp driver = {
		.qp_tab_size = 1 << 18,
		.bf_reg_size = HCA_BLUEFLAME_BYTES,
		.tot_bfregs = 16,
		.cache_line_size = 64,
		.max_sq_desc_sz = HCA_INLINE,
		.max_rq_desc_sz = 512,
		.max_send_wqebb = 1 << 15,
		.max_recv_wr = 1 << 15,
		.max_srq_recv_wr = is->max_srq_wr,
		.num_ports = is->port_count,
		.response_length = sizeof(driver),
		.cqe_version = 1,
		.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
		.log_uar_size = __builtin_ctz(getpagesize()),
		.num_uars_per_page = 1,
		/* Two a page, and the driver takes a page more than this
		   allows. */
		.num_dyn_bfregs = 2 * (HCA_DYNAMIC_UARS - 1),
	};

	if (file->context)
		return EINVAL;
	output(call, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, &vectors,
	       sizeof(vectors));
	output(call, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, &support,
	       sizeof(support));
	output(call, UVERBS_ATTR_UHW_OUT, &driver, sizeof(driver));
	return open_context(file);
}

/* libibverbs closes it. */
static int hand_over_events(struct file *file, struct ib_uverbs_ioctl_hdr *call)
{
	attribute(call, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE)->data_s64 =
		file->context->async_fd;
	file->context->async_fd = -1;
	return 0;
}

static int reg_dmabuf_mr(struct file *file, struct ib_uverbs_ioctl_hdr *call)
{
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(
		object_at(file,
			  input(call, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE)),
		input(call, UVERBS_ATTR_REG_DMABUF_MR_OFFSET),
		input(call, UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
		input(call, UVERBS_ATTR_REG_DMABUF_MR_IOVA),
		(int)input(call, UVERBS_ATTR_REG_DMABUF_MR_FD),
		(int)input(call, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS));

	if (!mr)
		return errno;
	attribute(call, UVERBS_ATTR_REG_DMABUF_MR_HANDLE)->data =
		OBJECT(mr, mr)->id;
	output(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, &mr->lkey,
	       sizeof(mr->lkey));
	output(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, &mr->rkey,
	       sizeof(mr->rkey));
	return 0;
}

int obey_ioctl(struct file *file, struct ib_uverbs_ioctl_hdr *call)
{
	const uint16_t object = call->object_id, method = call->method_id;

	if (object == UVERBS_OBJECT_DEVICE &&
	    method == UVERBS_METHOD_GET_CONTEXT)
		return get_context(file, call);
	if (!file->context)
		return EPROTONOSUPPORT;
	if (object == UVERBS_OBJECT_ASYNC_EVENT &&
	    method == UVERBS_METHOD_ASYNC_EVENT_ALLOC)
		return hand_over_events(file, call);
	if (object == UVERBS_OBJECT_MR && method == UVERBS_METHOD_REG_DMABUF_MR)
		return reg_dmabuf_mr(file, call);
	return EPROTONOSUPPORT;
}
