// SPDX-License-Identifier: BSD-3-Clause
/* The registration cache. */
#include "mem/cache.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>
#include <weft.h>

#include "core/counters.h"
#include "mem/maps.h"

/* Bounds the device's key table, and the scan for each unmap event. */
enum {
	MAX_MRS = 1024,
	/* Map keys are a page address ORed with the access and this flag. */
	GPU_KEY = 1 << 8,
};

static size_t bytes_of(const struct weft_mr *mr)
{
	return mr->range.end - mr->range.start;
}

void weft_cache_init(struct weft_cache *cache)
{
	weft_map_init(&cache->map, cache->env);
	weft_list_init(&cache->mrs);
	cache->gpu_refusal = "the path cannot register GPU memory";
	cache->page_size = (size_t)sysconf(_SC_PAGESIZE);
}

static void destroy_mr(struct weft_mr *mr)
{
	mr->cache->unpin(mr);
	mr->cache->env->free(mr);
}

/* Remove @mr from the cache. If it is in use, its last put deregisters it. */
static void remove_mr(struct weft_cache *cache, struct weft_mr *mr,
		      const char *why)
{
	weft_trace(cache->log,
		   "mr cache: removed %#" PRIxPTR ", %zu bytes, %u users: %s",
		   mr->range.start, bytes_of(mr), mr->users, why);
	weft_map_remove(&cache->map, &mr->by_start);
	weft_list_remove(&mr->node);
	mr->cached = false;
	if (mr->users)
		return;
	cache->idle_bytes -= bytes_of(mr);
	destroy_mr(mr);
}

/* Return: whether anything was unpinned. */
static bool evict(struct weft_cache *cache, size_t bytes, size_t count)
{
	bool any = false;

	weft_list_for_each_entry(struct weft_mr, mr, &cache->mrs, node) {
		if (cache->idle_bytes <= bytes && cache->map.count <= count)
			break;
		if (mr->users)
			continue;
		remove_mr(cache, mr, "evicted");
		any = true;
	}
	return any;
}

bool weft_cache_evict_idle(struct weft_cache *cache)
{
	return evict(cache, 0, 0);
}

void weft_cache_destroy(void *arg)
{
	struct weft_cache *cache = arg;

	weft_cache_evict_idle(cache);
	weft_map_destroy(&cache->map);
	if (cache->monitored)
		weft_monitor_leave();
}

static bool has_unmap_log(const struct weft_cache *cache)
{
	return cache->monitored || (cache->monitor_failed && cache->reported);
}

static void invalidate_unmapped(struct weft_cache *cache)
{
	struct weft_range gone;

	while (has_unmap_log(cache) &&
	       weft_monitor_next(&cache->cursor, &gone)) {
		weft_list_for_each_entry(struct weft_mr, mr, &cache->mrs,
					 node) {
			if (!weft_range_overlaps(mr->range, gone))
				continue;
			cache->counters[WEFT_COUNTER_CACHE_STALE]++;
			remove_mr(cache, mr, "its pages were unmapped");
		}
	}
}

void weft_cache_drop_stale(struct weft_cache *cache)
{
	invalidate_unmapped(cache);
	weft_list_for_each_entry(struct weft_mr, mr, &cache->mrs, node) {
		if (!mr->on_gpu ||
		    cache->gpu->ops->exists(cache->gpu, &mr->memory))
			continue;
		cache->counters[WEFT_COUNTER_CACHE_STALE]++;
		remove_mr(cache, mr, "its GPU allocation was freed");
	}
}

/* The monitor starts on first need: many programs never send a long message. */
bool weft_cache_works(struct weft_cache *cache)
{
	if (!cache->limit || cache->monitored || cache->monitor_failed)
		return has_unmap_log(cache);
	cache->monitored = !weft_monitor_join(&cache->cursor);
	cache->monitor_failed = !cache->monitored;
	if (cache->monitor_failed)
		weft_log(cache->log, WEFT_LOG_INFO,
			 "the registration cache %s: %s",
			 cache->reported ? "relies on memory hooks" : "is off",
			 weft_last_error());
	return has_unmap_log(cache);
}

/*
 * Invalidate the entries whose memory has been unmapped. Return: false if the
 * cache cannot be used now, because it is off or an unmap is in progress.
 */
static bool sync_with_unmaps(struct weft_cache *cache)
{
	if (!weft_cache_works(cache) ||
	    (cache->monitored && !weft_monitor_sync()))
		return false;
	invalidate_unmapped(cache);
	return true;
}

