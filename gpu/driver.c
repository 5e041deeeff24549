// SPDX-License-Identifier: BSD-3-Clause
/*
 * Detecting the CUDA driver without loading it.
 *
 * There can be no device pointers until the program has loaded the driver,
 * which it may do at any time. Until then, gpu->sign points into the anchor
 * (see anchor.c), and so reads non-NULL once any library has been loaded since
 * the last weft_cuda_detect(). After the driver is bound it always reads
 * non-NULL.
 */
#include "gpu/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <weft.h>

#include "gpu/context.h"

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

bool weft_cuda_detect_due(struct weft_gpu *gpu)
{
	const struct weft_cuda *cuda = gpu->state;

	return cuda->anchor ? weft_gpu_possible(gpu)
			    : cuda->libraries != weft_libraries_loaded();
}

/*
 * Several threads may run this at once, and store their results in any order.
 * If an older result overwrites a newer one, its anchor and count show that
 * libraries were loaded after it, so the check simply runs again.
 */
void weft_cuda_detect(struct weft_gpu *gpu)
{
	static void *const always = (void *)&always;
	/*
	 * Get the anchor and the count before the dlopen(). A driver that is
	 * loaded just after the dlopen() then triggers another check.
	 */
	struct weft_anchor *anchor = weft_anchor_get(), *old;
	const unsigned long long libraries = weft_libraries_loaded();
	/* Never closed: unloading the driver is not safe. */
	void *library = dlopen(WEFT_CUDA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
	struct weft_cuda_driver cu = { 0 };
	const int err = library ? weft_cuda_bind(&cu, library) : 0;
	struct weft_cuda *cuda = gpu->state;

	if (!weft_guard_enter(gpu->guard)) {
		if (err)
			weft_gpu_log_once(gpu, WEFT_LOG_WARN,
					  "GPU buffers will not work: ",
					  weft_last_error());
		if (!cuda->cu.bound)
			cuda->cu = cu;
		old = cuda->anchor;
		cuda->anchor = cuda->cu.bound ? NULL : anchor;
		cuda->libraries = libraries;
		gpu->maybe_gpu =
			cuda->anchor ? weft_anchor_next_link(anchor) : &always;
		gpu->has_driver = cuda->cu.bound;
		if (cuda->anchor)
			anchor = NULL;
		weft_guard_leave(gpu->guard);
		weft_anchor_put(old);
	}
	weft_anchor_put(anchor);
	/*
	 * Clear our dlopen() error, so the program's dlerror() does not see it.
	 */
	dlerror();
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
