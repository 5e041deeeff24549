// SPDX-License-Identifier: BSD-3-Clause
/* Decides whether a rank that has MPI windows may sleep in a wait. */
#include "mpi/common/common.h"

#include "ompi/win/win.h"
#include "opal/mca/base/mca_base_var.h"

bool weft_mpi_has_btl;
_Atomic unsigned int weft_mpi_regions;

/* Return: where its value is, or NULL if its component is not loaded. */
static const void *osc_parameter(const char *component, const char *name)
{
	const int index = mca_base_var_find("ompi", "osc", component, name);
	const void *value = NULL;

	return index < 0 || mca_base_var_get_value(index, &value, NULL, NULL)
		       ? NULL
		       : value;
}

/*
 * A window does not record which component serves it, so infer that from the
 * parameters by which Open MPI chooses.
 */
static bool windows_use_weft(void)
{
	const char *const *btls = osc_parameter("rdma", "btls");
	const int *rdma_priority = osc_parameter("rdma", "priority");
	const int *ucx_priority = osc_parameter("ucx", "priority");

	return weft_mpi_has_btl && btls && *btls && !strcmp(*btls, "weft") &&
	       rdma_priority &&
	       (!ucx_priority || *rdma_priority > *ucx_priority);
}

bool weft_mpi_windows_need_spinning(void)
{
	const int size = opal_pointer_array_get_size(&ompi_mpi_windows);

	/* Entry 0 is MPI_WIN_NULL. */
	for (int i = 1; i < size; i++)
		if (opal_pointer_array_get_item(&ompi_mpi_windows, i))
			return !windows_use_weft();
	return false;
}

uint64_t weft_mpi_rma_served(void)
{
	static _Atomic unsigned int cached_index;
	struct weft_counter_info info = { .size = sizeof(info) };
	unsigned int index = cached_index;

	while (!weft_counter_info(weft_mpi_worker, index, &info) &&
	       strcmp(info.name, "accesses_served") != 0)
		cached_index = ++index;
	return info.value;
}
