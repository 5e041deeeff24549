// SPDX-License-Identifier: BSD-3-Clause
/* What the accelerator layer does whatever its back end. */
#include "gpu/gpu.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft.h>

int weft_gpu_open(struct weft_gpu *gpu, weft_gpu_backend *backend)
{
	static void *const never;

	gpu->maybe_gpu = &never;
	if (!backend || gpu->settings->gpu == WEFT_GPU_OFF)
		return 0;
	return backend(gpu);
}

void weft_gpu_close(void *arg)
{
	struct weft_gpu *gpu = arg;

	if (gpu->ops)
		gpu->ops->close(gpu);
	if (gpu->pool)
		munmap(gpu->pool, gpu->pool_size);
}

int weft_gpu_map_pool(struct weft_gpu *gpu, size_t size)
{
	void *pool = mmap(NULL, size, PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (pool == MAP_FAILED)
		return weft_fail_errno("map the staging buffers");
	madvise(pool, size, MADV_DONTFORK);
	gpu->pool = pool;
	gpu->pool_size = size;
	return 0;
}

bool weft_gpu_may_go_direct(struct weft_gpu *gpu)
{
	if (!gpu->ops || gpu->settings->gpu != WEFT_GPU_AUTO)
		return false;
	if (weft_gpu_detect_due(gpu))
		gpu->ops->detect(gpu);
	return gpu->has_driver;
}

bool weft_gpu_has_peermem(void)
{
	return !access("/sys/module/nvidia_peermem/version", F_OK) ||
	       !access("/sys/module/nv_peer_mem/version", F_OK) ||
	       !access("/sys/kernel/mm/memory_peers/nv_mem/version", F_OK);
}

void weft_gpu_log_once(struct weft_gpu *gpu, enum weft_log_level level,
		       const char *what, const char *detail)
{
	uint64_t hash;

	if (level > gpu->log->level ||
	    gpu->logged_count == WEFT_COUNT(gpu->logged_hashes))
		return;
	hash = weft_hash(what, strlen(what)) ^
	       weft_hash(detail, strlen(detail));
	for (unsigned int i = 0; i < gpu->logged_count; i++)
		if (gpu->logged_hashes[i] == hash)
			return;
	gpu->logged_hashes[gpu->logged_count++] = hash;
	weft_log(gpu->log, level, "%s%s", what, detail);
}

#ifndef HAVE_CUDA
int weft_gpu_native(struct weft_gpu *gpu)
{
	(void)gpu;
	return 0;
}

int weft_gpu_describe(char *text, size_t size)
{
	if (!text || !size)
		return weft_fail(-EINVAL, "there is no room for the text");
	snprintf(text, size,
		 "not built in; configure weft with --with-cuda=DIR\n");
	return 0;
}
#endif
