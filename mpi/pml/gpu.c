// SPDX-License-Identifier: BSD-3-Clause
/*
 * Derived datatypes in GPU memory. Open MPI's convertor would copy them element
 * by element, or with the CPU, so they are described to weft as a strided
 * layout or an iovec list instead.
 */
#include "mpi/pml/pml.h"

#include "opal/datatype/opal_datatype_internal.h"

enum {
	MIN_SEGMENTS = 64
};

/*
 * Return: whether @count of @type are equal blocks at a constant stride. If so,
 * @layout has the block size and the stride.
 */
static bool is_strided(const opal_datatype_t *type, size_t count,
		       struct weft_layout *layout)
{
	const ddt_elem_desc_t *blocks = &type->opt_desc.desc->elem;
	const ptrdiff_t extent = type->ub - type->lb;

	if (type->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) {
		layout->block = type->size;
		layout->stride = extent;
		return true;
	}
	if (type->opt_desc.used != 1 ||
	    !(blocks->common.flags & OPAL_DATATYPE_FLAG_DATA) ||
	    blocks->disp != type->true_lb)
		return false;
	layout->block = type->size / blocks->count;
	layout->stride = blocks->extent;
	return count == 1 || extent == blocks->count * blocks->extent;
}

/*
 * If allocation fails, the list is shorter than the message, and weft rejects
 * the operation.
 */
static void list_segments(opal_convertor_t *convertor,
			  struct weft_layout *layout)
{
	struct iovec *segments = NULL;

	for (int done = 0; !done;) {
		const size_t room = layout->iov_count + MIN_SEGMENTS;
		uint32_t count = room < INT32_MAX ? (uint32_t)room : INT32_MAX;
		size_t len;

		segments = reallocarray(segments, layout->iov_count + count,
					sizeof(*segments));
		if (!segments)
			return;
		done = opal_convertor_raw(
			convertor, segments + layout->iov_count, &count, &len);
		layout->iov = segments;
		layout->iov_count += count;
	}
}

void weft_pml_gpu_layout(struct weft_pml_buffer *buffer, size_t count,
			 const ompi_datatype_t *type)
{
	struct weft_layout *layout = &buffer->stream;

	*layout = (struct weft_layout){ .size = sizeof(*layout),
					.kind = WEFT_LAYOUT_STRIDED };
	if (is_strided(&type->super, count, layout))
		return;
	layout->kind = WEFT_LAYOUT_IOV;
	list_segments(buffer->convertor, layout);
}

/* Copy by sending @buffer to ourselves, so that weft does the GPU copies. */
static int send_to_self(const struct weft_pml_buffer *buffer, void *to,
			weft_peer_t self, uint64_t tag)
{
	struct weft_pml_call out = { 0 }, in;
	weft_op_t receive;
	const struct weft_send_args send = {
		.size = sizeof(send),
		.peer = self,
		.tag = tag,
		.buf = buffer->base,
		.len = buffer->len,
		.layout = buffer->layout,
		.context = &out.op,
	};
	const struct weft_recv_args recv = {
		.size = sizeof(recv),
		.peer = self,
		.tag = tag,
		.buf = to,
		.len = buffer->len,
		.context = &in.op,
		.op = &receive,
	};
	int result;

	weft_pml_call_init(&in);
	weft_pml_call_init(&out);
	result = weft_recv_ex(weft_mpi_worker, &recv);
	if (result < 0)
		return result;
	weft_pml_call_wait(&out, weft_send_ex(weft_mpi_worker, &send), self);
	if (out.completion.status)
		weft_cancel(weft_mpi_worker, receive);
	weft_pml_call_wait(&in, result, self);
	return out.completion.status ? out.completion.status
				     : in.completion.status;
}

int weft_pml_gpu_pack(const struct weft_pml_buffer *buffer, void *to)
{
	const uint64_t tag = weft_pml_private_tag();
	weft_peer_t self;
	int err = weft_mpi_peer(ompi_proc_local(), &self);

	if (err)
		return err;
	err = send_to_self(buffer, to, self, tag);
	return err ? weft_mpi_error(err, self) : OMPI_SUCCESS;
}
