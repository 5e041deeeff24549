// SPDX-License-Identifier: BSD-3-Clause
/*
 * Reports unmaps to weft's registration cache from Open MPI's memory hooks,
 * which patch libc.
 */
#include "mpi/common/common.h"

#include "opal/mca/memory/base/base.h"
#include "opal/memoryhooks/memory.h"

bool weft_mpi_wants_hooks;

static bool hooked;

static void on_release(void *start, size_t len, void *arg, bool from_alloc)
{
	(void)arg;
	(void)from_alloc;
	weft_report_unmap(start, len);
}

bool weft_mpi_hook_memory(void)
{
	const int needed =
		OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;

	if (!weft_mpi_wants_hooks)
		return false;
	if (!mca_base_framework_open(&opal_memory_base_framework, 0)) {
		hooked = (opal_mem_hooks_support_level() & needed) == needed &&
			 !opal_mem_hooks_register_release(on_release, NULL);
		if (!hooked)
			mca_base_framework_close(&opal_memory_base_framework);
	}
	if (!hooked)
		weft_mpi_warn_once(
			"pml_weft_memory_hooks has no effect, since this Open "
			"MPI has no memory hooks; allow its memory/patcher "
			"component, or drop the setting");
	return hooked;
}

void weft_mpi_unhook_memory(void)
{
	if (!hooked)
		return;
	hooked = false;
	opal_mem_hooks_unregister_release(on_release);
	mca_base_framework_close(&opal_memory_base_framework);
}
