// SPDX-License-Identifier: BSD-3-Clause
/* What MPI windows mean for a rank that would like to sleep. */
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

/* A window does not say whose it is, so this repeats Open MPI's choice. */
static bool are_on_weft(void)
{
	const char *const *btls = osc_parameter("rdma", "btls");
	const int *ours = osc_parameter("rdma", "priority");
	const int *rival = osc_parameter("ucx", "priority");

	return weft_mpi_has_btl && btls && *btls && !strcmp(*btls, "weft") &&
	       ours && (!rival || *ours > *rival);
}

bool weft_mpi_windows_need_spinning(void)
{
	const int size = opal_pointer_array_get_size(&ompi_mpi_windows);

	for (int i = 1; i < size; i++)
		if (opal_pointer_array_get_item(&ompi_mpi_windows, i))
			return !are_on_weft();
	return false;
}

uint64_t weft_mpi_accesses_served(void)
{
	static _Atomic unsigned int found;
	struct weft_counter_info info = { .size = sizeof(info) };
	unsigned int index = found;

	while (!weft_counter_info(weft_mpi_worker, index, &info) &&
	       strcmp(info.name, "accesses_served") != 0)
		found = ++index;
	return info.value;
}
