// SPDX-License-Identifier: BSD-3-Clause
/* Probes and matched probes. */
#include "mpi/pml/pml.h"

#include "opal/runtime/opal_progress.h"

/*
 * All four probes. It blocks unless @matched is given, and is a matched probe,
 * which claims the message, if @message is given.
 */
static int probe(int src, int tag, ompi_communicator_t *comm, int *matched,
		 ompi_message_t *message, ompi_status_public_t *status)
{
	struct weft_recv_args args;
	struct weft_pml_call call;
	int result = weft_pml_init_recv_args(&args, src, tag, comm);

	if (result)
		return result;
	args.flags = (message ? WEFT_RECV_CLAIM : WEFT_RECV_PEEK) |
		     (matched ? WEFT_RECV_IMMEDIATE : WEFT_BLOCKING);
	args.context = &call.op;
	args.result = &call.completion;
	weft_pml_call_init(&call);
	result = weft_recv_ex(weft_mpi_worker, &args);
	if (matched)
		*matched = result == WEFT_DONE;
	/* A rank that has finalized has no message, which is no error. */
	if (result == -ENOMSG || (matched && result == -ESHUTDOWN)) {
		opal_progress();
		return OMPI_SUCCESS;
	}
	/* A claimed message keeps this reference. */
	OBJ_RETAIN(comm);
	weft_pml_call_wait(&call, result, args.peer);
	if (!message || !call.completion.message) {
		OBJ_RELEASE(comm);
	} else {
		message->comm = comm;
		message->req_ptr = call.completion.message;
		message->peer = (int)call.completion.data;
		message->count = call.completion.sent_len;
	}
	return weft_pml_status(&call.completion, call.completion.sent_len, src,
			       tag, status);
}

int weft_pml_probe(int src, int tag, ompi_communicator_t *comm,
		   ompi_status_public_t *status)
{
	return probe(src, tag, comm, NULL, NULL, status);
}

int weft_pml_iprobe(int src, int tag, ompi_communicator_t *comm, int *matched,
		    ompi_status_public_t *status)
{
	return probe(src, tag, comm, matched, NULL, status);
}

int weft_pml_improbe(int src, int tag, ompi_communicator_t *comm, int *matched,
		     ompi_message_t **out, ompi_status_public_t *status)
{
	ompi_message_t *message = ompi_message_alloc();
	int err;

	if (!message)
		return OMPI_ERR_OUT_OF_RESOURCE;
	message->req_ptr = NULL;
	err = probe(src, tag, comm, matched, message, status);
	*out = message->req_ptr ? message : MPI_MESSAGE_NULL;
	if (!message->req_ptr)
		ompi_message_return(message);
	return err;
}

int weft_pml_mprobe(int src, int tag, ompi_communicator_t *comm,
		    ompi_message_t **message, ompi_status_public_t *status)
{
	return weft_pml_improbe(src, tag, comm, NULL, message, status);
}
