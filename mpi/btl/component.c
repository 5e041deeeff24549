// SPDX-License-Identifier: BSD-3-Clause
/* The component that Open MPI loads, its endpoints and its registrations. */
#include "mpi/btl/btl.h"

#include "opal/class/opal_bitmap.h"

extern mca_btl_base_component_t mca_btl_weft_component;

/*
 * All endpoints. Open MPI does not call del_procs() for an RDMA-only BTL, so
 * finalize() frees them.
 */
static struct mca_btl_base_endpoint_t *_Atomic endpoints;

static int add_procs(mca_btl_base_module_t *btl, size_t count,
		     opal_proc_t **procs, struct mca_btl_base_endpoint_t **out,
		     opal_bitmap_t *reachable)
{
	(void)btl;
	/* Under another PML there is no worker, and we reach nobody. */
	for (size_t i = 0; weft_mpi_worker && i < count; i++) {
		out[i] = calloc(1, sizeof(*out[i]));
		if (!out[i])
			return OPAL_ERR_OUT_OF_RESOURCE;
		out[i]->proc = (ompi_proc_t *)procs[i];
		out[i]->next = atomic_exchange(&endpoints, out[i]);
		if (reachable)
			opal_bitmap_set_bit(reachable, (int)i);
	}
	return OPAL_SUCCESS;
}

static int del_procs(mca_btl_base_module_t *btl, size_t count,
		     opal_proc_t **procs, struct mca_btl_base_endpoint_t **gone)
{
	(void)btl;
	(void)count;
	(void)procs;
	(void)gone;
	return OPAL_SUCCESS;
}

static uint64_t rights_of(uint32_t flags)
{
	return (flags & MCA_BTL_REG_FLAG_REMOTE_READ ? WEFT_REGION_GET : 0) |
	       (flags & MCA_BTL_REG_FLAG_REMOTE_WRITE ? WEFT_REGION_PUT : 0) |
	       (flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? WEFT_REGION_ATOMIC
						       : 0);
}

static mca_btl_base_registration_handle_t *
register_mem(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *peer,
	     void *base, size_t len, uint32_t flags)
{
	const struct weft_region_args args = { sizeof(args), rights_of(flags),
					       base, len };
	mca_btl_base_registration_handle_t *handle;

	(void)btl;
	(void)peer;
	if (!weft_mpi_worker) {
		weft_mpi_print_error_once(
			"windows can be on weft only beside its "
			"PML; start the job with weftrun");
		return NULL;
	}
	handle = calloc(1, sizeof(*handle));
	if (!handle || !args.rights)
		return handle;
	handle->base = (uintptr_t)base;
	if (weft_region_open(weft_mpi_worker, &args, &handle->region,
			     &handle->key)) {
		weft_mpi_print_error(weft_last_error());
		free(handle);
		return NULL;
	}
	weft_mpi_regions++;
	return handle;
}

struct closing {
	struct weft_mpi_op op;
	atomic_bool over;
};

static void on_closed(struct weft_mpi_op *op,
		      const struct weft_completion *completion)
{
	(void)completion;
	((struct closing *)op)->over = true;
}

static bool is_closed(const void *closing)
{
	return ((const struct closing *)closing)->over;
}

/*
 * Wait until the region is closed. The caller may free the memory next, and an
 * RMA operation on it may still be waiting for the origin's FIN.
 */
static int deregister_mem(mca_btl_base_module_t *btl,
			  mca_btl_base_registration_handle_t *handle)
{
	struct closing closing = { .op.done = on_closed };
	int result = WEFT_DONE;

	(void)btl;
	if (handle->region && weft_mpi_worker)
		result = weft_region_close(weft_mpi_worker, handle->region,
					   &closing);
	if (result == WEFT_PENDING)
		weft_mpi_wait(is_closed, &closing, WEFT_MPI_BY_WEFT);
	else if (result < 0)
		weft_mpi_print_error(weft_last_error());
	weft_mpi_regions -= !!handle->region;
	free(handle);
	return result < 0 ? OPAL_ERROR : OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *btl)
{
	struct mca_btl_base_endpoint_t *endpoint;

	(void)btl;
	while ((endpoint = endpoints)) {
		endpoints = endpoint->next;
		free(endpoint);
	}
	weft_btl_rma_fini();
	weft_mpi_has_btl = false;
	return OPAL_SUCCESS;
}

static mca_btl_base_module_t module = {
	.btl_component = &mca_btl_weft_component,
	.btl_bandwidth = 1,
	.btl_registration_handle_size =
		offsetof(mca_btl_base_registration_handle_t, region),
	.btl_add_procs = add_procs,
	.btl_del_procs = del_procs,
	.btl_register_mem = register_mem,
	.btl_deregister_mem = deregister_mem,
	.btl_finalize = finalize,
};

static int register_variables(void)
{
	return weft_mpi_abi_matches() ? OPAL_SUCCESS : OPAL_ERR_NOT_AVAILABLE;
}

static mca_btl_base_module_t **init(int *count, bool progress_threads,
				    bool mpi_threads)
{
	mca_btl_base_module_t **modules = malloc(sizeof(void *));

	(void)progress_threads;
	(void)mpi_threads;
	if (!modules || weft_btl_rma_init(&module)) {
		free(modules);
		return NULL;
	}
	weft_mpi_has_btl = true;
	modules[0] = &module;
	*count = 1;
	return modules;
}

mca_btl_base_component_t mca_btl_weft_component = {
	.btl_version = {
		MCA_BTL_DEFAULT_VERSION("weft"),
		.mca_register_component_params = register_variables,
	},
	.btl_init = init,
};
