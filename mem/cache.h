/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The registration cache. A stale entry raises no error, it delivers wrong
 * bytes, so only host memory that the monitor watches is ever cached, and an
 * entry for a GPU's memory counts only while its allocation's id is the same.
 */
#ifndef WEFT_MEM_CACHE_H
#define WEFT_MEM_CACHE_H

#include "core/list.h"
#include "core/log.h"
#include "core/map.h"
#include "gpu/gpu.h"
#include "mem/monitor.h"

enum weft_mr_access {
	WEFT_MR_SOURCE, /* peers may read it */
	WEFT_MR_SINK,	/* our own reads land in it; peers get no key */
};

struct weft_mr {
	struct weft_range range; /* whole pages */
	enum weft_mr_access access;
	bool on_gpu;
	struct weft_gpu_memory memory; /* if so */

	/* Set by the device. */
	void *handle;
	uint64_t key;
	uintptr_t origin; /* peers address a byte by its distance from here */
	/* On further ports. Their keys fill @key's upper half, then this. */
	uint64_t more_rkeys;
	void *more_handles[3];

	struct weft_cache *cache;
	struct weft_map_node by_start;
	struct weft_list node;
	unsigned int users;
	bool cached;
};

struct weft_cache {
	/* Set by the owner before weft_cache_init(). */
	int (*pin)(struct weft_cache *cache, struct weft_mr *mr);
	void (*unpin)(struct weft_mr *mr);
	size_t limit;	   /* idle bytes; zero caches nothing */
	bool pins_nothing; /* so it is not worth keeping or overlapping */
	bool reported;	   /* the program logs its unmaps itself */
	const struct weft_env *env;
	const struct weft_log *log;
	uint64_t *counters;
	struct weft_gpu *gpu;
	/* Why pin() takes no GPU memory. The owner clears it if it does. */
	const char *gpu_refusal;

	struct weft_map map;
	struct weft_list mrs; /* least recently used first */
	size_t idle_bytes;
	size_t page_size;
	uint64_t cursor;
	bool monitored;
	bool unwatched; /* the monitor could not start */
};

void weft_cache_init(struct weft_cache *cache);

/* No region may be in use. */
void weft_cache_destroy(void *cache);

/* Whether registrations of ordinary memory are kept. */
bool weft_cache_works(struct weft_cache *cache);

/* Return: a region that covers the buffer, or NULL: copy instead. */
struct weft_mr *weft_cache_get(struct weft_cache *cache, const void *buf,
			       size_t len, enum weft_mr_access access);

/* The same within @memory. A failure sets a reason. */
struct weft_mr *weft_cache_get_gpu(struct weft_cache *cache,
				   const struct weft_gpu_memory *memory,
				   const void *buf, size_t len,
				   enum weft_mr_access access);

/* With @revoke, its key stops working as soon as nobody else uses it. */
void weft_cache_put(struct weft_mr *mr, bool revoke);

/* Unpin all that is idle. Return: whether there was any. */
bool weft_cache_shed(struct weft_cache *cache);

/* Unpin what the program has unmapped, or freed on GPUs. Takes driver calls. */
void weft_cache_review(struct weft_cache *cache);

#endif
