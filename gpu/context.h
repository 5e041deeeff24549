/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The CUDA back end's state. Weft creates no CUDA context and holds no
 * reference to one. It uses the program's, which the program may destroy at any
 * time between two calls.
 */
#ifndef WEFT_GPU_CONTEXT_H
#define WEFT_GPU_CONTEXT_H

#include "core/list.h"
#include "gpu/anchor.h"
#include "gpu/driver.h"

/* What weft has made in one of the program's contexts. */
struct weft_cuda_context {
	struct weft_list node;
	CUcontext handle; /* NULL once it is known to be destroyed */
	/*
	 * A small allocation that shows whether the context is alive. After a
	 * device reset the context has the same handle, but its old streams and
	 * events are dangling pointers. The reset also frees this allocation,
	 * and querying an address is always safe.
	 */
	struct weft_gpu_memory canary;
	/*
	 * This context's own mapping of the staging pool. A host registration
	 * is lost with its context, and an address can be registered only once,
	 * so each context registers an alias of the same pages. If that fails,
	 * this is the pool's own address, unpinned.
	 */
	char *view;
	CUstreamCaptureMode outer_mode;
	CUstream streams[WEFT_GPU_NDIRECTIONS];
	struct weft_list
		fences[WEFT_GPU_NDIRECTIONS]; /* under way, oldest first */
	struct weft_list spare_fences;
	struct weft_list mappings; /* least recently used first */
};

/* A CUDA event recorded after the last copy of a batch. */
struct weft_cuda_fence {
	struct weft_list node;
	CUevent event;
	struct weft_gpu_result result;
	unsigned int *users; /* of the mapping that it reads, or NULL */
};

struct weft_cuda {
	struct weft_cuda_driver cu;
	struct weft_gpu *gpu;
	struct weft_list contexts;
	/*
	 * Used until the driver is bound, to detect newly loaded libraries: by
	 * the anchor, or if there is none by the count of libraries.
	 */
	struct weft_anchor *anchor;
	unsigned long long libraries;
};

static inline bool weft_cuda_busy(const struct weft_cuda_context *context)
{
	for (int direction = 0; direction < WEFT_GPU_NDIRECTIONS; direction++)
		if (!weft_list_empty(&context->fences[direction]))
			return true;
	return false;
}

/* context.c */
bool weft_cuda_exists(struct weft_gpu *gpu,
		      const struct weft_gpu_memory *memory);

/* Make a context that can reach @memory current, until weft_cuda_leave(). */
int weft_cuda_enter(struct weft_cuda *cuda,
		    const struct weft_gpu_memory *memory,
		    struct weft_cuda_context **context);
/* The same for a known one. Return: false if it has ended. */
bool weft_cuda_reenter(struct weft_cuda *cuda,
		       struct weft_cuda_context *context);
void weft_cuda_leave(struct weft_cuda *cuda, struct weft_cuda_context *context);

/* Map and pin the staging pool for @context, which must be current. */
void weft_cuda_pin_pool(struct weft_cuda *cuda,
			struct weft_cuda_context *context);
void weft_cuda_close(struct weft_gpu *gpu);

/* copy.c. @context is current; *@users counts the batch until it ends. */
int weft_cuda_submit(struct weft_cuda *cuda, struct weft_cuda_context *context,
		     const struct weft_gpu_batch *batch, unsigned int *users);
int weft_cuda_copy(struct weft_gpu *gpu, const struct weft_gpu_batch *batch);
unsigned int weft_cuda_poll(struct weft_gpu *gpu,
			    struct weft_gpu_result *results, unsigned int max);

/* ipc.c */
int weft_cuda_get_ipc_handle(struct weft_gpu *gpu,
			     const struct weft_gpu_memory *memory,
			     struct weft_gpu_ipc_handle *ipc_handle);
int weft_cuda_copy_ipc(struct weft_gpu *gpu, const struct weft_gpu_batch *batch,
		       uint64_t owner,
		       const struct weft_gpu_ipc_handle *ipc_handle);
void weft_cuda_sweep(struct weft_gpu *gpu);

/* Close the mappings unused since @before. @context is current, or ended. */
void weft_cuda_unmap_idle(struct weft_cuda *cuda,
			  struct weft_cuda_context *context, uint64_t before);

#endif
