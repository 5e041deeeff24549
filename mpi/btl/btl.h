/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A BTL that sends no messages: it is what osc/rdma needs to put MPI windows on
 * weft's regions. It borrows the PML's worker, and the PML's progress.
 */
#ifndef WEFT_MPI_BTL_BTL_H
#define WEFT_MPI_BTL_BTL_H

#include "mpi/common/common.h"

#include <stdatomic.h>

#include "opal/mca/btl/btl.h"

struct mca_btl_base_endpoint_t {
	ompi_proc_t *proc;
	_Atomic weft_peer_t peer; /* zero until first used */
	struct mca_btl_base_endpoint_t *older;
};

/* Peers get a copy of all that comes before @region. */
struct mca_btl_base_registration_handle_t {
	struct weft_key key;
	uint64_t base;
	weft_region_t region; /* zero if peers have no rights */
};

/* access.c: fill in @module's puts, gets and atomics. */
int weft_btl_access_init(mca_btl_base_module_t *module);
void weft_btl_access_fini(void);

#endif
