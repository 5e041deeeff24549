// SPDX-License-Identifier: BSD-3-Clause
/*
 * Open MPI 4.1 disconnects with a fence over a communicator's local group and
 * its remote group. In a merged communicator the two are the same, and PMIx 4
 * then waits for ever for each process to arrive a second time.
 */
#include "mpi/common/common.h"

#if OMPI_MAJOR_VERSION == 4

static opal_pmix_base_module_fence_fn_t stock_fence;

/* The list is sorted. */
static void drop_repeats(opal_list_t *procs)
{
	opal_namelist_t *proc, *next, *kept = NULL;

	OPAL_LIST_FOREACH_SAFE(proc, next, procs, opal_namelist_t) {
		if (!kept || opal_compare_proc(kept->name, proc->name)) {
			kept = proc;
			continue;
		}
		opal_list_remove_item(procs, &proc->super);
		OBJ_RELEASE(proc);
	}
}

static int fence(opal_list_t *procs, int collect_data)
{
	if (procs)
		drop_repeats(procs);
	return stock_fence(procs, collect_data);
}

void weft_mpi_mend_fence(void)
{
	stock_fence = opal_pmix.fence;
	if (stock_fence)
		opal_pmix.fence = fence;
}

void weft_mpi_restore_fence(void)
{
	opal_pmix.fence = stock_fence;
}

#else

void weft_mpi_mend_fence(void)
{
}

void weft_mpi_restore_fence(void)
{
}

#endif
