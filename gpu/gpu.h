/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The accelerator layer's interface. The protocol asks it about every user
 * buffer, and never touches memory that it claims.
 */
#ifndef WEFT_GPU_GPU_H
#define WEFT_GPU_GPU_H

#include "core/env.h"
#include "core/guard.h"
#include "core/settings.h"

/* The vendor's names, for messages. */
#define WEFT_GPU_API "CUDA"
#define WEFT_GPU_SHARING "CUDA IPC" /* the route within a node */
#define WEFT_GPU_PEERMEM "nvidia-peermem"

/* One allocation on a device. */
struct weft_gpu_memory {
	uintptr_t start;
	size_t size;
	uint64_t id; /* never used again, unlike the address */
	void *context;
	int device;
	const char *unfit; /* why it can only be copied, or NULL */
};

enum weft_gpu_way {
	WEFT_GPU_TO_HOST,
	WEFT_GPU_TO_DEVICE,
	WEFT_GPU_TO_PEER,
	WEFT_GPU_NWAYS,
};

/* @rows pieces of @len bytes. With several, no pitch is less than @len. */
struct weft_gpu_copy {
	char *to;
	const char *from;
	size_t len;
	size_t rows;
	size_t to_pitch;
	size_t from_pitch;
};

/* Copies into or out of @memory that are reported as one. */
struct weft_gpu_batch {
	const struct weft_gpu_memory *memory;
	enum weft_gpu_way way;
	const struct weft_gpu_copy *copies;
	size_t count;
	void *cookie;
};

struct weft_gpu_result {
	void *cookie;
	int status;
};

/* Lets another process of this node map an allocation. Goes on the wire. */
struct weft_gpu_ipc_handle {
	uint8_t handle[64];
	uint64_t id;
	uint64_t start;
	uint64_t size;
};

struct weft_gpu;

/* All but look() and close() run under the guard, and wait for no device. */
struct weft_gpu_ops {
	/* Until there is a driver: whether one may have come since look(). */
	bool (*look_due)(struct weft_gpu *gpu);
	/* Take up the driver if it is loaded, and bring the sign up to date. */
	void (*look)(struct weft_gpu *gpu);

	/* Whether the CPU must keep off @address. If so, fills @memory. */
	bool (*locate)(struct weft_gpu *gpu, const void *address,
		       struct weft_gpu_memory *memory);
	/* Whether the program has not freed @memory. */
	bool (*exists)(struct weft_gpu *gpu,
		       const struct weft_gpu_memory *memory);

	/* Start @batch. Unless this fails, poll() reports it exactly once. */
	int (*copy)(struct weft_gpu *gpu, const struct weft_gpu_batch *batch);
	/* Return: how many finished batches it stored, up to @max. */
	unsigned int (*poll)(struct weft_gpu *gpu,
			     struct weft_gpu_result *results, unsigned int max);

	int (*share)(struct weft_gpu *gpu, const struct weft_gpu_memory *memory,
		     struct weft_gpu_ipc_handle *ipc_handle);
	/* As copy(), for one copy whose source is an address of @owner's. */
	int (*fetch)(struct weft_gpu *gpu, const struct weft_gpu_batch *batch,
		     uint64_t owner,
		     const struct weft_gpu_ipc_handle *ipc_handle);

	/* Return: a dmabuf descriptor for whole host pages, or an error. */
	int (*export)(struct weft_gpu *gpu,
		      const struct weft_gpu_memory *memory, uintptr_t start,
		      size_t len);
	/* Have the device see what an adapter has written to @memory. */
	int (*flush)(struct weft_gpu *gpu,
		     const struct weft_gpu_memory *memory);

	/* Twice a second: give back what lies unused. */
	void (*sweep)(struct weft_gpu *gpu);
	/* No batch is under way. */
	void (*close)(struct weft_gpu *gpu);
};

struct weft_gpu {
	/* Points at NULL for as long as all memory is surely the host's. */
	void *const *sign;
	const struct weft_gpu_ops *ops; /* NULL without a back end */
	void *state;
	bool has_driver;

	/* Set by the owner. */
	struct weft_guard *guard;
	const struct weft_env *env;
	const struct weft_log *log;
	const struct weft_settings *settings;

	char *pool; /* the host side of every copy */
	size_t pool_size;

	uint64_t said[16];
	unsigned int sayings;
};

/* Sets up @gpu's sign, operations and state. Touches no driver. */
typedef int weft_gpu_backend(struct weft_gpu *gpu);

weft_gpu_backend weft_gpu_native;

/* @backend may be NULL. */
int weft_gpu_open(struct weft_gpu *gpu, weft_gpu_backend *backend);
void weft_gpu_close(void *gpu);

/* Shared pages, so that a back end can map and pin them more than once. */
int weft_gpu_map_pool(struct weft_gpu *gpu, size_t size);

/* As a path opens: whether there is a driver, and direct routes are allowed. */
bool weft_gpu_may_go_direct(struct weft_gpu *gpu);

/* Whether a kernel module lets adapters register a device's addresses. */
bool weft_gpu_has_peermem(void);

/* Log @what and then @detail, unless that was said before. */
void weft_gpu_say(struct weft_gpu *gpu, enum weft_log_level level,
		  const char *what, const char *detail);

/* The fast paths' one test. */
static inline bool weft_gpu_possible(const struct weft_gpu *gpu)
{
	return weft_unlikely(__atomic_load_n(gpu->sign, __ATOMIC_RELAXED));
}

static inline bool weft_gpu_look_due(struct weft_gpu *gpu)
{
	return !gpu->has_driver && gpu->ops->look_due(gpu);
}

static inline bool weft_gpu_locate(struct weft_gpu *gpu, const void *address,
				   struct weft_gpu_memory *memory)
{
	return weft_gpu_possible(gpu) && gpu->ops->locate(gpu, address, memory);
}

static inline bool weft_gpu_holds(const struct weft_gpu_memory *memory,
				  const void *address, size_t len)
{
	const size_t offset = (uintptr_t)address - memory->start;

	return offset < memory->size && len <= memory->size - offset;
}

#endif
