// SPDX-License-Identifier: BSD-3-Clause
/*
 * Reductions and local copies touch buffers that the PML never sees, so they
 * need Open MPI's own GPU support. 5.0 starts that by itself. A CUDA build of
 * 4.1 leaves it to the PML or a BTL, and otherwise uses the CPU on them.
 */
#include "mpi/common/common.h"

#if OMPI_MAJOR_VERSION == 4 && OPAL_CUDA_SUPPORT

#include <dlfcn.h>
#include <stdio.h>

#include "opal/mca/installdirs/installdirs.h"
#include "opal/runtime/opal_params.h"

#define START "mca_common_cuda_stage_one_init"

static void (*stop)(void);

/* It stays loaded: Open MPI keeps pointers to its functions. */
static void *open_support(void)
{
	char path[OPAL_PATH_MAX];

	snprintf(path, sizeof(path), "%s/libmca_common_cuda.so",
		 opal_install_dirs.libdir);
	/* A static build has it within its own libraries. */
	return dlopen(dlsym(RTLD_DEFAULT, START) ? NULL : path, RTLD_LAZY);
}

void weft_mpi_start_accelerator(void)
{
	const bool warns = opal_warn_on_missing_libcuda;
	int (*start)(void);
	void *support;

	if (!opal_cuda_support)
		return;
	support = open_support();
	start = support ? (int (*)(void))dlsym(support, START) : NULL;
	if (!start) {
		weft_mpi_warn_once(
			"this Open MPI was built with CUDA, but its "
			"libmca_common_cuda.so does not load, so collectives "
			"cannot take GPU buffers; --mca opal_cuda_support 0 "
			"accepts that");
		return;
	}
	stop = (void (*)(void))dlsym(support, "mca_common_cuda_fini");
	/* A node without a GPU is nothing to remark on. */
	opal_warn_on_missing_libcuda = false;
	start();
	opal_warn_on_missing_libcuda = warns;
}

void weft_mpi_stop_accelerator(void)
{
	if (stop)
		stop();
	stop = NULL;
}

#else

void weft_mpi_start_accelerator(void)
{
}

void weft_mpi_stop_accelerator(void)
{
}

#endif
