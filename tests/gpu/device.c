// SPDX-License-Identifier: BSD-3-Clause
/* The driver, and buffers of each kind of memory. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/doubles/cuda/double.h"

/* Each harness has one. */
_Noreturn void fail_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

struct driver cu;

const char *const memory_names[MEMORY_KINDS] = {
	"host", "pinned", "plain", "managed", "pool", "VMM",
};

static void *library;
static __typeof__(cuda_double_count) *count_in_double;

void check_cuda(const char *file, int line, const char *call, CUresult result)
{
	if (result)
		fail_at(file, line, "%s gave CUDA error %d", call, result);
}

void configure_double(const char *setting)
{
	const char *old = getenv("CUDA_DOUBLE");
	char text[256];

	snprintf(text, sizeof(text), "%s,%s", old ? old : "", setting);
	setenv("CUDA_DOUBLE", text, 1);
}

void load_driver(void)
{
	if (library)
		return;
	library = dlopen("libcuda.so.1", RTLD_NOW);
	if (!library)
		FAIL("no CUDA driver: %s", dlerror());
#define TEXT(name) #name
#define LOAD(name)                                   \
	if (!(cu.name = dlsym(library, TEXT(name)))) \
		FAIL("the driver is older than this cuda.h: %s", dlerror());
	DRIVER_CALLS(LOAD)
	count_in_double = CUDA_DOUBLE(cuda_double_count);
}

CUcontext use_device(int ordinal)
{
	CUcontext context;

	load_driver();
	CU(cuInit(0));
	CU(cuDevicePrimaryCtxRetain(&context, ordinal));
	CU(cuCtxSetCurrent(context));
	return context;
}

CUcontext new_context(int ordinal)
{
	CUcontext context;

	load_driver();
	CU(cuInit(0));
#if CUDA_VERSION >= 13000
	CU(cuCtxCreate(&context, NULL, 0, ordinal));
#else
	CU(cuCtxCreate(&context, 0, ordinal));
#endif
	return context;
}

CUcontext current_context(void)
{
	CUcontext context;

	CU(cuCtxGetCurrent(&context));
	return context;
}

int device_count(void)
{
	int count;

	load_driver();
	CU(cuInit(0));
	CU(cuDeviceGetCount(&count));
	return count;
}

bool is_active(int ordinal)
{
	unsigned int flags;
	int active;

	CU(cuDevicePrimaryCtxGetState(ordinal, &flags, &active));
	return active;
}

size_t free_device_memory(void)
{
	size_t left, total;

	CU(cuMemGetInfo(&left, &total));
	return left;
}

bool libfabric_may_use_cuda(void)
{
	const char *paths = getenv("WEFT_PATHS");

	/* Only the suite that sets up the doubles knows the route. */
	return paths && strstr(paths, "ofi") && !getenv("GPU_ROUTE");
}

bool on_double(void)
{
	load_driver();
	return count_in_double;
}

long driver_count(const char *name)
{
	return on_double() ? count_in_double(name) : 0;
}

static CUmemAllocationProp vmm_properties(void)
{
	CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
	};

	CU(cuCtxGetDevice(&properties.location.id));
	return properties;
}

static void map_segments(const struct buffer *buffer)
{
	const CUmemAllocationProp properties = vmm_properties();
	const CUmemAccessDesc access = { properties.location,
					 CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemGenericAllocationHandle handle;

	for (size_t i = 0; i < 2; i++) {
		CU(cuMemCreate(&handle, buffer->segment, &properties, 0));
		CU(cuMemMap(buffer->reserved + i * buffer->segment,
			    buffer->segment, 0, handle, 0));
		CU(cuMemRelease(handle));
	}
	CU(cuMemSetAccess(buffer->reserved, 2 * buffer->segment, &access, 1));
}

static CUdeviceptr allocate_vmm(struct buffer *buffer)
{
	const CUmemAllocationProp properties = vmm_properties();
	const size_t half = buffer->size / 2;
	size_t unit;

	CU(cuMemGetAllocationGranularity(&unit, &properties,
					 CU_MEM_ALLOC_GRANULARITY_MINIMUM));
	buffer->segment = (buffer->size - half + unit - 1) / unit * unit;
	CU(cuMemAddressReserve(&buffer->reserved, 2 * buffer->segment, 0, 0,
			       0));
	map_segments(buffer);
	return buffer->reserved + buffer->segment - half;
}

struct buffer new_buffer(enum memory kind, size_t size)
{
	struct buffer buffer = { .kind = kind, .size = size };
	CUdeviceptr address = 0;
	void *host = NULL;

	if (kind == HOST)
		host = malloc(size);
	else if (kind == PINNED)
		CU(cuMemAllocHost(&host, size));
	else if (kind == PLAIN)
		CU(cuMemAlloc(&address, size));
	else if (kind == MANAGED)
		CU(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
	else if (kind == POOL)
		CU(cuMemAllocAsync(&address, size, NULL));
	else
		address = allocate_vmm(&buffer);
	if (kind == POOL)
		CU(cuStreamSynchronize(NULL));
	buffer.at = host ? host : (char *)(uintptr_t)address;
	if (!buffer.at)
		FAIL("cannot allocate %zu bytes", size);
	return buffer;
}

void free_buffer(const struct buffer *buffer)
{
	if (buffer->kind == HOST) {
		free(buffer->at);
	} else if (buffer->kind == PINNED) {
		CU(cuMemFreeHost(buffer->at));
	} else if (buffer->kind == POOL) {
		CU(cuMemFreeAsync(DEVICE_POINTER(buffer->at), NULL));
		CU(cuStreamSynchronize(NULL));
	} else if (buffer->kind == VMM) {
		CU(cuMemUnmap(buffer->reserved, 2 * buffer->segment));
		CU(cuMemAddressFree(buffer->reserved, 2 * buffer->segment));
	} else {
		CU(cuMemFree(DEVICE_POINTER(buffer->at)));
	}
}

void remap_buffer(const struct buffer *buffer)
{
	CU(cuMemUnmap(buffer->reserved, 2 * buffer->segment));
	map_segments(buffer);
}

/* Waits for the default stream only, so that weft's copies stay late. */
static void copy(enum memory kind, void *to, const void *from, size_t len)
{
	if (kind == HOST || kind == PINNED) {
		memcpy(to, from, len);
		return;
	}
	CU(cuMemcpy(DEVICE_POINTER(to), DEVICE_POINTER(from), len));
	CU(cuStreamSynchronize(NULL));
}

void write_buffer(const struct buffer *buffer, const void *from, size_t len)
{
	copy(buffer->kind, buffer->at, from, len);
}

void read_buffer(const struct buffer *buffer, void *to, size_t len)
{
	copy(buffer->kind, to, buffer->at, len);
}

void check_buffer(const struct buffer *buffer, const void *wanted, size_t len,
		  const char *what)
{
	const unsigned char *right = wanted;
	unsigned char *got = malloc(len + 1);
	size_t at = 0;

	if (!got)
		FAIL("cannot allocate %zu bytes", len);
	read_buffer(buffer, got, len);
	if (memcmp(got, right, len) != 0) {
		while (got[at] == right[at])
			at++;
		FAIL("%s: byte %zu of %zu in %s memory is %#x, not %#x", what,
		     at, len, memory_names[buffer->kind], got[at], right[at]);
	}
	free(got);
}
