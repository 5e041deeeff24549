// SPDX-License-Identifier: BSD-3-Clause
/*
 * "--mca osc_rdma_btls weft" asks for osc/rdma's windows to be on weft, so
 * weft's OSC takes that component's place. The PML arranges it, since with
 * "--mca osc rdma" Open MPI does not load weft's OSC.
 */
#include "mpi/pml/pml.h"

#include "ompi/mca/osc/base/base.h"
#include "opal/util/argv.h"

/* The parameter exists only if osc/rdma has been loaded. */
static bool osc_rdma_is_to_use_weft(void)
{
	const int index = mca_base_var_find("ompi", "osc", "rdma", "btls");
	const char *const *btls = NULL;
	bool found = false;
	char **names;

	if (index < 0 || mca_base_var_get_value(index, &btls, NULL, NULL) ||
	    !btls || !*btls)
		return false;
	names = opal_argv_split(*btls, ',');
	for (char **name = names; name && *name; name++)
		found |= !strcmp(*name, "weft");
	opal_argv_free(names);
	return found;
}

void weft_pml_stand_in_for_osc_rdma(void)
{
	mca_base_framework_t *osc = &ompi_osc_base_framework;
	char *const chosen = osc->framework_selection;
	mca_base_component_list_item_t *rdma = weft_mpi_find_osc("rdma");

	if (!rdma || !osc_rdma_is_to_use_weft())
		return;
	if (!weft_mpi_find_osc("weft") && chosen && *chosen != '^') {
		osc->framework_selection = "weft";
		mca_base_component_find(NULL, osc, false, true);
		osc->framework_selection = chosen;
	}
	if (!weft_mpi_find_osc("weft"))
		return;
	/*
	 * Merely asked whether it can serve a window, osc/rdma would look up
	 * every rank in the BTLs, and complain if they reach none.
	 */
	opal_list_remove_item(&osc->framework_components, &rdma->super);
	mca_base_component_close(rdma->cli_component, osc->framework_output);
	OBJ_RELEASE(rdma);
}
