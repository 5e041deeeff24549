// SPDX-License-Identifier: BSD-3-Clause
/*
 * Noticing the driver without loading it.
 *
 * No pointer is a device's until the program has loaded the driver, which it
 * may do at any time. The dynamic linker appends each library to a public
 * list, so the newest one's link to the next is NULL until something is
 * loaded. That link is the sign that the fast paths test, and a reference
 * keeps its library from being unloaded under them.
 */
#include "gpu/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <weft.h>

#define QUOTE(name) #name
#define REQUIRED(name) \
	{ QUOTE(name), offsetof(struct weft_cuda_driver, name), true },
#define OPTIONAL(name) \
	{ QUOTE(name), offsetof(struct weft_cuda_driver, name), false },

static const struct {
	const char *name;
	size_t offset;
	bool required;
} symbols[] = { WEFT_CUDA_CALLS(REQUIRED) WEFT_CUDA_OPTIONAL_CALLS(OPTIONAL) };

int weft_cuda_bind(struct weft_cuda_driver *cu, void *library)
{
	for (size_t i = 0; i < WEFT_COUNT(symbols); i++) {
		void *address = dlsym(library, symbols[i].name);

		if (!address && symbols[i].required)
			return weft_fail(-ENOSYS,
					 "the CUDA driver lacks %s; install "
					 "one for CUDA 11.3 or later",
					 symbols[i].name);
		memcpy((char *)cu + symbols[i].offset, &address,
		       sizeof(address));
	}
	cu->bound = true;
	return 0;
}

static int note_name(struct dl_phdr_info *info, size_t size, void *name)
{
	(void)size;
	snprintf(name, PATH_MAX, "%s", info->dlpi_name);
	return 0;
}

void weft_cuda_unwatch(struct weft_cuda_driver *cu, struct weft_gpu *gpu)
{
	static void *const always = (void *)&always;

	gpu->sign = &always;
	if (cu->newest)
		dlclose(cu->newest);
	cu->newest = NULL;
}

/* On a failure the sign stays as it is, and the next buffer tries again. */
static void watch(struct weft_cuda_driver *cu, struct weft_gpu *gpu)
{
	char name[PATH_MAX] = "";
	struct link_map *map;

	dl_iterate_phdr(note_name, name);
	cu->newest = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
	if (cu->newest && !dlinfo(cu->newest, RTLD_DI_LINKMAP, &map))
		gpu->sign = (void *const *)&map->l_next;
}

bool weft_cuda_look(struct weft_cuda_driver *cu, struct weft_gpu *gpu)
{
	void *library;

	weft_cuda_unwatch(cu, gpu);
	/* First, so that a driver that comes during the look is not missed. */
	watch(cu, gpu);
	/* Never closed: unloading the driver is not safe. */
	library = dlopen(WEFT_CUDA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
	if (library && weft_cuda_bind(cu, library))
		weft_gpu_say(gpu, WEFT_LOG_WARN,
			     "GPU buffers will not work: ", weft_last_error());
	if (cu->bound)
		weft_cuda_unwatch(cu, gpu);
	/* Leave the program no error of ours to find. */
	dlerror();
	return cu->bound;
}

int weft_cuda_check(const struct weft_cuda_driver *cu, CUresult result,
		    const char *what)
{
	const char *name = NULL;

	if (result == CUDA_SUCCESS)
		return 0;
	cu->cuGetErrorName(result, &name);
	weft_set_reason("cannot %s: %s (%d)", what, name ? name : "CUDA error",
			(int)result);
	if (result == CUDA_ERROR_DEINITIALIZED ||
	    result == CUDA_ERROR_CONTEXT_IS_DESTROYED)
		return -ENODEV;
	return result == CUDA_ERROR_OUT_OF_MEMORY ? -ENOMEM : -EIO;
}

int weft_cuda_attribute(const struct weft_cuda_driver *cu, int ordinal,
			CUdevice_attribute attribute)
{
	CUdevice device;
	int value = 0;

	if (cu->cuDeviceGet(&device, ordinal) ||
	    cu->cuDeviceGetAttribute(&value, attribute, device))
		return 0;
	return value;
}
