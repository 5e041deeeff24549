// SPDX-License-Identifier: BSD-3-Clause
/* Receives, matched ones included. */
#include "mpi/pml/pml.h"

/*
 * The last blocking receive found its message waiting. Then the next is likely
 * to, and weft_try_recv() would only decline. It is a hint, so races are
 * harmless.
 */
static atomic_bool behind;

static inline int post_recv(struct weft_recv_args args,
			    const struct weft_pml_buffer *buffer,
			    struct weft_mpi_op *op,
			    struct weft_completion *result)
{
	args.buf = buffer->base;
	args.len = buffer->len;
	args.layout = buffer->layout;
	args.context = op;
	args.result = result;
	return weft_recv_ex(weft_mpi_worker, &args);
}

/* Takes over a reference to @comm. */
static inline int recv_and_wait(struct weft_recv_args args, void *buf,
				size_t count, ompi_datatype_t *type, int src,
				int tag, ompi_communicator_t *comm,
				ompi_status_public_t *status)
{
	opal_convertor_t convertor;
	struct weft_pml_buffer buffer;
	struct weft_pml_call call;

	args.flags = WEFT_BLOCKING;
	buffer.convertor = &convertor;
	weft_pml_describe(&buffer, buf, count, type, false);
	weft_pml_retain_type(type);
	weft_pml_call_init(&call);
	weft_pml_call_wait(&call,
			   post_recv(args, &buffer, &call.op, &call.completion),
			   args.peer);
	weft_pml_buffer_release(&buffer);
	weft_pml_unretain(comm, type);
	return weft_pml_status(&call.completion, call.completion.len, src, tag,
			       status);
}

static inline void post_request(struct weft_pml_request *request,
				struct weft_recv_args args, void *buf,
				size_t count, ompi_datatype_t *type)
{
	struct weft_completion result;

	args.op = &request->handle;
	weft_pml_describe(&request->buffer, buf, count, type, false);
	weft_pml_request_activate(request);
	weft_pml_request_posted(
		request,
		post_recv(args, &request->buffer, &request->op, &result),
		&result, args.peer);
}

/* Takes over a reference to @comm. */
WEFT_MPI_HOT WEFT_MPI_NOINLINE static int
recv_slow(void *buf, size_t count, ompi_datatype_t *type, int src, int tag,
	  ompi_communicator_t *comm, ompi_status_public_t *status)
{
	struct weft_recv_args args;
	const int err = weft_pml_init_recv_args(&args, src, tag, comm);

	if (OPAL_LIKELY(!err))
		return recv_and_wait(args, buf, count, type, src, tag, comm,
				     status);
	OBJ_RELEASE(comm);
	return err;
}

/* recv_slow() for a predefined, contiguous type, which needs no description. */
WEFT_MPI_HOT WEFT_MPI_NOINLINE static int
recv_contiguous(void *buf, size_t len, int src, int tag,
		ompi_communicator_t *comm, ompi_status_public_t *status)
{
	struct weft_recv_args args;
	struct weft_pml_call call;
	int result = weft_pml_init_recv_args(&args, src, tag, comm);

	if (OPAL_UNLIKELY(result)) {
		OBJ_RELEASE(comm);
		return result;
	}
	args.flags = WEFT_BLOCKING;
	args.buf = buf;
	args.len = len;
	args.context = &call.op;
	args.result = &call.completion;
	weft_pml_call_init(&call);
	result = weft_recv_ex(weft_mpi_worker, &args);
	atomic_store_explicit(&behind, result == WEFT_DONE,
			      memory_order_relaxed);
	if (result != WEFT_DONE)
		weft_pml_call_wait(&call, result, args.peer);
	OBJ_RELEASE(comm);
	return weft_pml_status(&call.completion, call.completion.len, src, tag,
			       status);
}

WEFT_MPI_HOT int weft_pml_recv(void *buf, size_t count, ompi_datatype_t *type,
			       int src, int tag, ompi_communicator_t *comm,
			       ompi_status_public_t *status)
{
	const weft_peer_t peer = weft_pml_plain_peer(type, src, tag, comm);
	struct weft_pml_call call;

	if (peer &&
	    weft_try_take(weft_mpi_worker, peer, weft_pml_tag(comm, tag), buf,
			  count * type->super.size, &call.completion))
		return weft_pml_status(&call.completion, call.completion.len,
				       src, tag, status);
	/* Once the receive is posted, another thread may free @comm. */
	OBJ_RETAIN(comm);
	weft_pml_call_init(&call);
	if (!peer || atomic_load_explicit(&behind, memory_order_relaxed) ||
	    !weft_try_recv(weft_mpi_worker, peer, weft_pml_tag(comm, tag), buf,
			   count * type->super.size, &call.op))
		return weft_pml_is_plain_type(type)
			       ? recv_contiguous(buf, count * type->super.size,
						 src, tag, comm, status)
			       : recv_slow(buf, count, type, src, tag, comm,
					   status);
	weft_pml_call_wait(&call, WEFT_PENDING, peer);
	OBJ_RELEASE(comm);
	return weft_pml_status(&call.completion, call.completion.len, src, tag,
			       status);
}

