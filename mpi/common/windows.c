// SPDX-License-Identifier: BSD-3-Clause
/* Which components serve MPI windows, and whether a rank may thus sleep. */
#include "mpi/common/common.h"

#include "ompi/mca/osc/base/base.h"
#include "ompi/win/win.h"

_Atomic int weft_mpi_passive_windows;

mca_base_component_list_item_t *weft_mpi_find_osc(const char *name)
{
	mca_base_component_list_item_t *item;

	OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components,
			  mca_base_component_list_item_t)
		if (!strcmp(item->cli_component->mca_component_name, name))
			return item;
	return NULL;
}

bool weft_mpi_windows_need_spinning(void)
{
	/* One entry is MPI_WIN_NULL. */
	return ompi_mpi_windows.size - ompi_mpi_windows.number_free - 1 >
	       weft_mpi_passive_windows;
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
