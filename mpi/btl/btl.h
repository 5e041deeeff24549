/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An RDMA-only BTL. It has no send path, only the registrations, puts, gets and
 * atomics that osc/rdma needs to run MPI windows on weft's regions. It uses the
 * PML's worker and relies on the PML's progress callback.
 */
#ifndef WEFT_MPI_BTL_BTL_H
#define WEFT_MPI_BTL_BTL_H

#include "mpi/common/common.h"

#include <stdatomic.h>

#include "opal/mca/btl/btl.h"

struct mca_btl_base_endpoint_t {
	ompi_proc_t *proc;
	_Atomic weft_peer_t peer;	      /* zero until first used */
	struct mca_btl_base_endpoint_t *next; /* in the list of all */
};

/* osc/rdma sends the fields before @region to peers, as the rkey. */
struct mca_btl_base_registration_handle_t {
	struct weft_key key;
	uint64_t base;
	weft_region_t region; /* zero if peers have no rights */
};

/* rma.c: fill in @module's puts, gets and atomics. */
int weft_btl_rma_init(mca_btl_base_module_t *module);
void weft_btl_rma_fini(void);

#endif
