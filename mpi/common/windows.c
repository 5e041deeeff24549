// SPDX-License-Identifier: BSD-3-Clause
/* Decides whether a rank that has MPI windows may sleep in a wait. */
#include "mpi/common/common.h"

#include "ompi/win/win.h"

_Atomic int weft_mpi_passive_windows;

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
