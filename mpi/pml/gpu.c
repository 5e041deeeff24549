// SPDX-License-Identifier: BSD-3-Clause
/* Packing a buffer in GPU memory, for a buffered send. */
#include "mpi/pml/pml.h"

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
