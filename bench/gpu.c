// SPDX-License-Identifier: BSD-3-Clause
/* The few calls of the CUDA driver that a benchmark needs. */
#include "bench/gpu.h"

#include "bench/job.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static char failure[256];

static _Noreturn void fail_with(const char *remedy)
{
	job_fail("%s; %s", failure, remedy);
}

#ifdef HAVE_CUDA

#include <cuda.h>

#define CALLS(X)                    \
	X(cuCtxSetCurrent)          \
	X(cuDeviceGet)              \
	X(cuDeviceGetCount)         \
	X(cuDevicePrimaryCtxRetain) \
	X(cuGetErrorName)           \
	X(cuInit)                   \
	X(cuMemAlloc)               \
	X(cuMemAllocManaged)        \
	X(cuMemFree)                \
	X(cuMemcpy)                 \
	X(cuStreamSynchronize)

/*
 * cuda.h renames some calls by macros, such as cuMemAlloc to cuMemAlloc_v2.
 * These expand the name first, so that dlsym() finds the right version.
 */
#define FIELD(call) __typeof__(call) *(call);
#define TEXT(call) #call
#define LOOK_UP(call) &&(cu.call = dlsym(library, TEXT(call)))
#define TRY(call, ...) succeeded(#call, cu.call(__VA_ARGS__))

static struct {
	CALLS(FIELD)
} cu;
static CUcontext context;

static bool succeeded(const char *call, CUresult result)
{
	const char *name = NULL;

	if (result == CUDA_SUCCESS)
		return true;
	cu.cuGetErrorName(result, &name);
	snprintf(failure, sizeof(failure), "%s gave error %d (%s)", call,
		 result, name ? name : "unknown");
	return false;
}

static unsigned int local_rank(void)
{
	const char *text = getenv("OMPI_COMM_WORLD_LOCAL_RANK");

	if (!text)
		text = getenv("SLURM_LOCALID");
	return text ? (unsigned int)strtoul(text, NULL, 10) : 0;
}

void gpu_start(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	CUdevice device;
	int count;

	if (!(library CALLS(LOOK_UP)))
		snprintf(failure, sizeof(failure), "no CUDA driver: %s",
			 dlerror());
	else if (TRY(cuInit, 0) && TRY(cuDeviceGetCount, &count) &&
		 TRY(cuDeviceGet, &device, local_rank() % count) &&
		 TRY(cuDevicePrimaryCtxRetain, &context, device))
		TRY(cuCtxSetCurrent, context);
}

void *gpu_alloc(enum place place, size_t size)
{
	CUdeviceptr memory;

	if (failure[0])
		fail_with("run this rank on a node with a GPU, or give it H");
	if (place == MANAGED ? !TRY(cuMemAllocManaged, &memory, size,
				    CU_MEM_ATTACH_GLOBAL)
			     : !TRY(cuMemAlloc, &memory, size))
		fail_with("ask for less with -m or -W");
	return (void *)(uintptr_t)memory;
}

void gpu_free(void *memory)
{
	if (!TRY(cuMemFree, (uintptr_t)memory))
		fail_with("check the GPU with nvidia-smi");
}

void gpu_copy(void *to, const void *from, size_t size)
{
	/* With -T, this may be any thread. */
	if (!TRY(cuCtxSetCurrent, context) ||
	    !TRY(cuMemcpy, (uintptr_t)to, (uintptr_t)from, size) ||
	    !TRY(cuStreamSynchronize, NULL))
		fail_with("check the GPU with nvidia-smi");
}

#else

void gpu_start(void)
{
	snprintf(failure, sizeof(failure), "this build has no CUDA support");
}

void *gpu_alloc(enum place place, size_t size)
{
	(void)place, (void)size;
	fail_with("configure weft with --with-cuda=DIR");
}

/* Without an allocation, nothing gets this far. */
void gpu_free(void *memory)
{
	(void)memory;
	abort();
}

void gpu_copy(void *to, const void *from, size_t size)
{
	(void)to, (void)from, (void)size;
	abort();
}

#endif
