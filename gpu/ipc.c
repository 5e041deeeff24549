// SPDX-License-Identifier: BSD-3-Clause
/*
 * Copying from another process's device memory by CUDA IPC. Opening a handle is
 * slow, so mappings are cached. But memory that its owner frees is not released
 * until every mapping of it is closed, so idle mappings expire quickly.
 */
#include <errno.h>

#include "gpu/context.h"

#define MAX_IDLE (500 * WEFT_MS)

enum {
	MAX_MAPPINGS = 64
};

struct mapping {
	struct weft_list node;
	uint64_t owner;
	struct weft_gpu_ipc_handle ipc_handle;
	CUresult result; /* failures are slow too, so they are cached */
	CUdeviceptr base;
	/* Checked against the driver: the peer's ipc_handle is not trusted. */
	size_t size;
	unsigned int users;
	uint64_t used_at;
};

_Static_assert(sizeof(CUipcMemHandle) ==
		       sizeof(((struct weft_gpu_ipc_handle *)0)->handle),
	       "wire format");

int weft_cuda_get_ipc_handle(struct weft_gpu *gpu,
			     const struct weft_gpu_memory *memory,
			     struct weft_gpu_ipc_handle *ipc_handle)
{
	struct weft_cuda *cuda = gpu->state;
	struct weft_cuda_context *context;
	CUipcMemHandle handle = { 0 };
	int err = weft_cuda_enter(cuda, memory, &context);

	if (err)
		return err;
	err = weft_cuda_check(
		&cuda->cu, cuda->cu.cuIpcGetMemHandle(&handle, memory->start),
		"get a CUDA IPC handle");
	weft_cuda_leave(cuda, context);
	memcpy(ipc_handle->handle, &handle, sizeof(handle));
	ipc_handle->id = memory->id;
	ipc_handle->start = memory->start;
	ipc_handle->size = memory->size;
	return err;
}

static void close_mapping(struct weft_cuda *cuda,
			  struct weft_cuda_context *context,
			  struct mapping *mapping)
{
	if (context->handle && !mapping->result)
		cuda->cu.cuIpcCloseMemHandle(mapping->base);
	weft_list_remove(&mapping->node);
	cuda->gpu->env->free(mapping);
}

void weft_cuda_unmap_idle(struct weft_cuda *cuda,
			  struct weft_cuda_context *context, uint64_t before)
{
	weft_list_for_each_entry(struct mapping, old, &context->mappings, node)
		if (!old->users && old->used_at < before)
			close_mapping(cuda, context, old);
}

void weft_cuda_sweep(struct weft_gpu *gpu)
{
	const uint64_t before = weft_until(gpu->env->now(), MAX_IDLE);
	struct weft_cuda *cuda = gpu->state;

	weft_list_for_each_entry(struct weft_cuda_context, context,
				 &cuda->contexts, node) {
		const struct mapping *oldest = weft_list_first(
			struct mapping, &context->mappings, node);

		if (!oldest || oldest->used_at >= before ||
		    !weft_cuda_reenter(cuda, context))
			continue;
		weft_cuda_unmap_idle(cuda, context, before);
		weft_cuda_leave(cuda, context);
	}
}

/* If a new allocation of the same owner overlaps @old, @old has been freed. */
static bool replaces(const struct mapping *fresh, const struct mapping *old)
{
	return old->owner == fresh->owner &&
	       old->ipc_handle.start <
		       fresh->ipc_handle.start + fresh->ipc_handle.size &&
	       fresh->ipc_handle.start <
		       old->ipc_handle.start + old->ipc_handle.size;
}

static void evict_mappings(struct weft_cuda *cuda,
			   struct weft_cuda_context *context,
			   const struct mapping *fresh)
{
	uint64_t room = cuda->gpu->settings->cache_limit;
	unsigned int count = 1;

	for (struct weft_list *node = context->mappings.prev;
	     node != &context->mappings;) {
		struct mapping *old =
			weft_container(node, struct mapping, node);

		node = node->prev;
		if (!old->users &&
		    (replaces(fresh, old) || count >= MAX_MAPPINGS ||
		     old->ipc_handle.size > room)) {
			close_mapping(cuda, context, old);
			continue;
		}
		room -= weft_min(room, old->ipc_handle.size);
		count++;
	}
}

/* Return: how many bytes are mapped from @base on. */
static size_t size_at(const struct weft_cuda_driver *cu, CUdeviceptr base)
{
	CUdeviceptr start;
	size_t size;

	return cu->cuMemGetAddressRange(&start, &size, base)
		       ? 0
		       : start + size - base;
}

static struct mapping *get_mapping(struct weft_cuda *cuda,
				   struct weft_cuda_context *context,
				   uint64_t owner,
				   const struct weft_gpu_ipc_handle *ipc_handle)
{
	struct mapping *mapping;
	CUipcMemHandle handle;

	weft_list_for_each_entry(struct mapping, old, &context->mappings, node)
		if (old->owner == owner && old->ipc_handle.id == ipc_handle->id)
			return old;
	mapping = weft_zalloc(cuda->gpu->env, sizeof(*mapping));
	if (!mapping)
		return NULL;
	weft_list_init(&mapping->node);
	mapping->owner = owner;
	mapping->ipc_handle = *ipc_handle;
	evict_mappings(cuda, context, mapping);
	memcpy(&handle, ipc_handle->handle, sizeof(handle));
	mapping->result = cuda->cu.cuIpcOpenMemHandle(
		&mapping->base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
	if (!mapping->result)
		mapping->size = weft_min(ipc_handle->size,
					 size_at(&cuda->cu, mapping->base));
	return mapping;
}

static int read_mapping(struct weft_cuda *cuda,
			struct weft_cuda_context *context,
			struct mapping *mapping, struct weft_gpu_batch batch)
{
	struct weft_gpu_copy copy = *batch.copies;
	const uint64_t offset =
		(uintptr_t)copy.from - mapping->ipc_handle.start;

	mapping->used_at = cuda->gpu->env->now();
	weft_list_move(&context->mappings, &mapping->node);
	if (mapping->result)
		return weft_cuda_check(&cuda->cu, mapping->result,
				       "open the sender's CUDA IPC handle");
	if (offset > mapping->size || copy.len > mapping->size - offset)
		return weft_fail(-EPROTO, "the sender's buffer is not within "
					  "its allocation");
	copy.from = (const char *)(uintptr_t)(mapping->base + offset);
	batch.copies = &copy;
	return weft_cuda_submit(cuda, context, &batch, &mapping->users);
}

int weft_cuda_copy_ipc(struct weft_gpu *gpu, const struct weft_gpu_batch *batch,
		       uint64_t owner,
		       const struct weft_gpu_ipc_handle *ipc_handle)
{
	struct weft_cuda *cuda = gpu->state;
	struct weft_cuda_context *context;
	struct mapping *mapping;
	int err = weft_cuda_enter(cuda, batch->memory, &context);

	if (err)
		return err;
	mapping = get_mapping(cuda, context, owner, ipc_handle);
	err = mapping ? read_mapping(cuda, context, mapping, *batch)
		      : weft_fail_memory();
	weft_cuda_leave(cuda, context);
	return err;
}
