// SPDX-License-Identifier: BSD-3-Clause
/*
 * Waits that can sleep. A progress callback cannot tell MPI_Wait from
 * MPI_Test, so we stand in front of Open MPI's wait functions: ours returns
 * when theirs would not block, and theirs does the rest.
 */
#include "mpi/pml/pml.h"

struct requests {
	size_t count;
	ompi_request_t **list;
};

/* A wait for all awaits one request at a time, so that a turn is cheap. */
struct next {
	struct requests all;
	const ompi_request_t *request;
	unsigned int *failures; /* weft_pml_failures at the last look at all */
};

static ompi_request_fns_t stock;
static bool installed;

void weft_pml_call_done(struct weft_mpi_op *op,
			const struct weft_completion *completion)
{
	struct weft_pml_call *call = (struct weft_pml_call *)op;

	call->completion = *completion;
	atomic_store_explicit(&call->over, true, memory_order_release);
}

static bool call_is_over(const void *arg)
{
	const struct weft_pml_call *call = arg;

	return atomic_load_explicit(&call->over, memory_order_acquire);
}

void weft_pml_call_wait(struct weft_pml_call *call, int result,
			weft_peer_t peer)
{
	if (result == WEFT_PENDING)
		weft_mpi_wait(call_is_over, call, false);
	else if (OPAL_UNLIKELY(result < 0))
		call->completion = (struct weft_completion){ .status = result,
							     .peer = peer };
}

static bool is_active(const ompi_request_t *request)
{
	return request->req_state != OMPI_REQUEST_INACTIVE;
}

static bool is_over(const void *arg)
{
	const ompi_request_t *request = arg;

	return REQUEST_COMPLETE(request) || !is_active(request);
}

static bool is_foreign(const ompi_request_t *request)
{
	return request->req_start != weft_pml_start && !is_over(request);
}

static bool any_foreign(size_t count, ompi_request_t **list)
{
	for (size_t i = 0; i < count; i++)
		if (is_foreign(list[i]))
			return true;
	return false;
}

static bool any_is_over(const void *arg)
{
	const struct requests *requests = arg;
	bool waiting = false;

	for (size_t i = 0; i < requests->count; i++) {
		if (!is_active(requests->list[i]))
			continue;
		if (REQUEST_COMPLETE(requests->list[i]))
			return true;
		waiting = true;
	}
	return !waiting;
}

static bool has_failed(const ompi_request_t *request)
{
	return is_active(request) && REQUEST_COMPLETE(request) &&
	       request->req_status.MPI_ERROR != MPI_SUCCESS;
}

/* One failure ends the wait, since the others may depend on it. */
static bool any_has_failed(const struct next *next)
{
	const unsigned int failures =
		atomic_load_explicit(&weft_pml_failures, memory_order_acquire);

	if (OPAL_LIKELY(failures == *next->failures))
		return false;
	for (size_t i = 0; i < next->all.count; i++)
		if (has_failed(next->all.list[i]))
			return true;
	*next->failures = failures;
	return false;
}

static bool next_is_over(const void *arg)
{
	const struct next *next = arg;

	return is_over(next->request) || any_has_failed(next);
}

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
	weft_mpi_wait(is_over, *request, is_foreign(*request));
	return stock.req_wait(request, status);
}

static int wait_any(size_t count, ompi_request_t **list, int *index,
		    ompi_status_public_t *status)
{
	const struct requests requests = { count, list };

	weft_mpi_wait(any_is_over, &requests, any_foreign(count, list));
	return stock.req_wait_any(count, list, index, status);
}

static int wait_some(size_t count, ompi_request_t **list, int *done,
		     int *indices, ompi_status_public_t *statuses)
{
	const struct requests requests = { count, list };

	weft_mpi_wait(any_is_over, &requests, any_foreign(count, list));
	return stock.req_wait_some(count, list, done, indices, statuses);
}

/* It frees requests as they end, while the later ones are on their way. */
static int wait_all(size_t count, ompi_request_t **list,
		    ompi_status_public_t *statuses)
{
	unsigned int failures = 0;
	struct next next = { { count, list }, NULL, &failures };
	ompi_request_t **const end = list + count, **open = list;
	bool asked = false, foreign = false;

	for (;;) {
		const size_t reaped =
			weft_pml_requests_reap(count, list, statuses);

		if (reaped == count)
			return OMPI_SUCCESS;
		count -= reaped;
		list += reaped;
		if (statuses != MPI_STATUSES_IGNORE)
			statuses += reaped;
		for (open = open < list ? list : open;
		     open < end && is_over(*open);)
			open++;
		if (open == end || any_has_failed(&next))
			break;
		if (weft_mpi_progress())
			continue;
		if (!asked)
			foreign = any_foreign(count, list);
		asked = true;
		next.request = *open;
		weft_mpi_wait(next_is_over, &next, foreign);
	}
	opal_atomic_rmb();
	return stock.req_wait_all(count, list, statuses);
}

void weft_pml_waits_install(void)
{
	if (installed)
		return;
	installed = true;
	stock = ompi_request_functions;
	ompi_request_functions.req_wait = wait_one;
	ompi_request_functions.req_wait_any = wait_any;
	ompi_request_functions.req_wait_some = wait_some;
	ompi_request_functions.req_wait_all = wait_all;
}

void weft_pml_waits_restore(void)
{
	if (installed)
		ompi_request_functions = stock;
	installed = false;
}
