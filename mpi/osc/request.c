// SPDX-License-Identifier: BSD-3-Clause
/* The requests of MPI_Rput and its kin. */
#include "mpi/osc/osc.h"

typedef struct weft_osc_request {
	ompi_request_t core;
	struct weft_mpi_op op;
	struct weft_osc_window *window;
	struct weft_osc_target *target;
	bool holds_win;
} weft_osc_request_t;

static void destruct(weft_osc_request_t *request)
{
	OMPI_REQUEST_FINI(&request->core);
	if (request->holds_win)
		OBJ_RELEASE(request->core.req_mpi_object.win);
}

/* The PML knows this class by its name, WEFT_MPI_RMA_REQUEST. */
static OBJ_CLASS_INSTANCE(weft_osc_request_t, ompi_request_t, NULL, destruct);

static int free_request(ompi_request_t **request)
{
	OBJ_RELEASE(*request);
	*request = MPI_REQUEST_NULL;
	return OMPI_SUCCESS;
}

static void on_completion(struct weft_mpi_op *op,
			  const struct weft_completion *completion)
{
	weft_osc_request_t *request =
		(void *)((char *)op - offsetof(weft_osc_request_t, op));
	struct weft_osc_target *target = request->target;

	if (OPAL_UNLIKELY(completion->status)) {
		request->core.req_status.MPI_ERROR =
			weft_osc_error(completion->status, target->owner);
		/* Its error handler is needed even if it is freed first. */
		OBJ_RETAIN(request->core.req_mpi_object.win);
		request->holds_win = true;
	}
	ompi_request_complete(&request->core, true);
	OBJ_RELEASE(request);
	/* From here on the window may be freed. */
	weft_osc_batch_count(&target->reporting, -1);
}

ompi_request_t *weft_osc_request_new(struct weft_osc_window *window,
				     struct weft_osc_target *target,
				     void **context)
{
	weft_osc_request_t *request = OBJ_NEW(weft_osc_request_t);

	if (!request)
		return NULL;
	OMPI_REQUEST_INIT(&request->core, false);
	request->core.req_type = OMPI_REQUEST_WIN;
	request->core.req_state = OMPI_REQUEST_ACTIVE;
	request->core.req_status = ompi_status_empty;
	request->core.req_mpi_object.win = window->win;
	request->core.req_free = free_request;
	request->op.done = on_completion;
	request->window = window;
	request->target = target;
	request->holds_win = false;
	/* One reference is the program's, and one the operation's. */
	OBJ_RETAIN(request);
	*context = &request->op;
	return &request->core;
}

void weft_osc_request_discard(ompi_request_t **request)
{
	/* The operation's reference. No other thread has seen the request. */
	((opal_object_t *)*request)->obj_reference_count--;
	free_request(request);
}