static struct weft_mr *create_mr(struct weft_cache *cache,
				 struct weft_range range,
				 enum weft_mr_access access,
				 const struct weft_gpu_memory *memory)
{
	struct weft_mr *mr = weft_zalloc(cache->env, sizeof(*mr));
	int err;

	if (!mr) {
		weft_fail_memory();
		return NULL;
	}
	mr->on_gpu = memory;
	if (memory)
		mr->memory = *memory;
	mr->range = range;
	mr->access = access;
	mr->cache = cache;
	mr->users = 1;
	err = cache->pin(cache, mr);
	if ((err == -ENOMEM || err == -ENOSPC) && weft_cache_evict_idle(cache))
		err = cache->pin(cache, mr);
	if (err) {
		cache->env->free(mr);
		return NULL;
	}
	cache->counters[WEFT_COUNTER_CACHE_MISSES]++;
	return mr;
}

static struct weft_mr *lookup(struct weft_cache *cache, uint64_t key,
			      struct weft_range range, uint64_t gpu_id)
{
	struct weft_map_node *node = weft_map_find(&cache->map, key);
	struct weft_mr *mr;

	if (!node)
		return NULL;
	mr = weft_container(node, struct weft_mr, by_start);
	if (mr->range.end < range.end || mr->memory.id != gpu_id) {
		cache->counters[WEFT_COUNTER_CACHE_STALE] +=
			mr->memory.id != gpu_id;
		remove_mr(cache, mr,
			  mr->memory.id != gpu_id
				  ? "its GPU allocation was replaced"
				  : "a longer mr is needed");
		return NULL;
	}
	if (!mr->users++)
		cache->idle_bytes -= bytes_of(mr);
	weft_list_move(&cache->mrs, &mr->node);
	cache->counters[WEFT_COUNTER_CACHE_HITS]++;
	return mr;
}

/*
 * Round out to whole pages. Neighbouring registrations are never merged, so an
 * rkey gives a peer access only to the pages of the buffer it was sent for.
 */
static struct weft_range pages_of(const struct weft_cache *cache,
				  const void *buf, size_t len)
{
	return (struct weft_range){
		(uintptr_t)buf & ~(cache->page_size - 1),
		weft_round_up((uintptr_t)buf + len, cache->page_size),
	};
}

static void insert_mr(struct weft_cache *cache, struct weft_mr *mr,
		      uint64_t key)
{
	mr->cached = true;
	mr->by_start.key = key;
	weft_map_insert(&cache->map, &mr->by_start);
	weft_list_append(&cache->mrs, &mr->node);
}

struct weft_mr *weft_cache_get(struct weft_cache *cache, const void *buf,
			       size_t len, enum weft_mr_access access)
{
	const struct weft_range range = pages_of(cache, buf, len);
	const uint64_t key = range.start | access;
	struct weft_mr *mr;
	bool watched;

	if (!sync_with_unmaps(cache))
		return create_mr(cache, range, access, NULL);
	mr = lookup(cache, key, range, 0);
	if (mr)
		return mr;

	watched =
		cache->monitored
			? weft_monitor_watch(range)
			: weft_maps_anonymous(range, &(struct weft_range){ 0 });
	mr = create_mr(cache, range, access, NULL);
	if (mr && watched)
		insert_mr(cache, mr, key);
	else if (mr)
		weft_trace(cache->log,
			   "mr cache: not keeping %#" PRIxPTR
			   ", %zu bytes: cannot watch it for unmaps",
			   range.start, bytes_of(mr));
	return mr;
}

struct weft_mr *weft_cache_get_gpu(struct weft_cache *cache,
				   const struct weft_gpu_memory *memory,
				   const void *buf, size_t len,
				   enum weft_mr_access access)
{
	const struct weft_range range = pages_of(cache, buf, len);
	const uint64_t key = range.start | GPU_KEY | access;
	struct weft_mr *mr = lookup(cache, key, range, memory->id);

	if (mr)
		return mr;
	/*
	 * A cached registration can keep the driver from releasing GPU memory
	 * that the program has freed, so drop those before adding another.
	 */
	weft_cache_drop_stale(cache);
	/*
	 * An RDMA read into GPU memory must be followed by a flush. Try one
	 * now, so that a GPU that cannot flush falls back to staging.
	 */
	if (access == WEFT_MR_SINK &&
	    cache->gpu->ops->flush(cache->gpu, memory))
		return NULL;
	mr = create_mr(cache, range, access, memory);
	if (mr && cache->limit)
		insert_mr(cache, mr, key);
	return mr;
}

void weft_cache_put(struct weft_mr *mr, bool revoke)
{
	struct weft_cache *cache = mr->cache;

	if (revoke && mr->cached)
		remove_mr(cache, mr, "its rkey is revoked");
	if (--mr->users)
		return;
	if (!mr->cached) {
		destroy_mr(mr);
		return;
	}
	cache->idle_bytes += bytes_of(mr);
	evict(cache, cache->limit, MAX_MRS);
}
