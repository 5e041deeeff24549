// SPDX-License-Identifier: BSD-3-Clause
/* Sends, in all four modes. */
#include "mpi/pml/pml.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"

static inline int address(struct weft_send_args *args, int dst, int tag,
			  mca_pml_base_send_mode_t mode,
			  ompi_communicator_t *comm)
{
	*args = (struct weft_send_args){
		.size = sizeof(*args),
		.tag = weft_pml_tag(comm, tag),
		.flags = mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? WEFT_SEND_SYNC
							       : 0,
		.data = (uint32_t)comm->c_my_rank,
	};
	return weft_pml_peer(comm, dst, &args->peer);
}

static inline int post(struct weft_send_args *args,
		       const struct weft_pml_buffer *buffer,
		       struct weft_mpi_op *op)
{
	args->buf = buffer->base;
	args->len = buffer->len;
	args->layout = buffer->layout;
	args->context = op;
	return weft_send_ex(weft_mpi_worker, args);
}

static void post_request(struct weft_pml_request *request,
			 struct weft_send_args *args)
{
	struct weft_completion done = { .len = request->buffer.len };

	args->op = &request->handle;
	weft_pml_request_activate(request);
	weft_pml_request_posted(request,
				post(args, &request->buffer, &request->op),
				&done, args->peer);
}

/* Move the message into the attached buffer, and describe that instead. */
static int copy_aside(struct weft_pml_request *request)
{
	struct weft_pml_buffer *buffer = &request->buffer;
	void *space = mca_pml_base_bsend_request_alloc_buf(buffer->len);
	int err = OMPI_SUCCESS;

	/* A failed attempt runs progress, which may have made room. */
	if (!space)
		space = mca_pml_base_bsend_request_alloc_buf(buffer->len);
	if (!space)
		err = MPI_ERR_BUFFER;
	else if (buffer->layout && buffer->layout->pack)
		buffer->layout->pack(buffer->convertor, 0, space, buffer->len);
	else if (buffer->layout || weft_pml_on_gpu(buffer))
		err = weft_pml_copy_out(buffer, space);
	else
		memcpy(space, buffer->base, buffer->len);
	weft_pml_release(buffer);
	if (!err)
		buffer->base = request->bsend_space = space;
	else if (space)
		mca_pml_base_bsend_request_free(space);
	return err;
}

/* A request that nobody holds carries the copy, so the caller is done. */
static int send_buffered(const void *buf, size_t count, ompi_datatype_t *type,
			 int dst, int tag, ompi_communicator_t *comm)
{
	struct weft_pml_request *carrier = weft_pml_request_new(
		MCA_PML_REQUEST_SEND, buf, count, type, dst, tag, comm);
	ompi_request_t *handle;
	struct weft_send_args args;
	int err;

	if (!carrier)
		return OMPI_ERR_OUT_OF_RESOURCE;
	handle = &carrier->base.req_ompi;
	err = address(&args, dst, tag, MCA_PML_BASE_SEND_BUFFERED, comm);
	if (!err) {
		weft_pml_describe(&carrier->buffer, buf, count, type, true);
		err = carrier->buffer.len ? copy_aside(carrier) : OMPI_SUCCESS;
	}
	if (!err) {
		args.flags = WEFT_BLOCKING;
		post_request(carrier, &args);
		err = handle->req_status.MPI_ERROR;
	}
	ompi_request_free(&handle);
	return err;
}

WEFT_PML_APART static int send_and_wait(const void *buf, size_t count,
					ompi_datatype_t *type, int dst, int tag,
					mca_pml_base_send_mode_t mode,
					ompi_communicator_t *comm)
{
	opal_convertor_t convertor;
	struct weft_pml_buffer buffer;
	struct weft_send_args args;
	struct weft_pml_call call;
	int result;

	if (OPAL_UNLIKELY(mode == MCA_PML_BASE_SEND_BUFFERED))
		return send_buffered(buf, count, type, dst, tag, comm);
	result = address(&args, dst, tag, mode, comm);
	if (OPAL_UNLIKELY(result))
		return result;
	args.flags |= WEFT_BLOCKING;
	buffer.convertor = &convertor;
	weft_pml_describe(&buffer, buf, count, type, true);
	weft_pml_retain(comm, type);
	weft_pml_call_init(&call);
	result = post(&args, &buffer, &call.op);
	if (OPAL_UNLIKELY(result != WEFT_DONE)) {
		weft_pml_call_wait(&call, result, args.peer);
		result =
			weft_pml_status(&call.completion, 0, MPI_STATUS_IGNORE);
	}
	weft_pml_release(&buffer);
	weft_pml_let_go(comm, type);
	return result;
}

