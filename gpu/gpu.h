/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The accelerator layer's interface. The protocol asks it about every user
 * buffer, and never touches memory that it claims.
 */
#ifndef WEFT_GPU_GPU_H
#define WEFT_GPU_GPU_H

#include <stddef.h>

#include "core/util.h"

struct weft_gpu;

/* An asynchronous copy between host and device memory, either way. */
struct weft_gpu_copy {
	void *to;
	const void *from;
	size_t len;
	void *cookie;
};

struct weft_gpu_result {
	void *cookie;
	int status;
};

/* All run under the guard, so none may wait for the device. */
struct weft_gpu_ops {
	/* Whether the CPU must keep off the memory at @address. */
	bool (*owns)(struct weft_gpu *gpu, const void *address);
	/* Start a copy. Unless this fails, poll() reports it exactly once. */
	int (*copy)(struct weft_gpu *gpu, const struct weft_gpu_copy *copy);
	/* Return: how many finished copies it stored, up to @max. */
	unsigned int (*poll)(struct weft_gpu *gpu,
			     struct weft_gpu_result *results, unsigned int max);
};

/* The first member of a back end's own state. */
struct weft_gpu {
	const struct weft_gpu_ops *ops;
};

/* @gpu is NULL where there is no back end: all memory is then the host's. */
static inline bool weft_gpu_owns(struct weft_gpu *gpu, const void *address)
{
	return weft_unlikely(gpu) && gpu->ops->owns(gpu, address);
}

#endif
