// SPDX-License-Identifier: BSD-3-Clause
/*
 * Waits that can sleep. A progress callback cannot tell MPI_Wait from
 * MPI_Test, so we stand in front of Open MPI's wait functions: ours returns
 * when theirs would not block, and theirs does the rest.
 */
#include "mpi/pml/pml.h"

/* How far a wait for all has got, so that it need not rescan on every turn. */
struct tally {
	size_t settled;
	unsigned int failures;
};

struct requests {
	size_t count;
	ompi_request_t **list;
	struct tally *tally;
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
static bool all_are_over(const void *arg)
{
	const struct requests *requests = arg;
	struct tally *tally = requests->tally;
	const unsigned int failures =
		atomic_load_explicit(&weft_pml_failures, memory_order_acquire);

	while (tally->settled < requests->count &&
	       is_over(requests->list[tally->settled]))
		tally->settled++;
	if (tally->settled == requests->count)
		return true;
	if (OPAL_LIKELY(failures == tally->failures))
		return false;
	for (size_t i = 0; i < requests->count; i++)
		if (has_failed(requests->list[i]))
			return true;
	tally->failures = failures;
	return false;
}

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
	weft_mpi_wait(is_over, *request, is_foreign(*request));
	return stock.req_wait(request, status);
}

static int wait_any(size_t count, ompi_request_t **list, int *index,
		    ompi_status_public_t *status)
{
	const struct requests requests = { count, list, NULL };

	weft_mpi_wait(any_is_over, &requests, any_foreign(count, list));
	return stock.req_wait_any(count, list, index, status);
}

static int wait_some(size_t count, ompi_request_t **list, int *done,
		     int *indices, ompi_status_public_t *statuses)
{
	const struct requests requests = { count, list, NULL };

	weft_mpi_wait(any_is_over, &requests, any_foreign(count, list));
	return stock.req_wait_some(count, list, done, indices, statuses);
}

static int wait_all(size_t count, ompi_request_t **list,
		    ompi_status_public_t *statuses)
{
	struct tally tally = { 0 };
	const struct requests requests = { count, list, &tally };

	weft_mpi_wait(all_are_over, &requests, any_foreign(count, list));
	opal_atomic_rmb();
	if (statuses == MPI_STATUSES_IGNORE) {
		const size_t reaped = weft_pml_requests_reap(count, list);

		count -= reaped;
		list += reaped;
	}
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
