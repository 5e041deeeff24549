// SPDX-License-Identifier: BSD-3-Clause
/* Memory on the first GPU, by the few driver calls that this takes. */
#include "tools/info/gpu.h"

static char failure[256] = "this build has no CUDA support";

const char *gpu_failure(void)
{
	return failure;
}

#ifdef HAVE_CUDA

#include <cuda.h>
#include <dlfcn.h>

/* cuda.h renames some calls, so the name is expanded before it is looked up. */
#define NAME(call) #call
#define TRY(call, ...)                                                      \
	(dlsym(library, NAME(call)) &&                                      \
	 succeeded(#call, ((__typeof__(call) *)dlsym(library, NAME(call)))( \
				  __VA_ARGS__)))

static void *library;

static bool succeeded(const char *call, CUresult result)
{
	if (result != CUDA_SUCCESS)
		SET_TEXT(failure, "%s gave error %d", call, result);
	return result == CUDA_SUCCESS;
}

bool gpu_start(void)
{
	CUcontext context;
	CUdevice device;

	SET_TEXT(failure, "the CUDA driver is missing, or too old");
	library = dlopen("libcuda.so.1", RTLD_LAZY);
	return library && TRY(cuInit, 0) && TRY(cuDeviceGet, &device, 0) &&
	       TRY(cuDevicePrimaryCtxRetain, &context, device) &&
	       TRY(cuCtxSetCurrent, context);
}

void *gpu_alloc(size_t size)
{
	CUdeviceptr memory;

	return TRY(cuMemAlloc, &memory, size) ? (void *)(uintptr_t)memory
					      : NULL;
}

bool gpu_copy(void *to, const void *from, size_t size)
{
	return TRY(cuMemcpy, (uintptr_t)to, (uintptr_t)from, size) &&
	       TRY(cuStreamSynchronize, NULL);
}

#else

bool gpu_start(void)
{
	return false;
}

void *gpu_alloc(size_t size)
{
	(void)size;
	return NULL;
}

bool gpu_copy(void *to, const void *from, size_t size)
{
	(void)to, (void)from, (void)size;
	return false;
}

#endif
