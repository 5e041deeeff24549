// SPDX-License-Identifier: BSD-3-Clause
/* Sends, in all four modes. */
#include "mpi/pml/pml.h"

/*
 * A send's arguments. With them in a struct, the fast path need not keep them
 * in registers across weft_try_send() in case the slow path needs them.
 */
struct send {
	const void *buf;
	size_t count;
	ompi_datatype_t *type;
	ompi_communicator_t *comm;
	int dst;
	int tag;
	mca_pml_base_send_mode_t mode;
};

static inline int init_send_args(struct weft_send_args *args,
				 const struct send *send)
{
	const bool sync = send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS;

	*args = (struct weft_send_args){
		.size = sizeof(*args),
		.tag = weft_pml_tag(send->comm, send->tag),
		.flags = sync ? WEFT_SEND_SYNC : 0,
		.data = (uint32_t)send->comm->c_my_rank,
	};
	return weft_pml_peer(send->comm, send->dst, &args->peer);
}

static inline void describe_buffer(struct weft_pml_buffer *buffer,
				   const struct send *send)
{
	weft_pml_describe(buffer, send->buf, send->count, send->type, true);
}

static struct weft_pml_request *new_request(const struct send *send)
{
	struct weft_pml_request *request = weft_pml_request_new(
		MCA_PML_REQUEST_SEND, send->buf, send->count, send->type,
		send->dst, send->tag, send->comm);

	if (OPAL_LIKELY(request))
		request->mode = send->mode;
	return request;
}

static inline int post_send(struct weft_send_args *args,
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
				post_send(args, &request->buffer, &request->op),
				&done, args->peer);
}

/*
 * An internal request sends the copy and is freed when that completes, so the
 * caller's send is complete at once.
 */
static int send_buffered(const struct send *send)
{
	struct weft_pml_request *request = new_request(send);
	ompi_request_t *handle;
	struct weft_send_args args;
	int err;

	if (!request)
		return OMPI_ERR_OUT_OF_RESOURCE;
	handle = &request->base.req_ompi;
	err = init_send_args(&args, send);
	if (!err) {
		describe_buffer(&request->buffer, send);
		err = request->buffer.len ? weft_pml_bsend_copy(request)
					  : OMPI_SUCCESS;
	}
	if (!err) {
		args.flags = WEFT_BLOCKING;
		post_request(request, &args);
		err = handle->req_status.MPI_ERROR;
	}
	ompi_request_free(&handle);
	return err;
}

WEFT_MPI_NOINLINE static int send_and_wait(const struct send *send)
{
	opal_convertor_t convertor;
	struct weft_pml_buffer buffer;
	struct weft_send_args args;
	struct weft_pml_call call;
	int result;

	if (OPAL_UNLIKELY(send->mode == MCA_PML_BASE_SEND_BUFFERED))
		return send_buffered(send);
	result = init_send_args(&args, send);
	if (OPAL_UNLIKELY(result))
		return result;
	args.flags |= WEFT_BLOCKING;
	buffer.convertor = &convertor;
	describe_buffer(&buffer, send);
	weft_pml_retain(send->comm, send->type);
	weft_pml_call_init(&call);
	result = post_send(&args, &buffer, &call.op);
	if (OPAL_UNLIKELY(result != WEFT_DONE)) {
		weft_pml_call_wait(&call, result, args.peer);
		result = weft_pml_status(&call.completion, 0, send->dst,
					 send->tag, MPI_STATUS_IGNORE);
	}
	weft_pml_buffer_release(&buffer);
	weft_pml_unretain(send->comm, send->type);
	return result;
}

/* The fast path. Return: whether it was sent, with no request or wait. */
static inline bool try_send(const struct send *send)
{
	const ompi_communicator_t *comm = send->comm;

	return OPAL_LIKELY(send->mode == MCA_PML_BASE_SEND_STANDARD &&
			   weft_mpi_contiguous(send->type, send->count)) &&
	       weft_try_send(
		       weft_mpi_worker, weft_pml_known_peer(comm, send->dst),
		       weft_pml_tag(comm, send->tag), (uint32_t)comm->c_my_rank,
		       weft_mpi_first_byte(send->buf, send->type),
		       send->count * send->type->super.size);
}

int weft_pml_send(const void *buf, size_t count, ompi_datatype_t *type, int dst,
		  int tag, mca_pml_base_send_mode_t mode,
		  ompi_communicator_t *comm)
{
	const struct send send = { buf, count, type, comm, dst, tag, mode };

	return OPAL_LIKELY(try_send(&send)) ? OMPI_SUCCESS
					    : send_and_wait(&send);
}

static int start_request(struct weft_pml_request *request,
			 const struct send *send)
{
	struct weft_send_args args;
	int err;

	if (OPAL_UNLIKELY(send->mode == MCA_PML_BASE_SEND_BUFFERED)) {
		struct weft_completion done = { 0 };

		err = send_buffered(send);
		if (err)
			return err;
		weft_pml_request_activate(request);
		weft_pml_request_posted(request, WEFT_DONE, &done, 0);
		return OMPI_SUCCESS;
	}
	err = init_send_args(&args, send);
	if (OPAL_UNLIKELY(err))
		return err;
	describe_buffer(&request->buffer, send);
	if (OPAL_UNLIKELY(send->dst == send->comm->c_my_rank) &&
	    OMPI_COMM_IS_INTRA(send->comm))
		weft_pml_self_track(request, args.peer);
	post_request(request, &args);
	return OMPI_SUCCESS;
}

int weft_pml_start_send(struct weft_pml_request *request)
{
	const mca_pml_base_request_t *base = &request->base;
	const struct send send = {
		base->req_addr, base->req_count, base->req_datatype,
		base->req_comm, base->req_peer,	 base->req_tag,
		request->mode,
	};

	return start_request(request, &send);
}

WEFT_MPI_NOINLINE static int begin_send(const struct send *send,
					ompi_request_t **out)
{
	struct weft_pml_request *request = new_request(send);
	int err;

	if (OPAL_UNLIKELY(!request))
		return OMPI_ERR_OUT_OF_RESOURCE;
	*out = &request->base.req_ompi;
	err = start_request(request, send);
	if (OPAL_UNLIKELY(err))
		ompi_request_free(out);
	return err;
}

int weft_pml_isend(const void *buf, size_t count, ompi_datatype_t *type,
		   int dst, int tag, mca_pml_base_send_mode_t mode,
		   ompi_communicator_t *comm, ompi_request_t **out)
{
	const struct send send = { buf, count, type, comm, dst, tag, mode };

	if (OPAL_UNLIKELY(!try_send(&send)))
		return begin_send(&send, out);
	*out = &ompi_request_empty;
	return OMPI_SUCCESS;
}

int weft_pml_isend_init(const void *buf, size_t count, ompi_datatype_t *type,
			int dst, int tag, mca_pml_base_send_mode_t mode,
			ompi_communicator_t *comm, ompi_request_t **out)
{
	const struct send send = { buf, count, type, comm, dst, tag, mode };

	return weft_pml_request_persist(new_request(&send), out);
}