int weft_pml_start_recv(struct weft_pml_request *request)
{
	const mca_pml_base_request_t *base = &request->base;
	struct weft_recv_args args;
	const int err = weft_pml_init_recv_args(&args, base->req_peer,
						base->req_tag, base->req_comm);

	if (OPAL_LIKELY(!err))
		post_request(request, args, base->req_addr, base->req_count,
			     base->req_datatype);
	return err;
}

WEFT_MPI_HOT WEFT_MPI_NOINLINE int
weft_pml_begin_recv(void *buf, size_t count, ompi_datatype_t *type, int src,
		    int tag, ompi_communicator_t *comm, ompi_request_t **out)
{
	struct weft_recv_args args;
	const int err = weft_pml_init_recv_args(&args, src, tag, comm);
	struct weft_pml_request *request;

	if (OPAL_UNLIKELY(err))
		return err;
	request = weft_pml_request_new(MCA_PML_REQUEST_RECV, buf, count, type,
				       src, tag, comm);
	if (OPAL_UNLIKELY(!request))
		return OMPI_ERR_OUT_OF_RESOURCE;
	*out = &request->base.req_ompi;
	post_request(request, args, buf, count, type);
	return OMPI_SUCCESS;
}

/*
 * weft_try_recv() declined, so post the request by the general path. That
 * activates it again, so first drop the reference that weft_pml_request_plain()
 * took for weft. The peer is known, so this cannot fail.
 */
WEFT_MPI_HOT WEFT_MPI_NOINLINE static int
irecv_fallback(struct weft_pml_request *request)
{
	request->owners--;
	return weft_pml_start_recv(request);
}

WEFT_MPI_HOT int weft_pml_irecv(void *buf, size_t count, ompi_datatype_t *type,
				int src, int tag, ompi_communicator_t *comm,
				ompi_request_t **out)
{
	const weft_peer_t peer = weft_pml_plain_peer(type, src, tag, comm);
	struct weft_pml_request *request =
		peer ? weft_pml_request_plain(buf, count, type, src, tag, comm)
		     : NULL;

	if (OPAL_UNLIKELY(!request))
		return weft_pml_begin_recv(buf, count, type, src, tag, comm,
					   out);
	*out = &request->base.req_ompi;
	request->handle =
		weft_try_recv(weft_mpi_worker, peer, weft_pml_tag(comm, tag),
			      buf, count * type->super.size, &request->op);
	return OPAL_LIKELY(request->handle) ? OMPI_SUCCESS
					    : irecv_fallback(request);
}

int weft_pml_irecv_init(void *buf, size_t count, ompi_datatype_t *type, int src,
			int tag, ompi_communicator_t *comm,
			ompi_request_t **out)
{
	return weft_pml_request_persist(
		weft_pml_request_new(MCA_PML_REQUEST_RECV, buf, count, type,
				     src, tag, comm),
		out);
}

static struct weft_recv_args claimed_message_args(const ompi_message_t *message)
{
	return (struct weft_recv_args){ .size = sizeof(struct weft_recv_args),
					.message = message->req_ptr };
}

/* Return: its communicator, with the reference that the probe took. */
static ompi_communicator_t *free_message(ompi_message_t **message)
{
	ompi_communicator_t *comm = (*message)->comm;

	ompi_message_return(*message);
	*message = MPI_MESSAGE_NULL;
	return comm;
}

int weft_pml_mrecv(void *buf, size_t count, ompi_datatype_t *type,
		   ompi_message_t **message, ompi_status_public_t *status)
{
	const struct weft_recv_args args = claimed_message_args(*message);
	const int src = (*message)->peer;

	return recv_and_wait(args, buf, count, type, src, MPI_ANY_TAG,
			     free_message(message), status);
}

int weft_pml_imrecv(void *buf, size_t count, ompi_datatype_t *type,
		    ompi_message_t **message, ompi_request_t **out)
{
	struct weft_recv_args args = claimed_message_args(*message);
	struct weft_pml_request *request = weft_pml_request_new(
		MCA_PML_REQUEST_RECV, buf, count, type, (*message)->peer,
		MPI_ANY_TAG, (*message)->comm);
	ompi_communicator_t *comm;

	if (!request)
		return OMPI_ERR_OUT_OF_RESOURCE;
	comm = free_message(message);
	OBJ_RELEASE(comm);
	*out = &request->base.req_ompi;
	post_request(request, args, buf, count, type);
	return OMPI_SUCCESS;
}