/* Return: whether it has left, with no request and no wait. */
static inline bool send_at_once(const void *buf, size_t count,
				const ompi_datatype_t *type, int dst, int tag,
				mca_pml_base_send_mode_t mode,
				const ompi_communicator_t *comm)
{
	return OPAL_LIKELY(mode == MCA_PML_BASE_SEND_STANDARD &&
			   weft_pml_contiguous(type, count)) &&
	       weft_try_send(weft_mpi_worker,
			     atomic_load_explicit(&comm->c_pml_comm->peers[dst],
						  memory_order_relaxed),
			     weft_pml_tag(comm, tag), (uint32_t)comm->c_my_rank,
			     weft_pml_first_byte(buf, type),
			     count * type->super.size);
}

int weft_pml_send(const void *buf, size_t count, ompi_datatype_t *type, int dst,
		  int tag, mca_pml_base_send_mode_t mode,
		  ompi_communicator_t *comm)
{
	if (send_at_once(buf, count, type, dst, tag, mode, comm))
		return OMPI_SUCCESS;
	return send_and_wait(buf, count, type, dst, tag, mode, comm);
}

int weft_pml_start_send(struct weft_pml_request *request)
{
	const mca_pml_base_request_t *base = &request->base;
	struct weft_completion done = { 0 };
	struct weft_send_args args;
	int err;

	if (OPAL_UNLIKELY(request->mode == MCA_PML_BASE_SEND_BUFFERED)) {
		err = send_buffered(base->req_addr, base->req_count,
				    base->req_datatype, base->req_peer,
				    base->req_tag, base->req_comm);
		if (err)
			return err;
		weft_pml_request_activate(request);
		weft_pml_request_posted(request, WEFT_DONE, &done, 0);
		return OMPI_SUCCESS;
	}
	err = address(&args, base->req_peer, base->req_tag, request->mode,
		      base->req_comm);
	if (OPAL_UNLIKELY(err))
		return err;
	weft_pml_describe(&request->buffer, base->req_addr, base->req_count,
			  base->req_datatype, true);
	post_request(request, &args);
	return OMPI_SUCCESS;
}

WEFT_PML_APART static int begin_send(const void *buf, size_t count,
				     ompi_datatype_t *type, int dst, int tag,
				     mca_pml_base_send_mode_t mode,
				     ompi_communicator_t *comm,
				     ompi_request_t **out)
{
	struct weft_pml_request *request = weft_pml_request_new(
		MCA_PML_REQUEST_SEND, buf, count, type, dst, tag, comm);

	if (OPAL_UNLIKELY(!request))
		return OMPI_ERR_OUT_OF_RESOURCE;
	request->mode = mode;
	return weft_pml_request_publish(request, weft_pml_start_send(request),
					out);
}

int weft_pml_isend(const void *buf, size_t count, ompi_datatype_t *type,
		   int dst, int tag, mca_pml_base_send_mode_t mode,
		   ompi_communicator_t *comm, ompi_request_t **out)
{
	if (!send_at_once(buf, count, type, dst, tag, mode, comm))
		return begin_send(buf, count, type, dst, tag, mode, comm, out);
	*out = &ompi_request_empty;
	return OMPI_SUCCESS;
}

int weft_pml_isend_init(const void *buf, size_t count, ompi_datatype_t *type,
			int dst, int tag, mca_pml_base_send_mode_t mode,
			ompi_communicator_t *comm, ompi_request_t **out)
{
	struct weft_pml_request *request = weft_pml_request_new(
		MCA_PML_REQUEST_SEND, buf, count, type, dst, tag, comm);

	if (request)
		request->mode = mode;
	return weft_pml_request_persist(request, out);
}
