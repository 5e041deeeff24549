// SPDX-License-Identifier: BSD-3-Clause
/*
 * Waits that can sleep. A progress callback cannot tell MPI_Wait from MPI_Test,
 * so it must never sleep. We replace Open MPI's wait functions instead. Ours
 * wait, and may sleep, until the original would not block, and then call it to
 * finish.
 */
#include "mpi/pml/pml.h"

struct requests {
	size_t count;
	ompi_request_t **list;
};

/*
 * MPI_Waitall waits for one @request at a time, so that each poll checks one
 * request and not the whole list.
 */
struct wait_all_state {
	struct requests all;
	const ompi_request_t *request;
	/* Weft_pml_failures when @all was last scanned. */
	unsigned int *failures;
};

static ompi_request_fns_t original;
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

/* Return: whether @request is pending and belongs to another component. */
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
static bool any_has_failed(const struct wait_all_state *state)
{
	const unsigned int failures =
		atomic_load_explicit(&weft_pml_failures, memory_order_acquire);

	if (OPAL_LIKELY(failures == *state->failures))
		return false;
	for (size_t i = 0; i < state->all.count; i++)
		if (has_failed(state->all.list[i]))
			return true;
	*state->failures = failures;
	return false;
}

static bool request_over_or_any_failed(const void *arg)
{
	const struct wait_all_state *state = arg;

	return is_over(state->request) || any_has_failed(state);
}

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
	weft_mpi_wait(is_over, *request, is_foreign(*request));
	return original.req_wait(request, status);
}

static int wait_any(size_t count, ompi_request_t **list, int *index,
		    ompi_status_public_t *status)
{
	const struct requests requests = { count, list };

	weft_mpi_wait(any_is_over, &requests, any_foreign(count, list));
	return original.req_wait_any(count, list, index, status);
}

static int wait_some(size_t count, ompi_request_t **list, int *done,
		     int *indices, ompi_status_public_t *statuses)
{
	const struct requests requests = { count, list };

	weft_mpi_wait(any_is_over, &requests, any_foreign(count, list));
	return original.req_wait_some(count, list, done, indices, statuses);
}

/*
 * Frees requests as they complete, which overlaps that work with the transfer
 * of the later ones.
 */
static int wait_all(size_t count, ompi_request_t **list,
		    ompi_status_public_t *statuses)
{
	unsigned int failures = 0;
	struct wait_all_state state = { { count, list }, NULL, &failures };
	ompi_request_t **const end = list + count, **first_pending = list;
	bool checked_foreign = false, foreign = false;

	for (;;) {
		const size_t reaped =
			weft_pml_requests_reap(count, list, statuses);

		if (reaped == count)
			return OMPI_SUCCESS;
		count -= reaped;
		list += reaped;
		if (statuses != MPI_STATUSES_IGNORE)
			statuses += reaped;
		for (first_pending = first_pending < list ? list
							  : first_pending;
		     first_pending < end && is_over(*first_pending);)
			first_pending++;
		if (first_pending == end || any_has_failed(&state))
			break;
		if (weft_mpi_progress())
			continue;
		if (!checked_foreign)
			foreign = any_foreign(count, list);
		checked_foreign = true;
		state.request = *first_pending;
		weft_mpi_wait(request_over_or_any_failed, &state, foreign);
	}
	opal_atomic_rmb();
	return original.req_wait_all(count, list, statuses);
}

void weft_pml_waits_install(void)
{
	if (installed)
		return;
	installed = true;
	original = ompi_request_functions;
	ompi_request_functions.req_wait = wait_one;
	ompi_request_functions.req_wait_any = wait_any;
	ompi_request_functions.req_wait_some = wait_some;
	ompi_request_functions.req_wait_all = wait_all;
}

void weft_pml_waits_restore(void)
{
	if (installed)
		ompi_request_functions = original;
	installed = false;
}
