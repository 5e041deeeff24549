// SPDX-License-Identifier: BSD-3-Clause
/*
 * Makes up for two faults in Open MPI 5.0's part/persist, which carries each
 * partition in a persistent request of the PML.
 *
 * Its start function uses one index for both the list of requests and the
 * partitions of a send that starts for the first time. So MPI_Startall skips
 * the requests that follow such a send. We start each send by itself.
 *
 * From a send's second start on, its progress function tests partitions that
 * are not ready yet. Their requests are inactive, which counts as complete, so
 * the send ends before its data has left. We answer "not complete" for those.
 */
#include "mpi/pml/pml.h"

#if WEFT_MPI_HAS_PARTITIONS

#include "ompi/mca/part/part.h"
#include "opal/runtime/opal_progress.h"

static mca_part_base_module_psend_init_fn_t original_init;
static _Atomic ompi_request_start_fn_t original_start;
static opal_progress_callback_t original_progress;
static ompi_request_test_fn_t original_test;
static atomic_bool in_use;
static _Thread_local bool in_progress;

static int progress(void)
{
	const bool outer = in_progress;
	int events;

	in_progress = true;
	events = original_progress();
	in_progress = outer;
	return events;
}

static int test(ompi_request_t **request, int *over,
		ompi_status_public_t *status)
{
	if (!in_progress || (*request)->req_start != weft_pml_start ||
	    (*request)->req_state != OMPI_REQUEST_INACTIVE)
		return original_test(request, over, status);
	*over = false;
	return OMPI_SUCCESS;
}

/* Open MPI unregisters whichever function mca_part names at its end. */
static void replace_progress(opal_progress_callback_t with)
{
	if (!opal_progress_unregister(mca_part.part_progress))
		opal_progress_register(with);
	mca_part.part_progress = with;
}

/* Only at the first partitioned send, so that other programs pay nothing. */
static void intercept_tests(void)
{
	if (atomic_exchange(&in_use, true))
		return;
	original_test = ompi_request_functions.req_test;
	ompi_request_functions.req_test = test;
	original_progress = mca_part.part_progress;
	replace_progress(progress);
}

static int start_each(size_t count, ompi_request_t **requests)
{
	int err = OMPI_SUCCESS;

	for (size_t i = 0; i < count && !err; i++)
		err = original_start(1, &requests[i]);
	return err;
}

static int psend_init(const void *buf, size_t parts, size_t count,
		      ompi_datatype_t *type, int dst, int tag,
		      ompi_communicator_t *comm, struct ompi_info_t *info,
		      ompi_request_t **request)
{
	const int err = original_init(buf, parts, count, type, dst, tag, comm,
				      info, request);

	intercept_tests();
	/* A request that is used again has ours already. */
	if (!err && (*request)->req_start != start_each) {
		original_start = (*request)->req_start;
		(*request)->req_start = start_each;
	}
	return err;
}

void weft_pml_partitions_adapt(void)
{
	if (!mca_part.part_psend_init || mca_part.part_psend_init == psend_init)
		return;
	original_init = mca_part.part_psend_init;
	mca_part.part_psend_init = psend_init;
}

void weft_pml_partitions_restore(void)
{
	if (mca_part.part_psend_init == psend_init)
		mca_part.part_psend_init = original_init;
	if (mca_part.part_progress == progress)
		replace_progress(original_progress);
	if (ompi_request_functions.req_test == test)
		ompi_request_functions.req_test = original_test;
	in_use = false;
}

#endif
