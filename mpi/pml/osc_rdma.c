// SPDX-License-Identifier: BSD-3-Clause
/*
 * "--mca osc rdma --mca osc_rdma_btls weft" asks for windows on weft, but keeps
 * Open MPI from loading weft's OSC. So the PML loads it.
 */
#include "mpi/pml/pml.h"

#include "ompi/mca/osc/base/base.h"
#include "opal/util/argv.h"

/* @list has commas between its names, and may be NULL. */
static bool has_weft(const char *list)
{
	char **names = list ? opal_argv_split(list, ',') : NULL;
	bool found = false;

	for (char **name = names; name && *name; name++)
		found |= !strcmp(*name, "weft");
	opal_argv_free(names);
	return found;
}

/* The parameter exists only if osc/rdma has been loaded. */
static bool osc_rdma_is_to_use_weft(void)
{
	const int index = mca_base_var_find("ompi", "osc", "rdma", "btls");
	const char *const *btls;

	return index >= 0 &&
	       !mca_base_var_get_value(index, &btls, NULL, NULL) &&
	       has_weft(*btls);
}

void weft_pml_stand_in_for_osc_rdma(void)
{
	mca_base_framework_t *osc = &ompi_osc_base_framework;
	char *const chosen = osc->framework_selection;

	if (!chosen || !*chosen || *chosen == '^' || has_weft(chosen) ||
	    !osc_rdma_is_to_use_weft())
		return;
	osc->framework_selection = "weft";
	mca_base_component_find(NULL, osc, false, true);
	osc->framework_selection = chosen;
}
