// SPDX-License-Identifier: BSD-3-Clause
/*
 * A BTL that carries nothing. Open MPI stops if "--mca btl" names a component
 * that does not exist, and command lines written for weft 0.1.0 name this one.
 */
#include "mpi/common/common.h"

#include "opal/mca/btl/base/base.h"

extern mca_btl_base_component_t mca_btl_weft_component;

static int del_procs(mca_btl_base_module_t *btl, size_t count,
		     opal_proc_t **procs,
		     struct mca_btl_base_endpoint_t **endpoints)
{
	(void)btl;
	(void)count;
	(void)procs;
	(void)endpoints;
	return OPAL_SUCCESS;
}

static int add_procs(mca_btl_base_module_t *btl, size_t count,
		     opal_proc_t **procs,
		     struct mca_btl_base_endpoint_t **endpoints,
		     opal_bitmap_t *reachable)
{
	(void)reachable;
	return del_procs(btl, count, procs, endpoints);
}

static int finalize(mca_btl_base_module_t *btl)
{
	(void)btl;
	return OPAL_SUCCESS;
}

static int register_variables(void)
{
	return weft_mpi_abi_matches() ? OPAL_SUCCESS : OPAL_ERR_NOT_AVAILABLE;
}

/*
 * Open MPI also stops if no BTL has a module. So offer one, which reaches
 * nobody, where btl/self has been left out.
 */
static mca_btl_base_module_t **init(int *count, bool progress_threads,
				    bool mpi_threads)
{
	static mca_btl_base_module_t module = {
		.btl_component = &mca_btl_weft_component,
		.btl_add_procs = add_procs,
		.btl_del_procs = del_procs,
		.btl_finalize = finalize,
	};
	mca_btl_base_module_t **modules;

	(void)progress_threads;
	(void)mpi_threads;
	if (mca_base_var_group_find("opal", "btl", "self") >= 0)
		return NULL;
	modules = malloc(sizeof(void *));
	if (modules) {
		modules[0] = &module;
		*count = 1;
	}
	return modules;
}

mca_btl_base_component_t mca_btl_weft_component = {
	.btl_version = {
		MCA_BTL_DEFAULT_VERSION("weft"),
		.mca_register_component_params = register_variables,
	},
	.btl_init = init,
};
