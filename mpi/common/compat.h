/* SPDX-License-Identifier: BSD-3-Clause */
/* What differs between Open MPI's versions. Include it before all else. */
#ifndef WEFT_MPI_COMMON_COMPAT_H
#define WEFT_MPI_COMMON_COMPAT_H

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/proc/proc.h"
#include "opal/mca/pmix/pmix.h"

#if OMPI_MAJOR_VERSION != 4
#error "these components are written for Open MPI 4.1"
#endif

#define WEFT_PML_VERSION MCA_PML_BASE_VERSION_2_0_0
#define WEFT_MODEX_SCOPE OPAL_PMIX_GLOBAL

static inline uint32_t weft_mpi_context(const ompi_communicator_t *comm)
{
	return comm->c_contextid;
}

#endif
