// SPDX-License-Identifier: BSD-3-Clause
/* The registration cache. */
#include "mem/cache.h"

#include <errno.h>
#include <unistd.h>
#include <weft.h>

#include "core/counters.h"
#include "mem/maps.h"

/* Bounds the device's key table, and the scan for each unmap event. */
enum {
	MAX_REGIONS = 1024,
	GPU_KEY = 1 << 8, /* within a page, beside the access */
};

static size_t bytes_of(const struct weft_region *region)
{
	return region->range.end - region->range.start;
}

void weft_cache_init(struct weft_cache *cache)
{
	weft_map_init(&cache->map, cache->env);
	weft_list_init(&cache->regions);
	cache->gpu_refusal = "the path cannot register GPU memory";
	cache->page_size = (size_t)sysconf(_SC_PAGESIZE);
}

static void destroy(struct weft_region *region)
{
	region->cache->unpin(region);
	region->cache->env->free(region);
}

/* A region in use lives on until its last put. */
static void drop(struct weft_cache *cache, struct weft_region *region)
{
	weft_map_remove(&cache->map, &region->by_start);
	weft_list_remove(&region->node);
	region->cached = false;
	if (region->users)
		return;
	cache->idle_bytes -= bytes_of(region);
	destroy(region);
}

/* Return: whether anything was unpinned. */
static bool evict(struct weft_cache *cache, size_t bytes, size_t count)
{
	bool any = false;

	weft_list_for_each_entry(struct weft_region, region, &cache->regions,
				 node) {
		if (cache->idle_bytes <= bytes && cache->map.count <= count)
			break;
		if (region->users)
			continue;
		drop(cache, region);
		any = true;
	}
	return any;
}

bool weft_cache_shed(struct weft_cache *cache)
{
	return evict(cache, 0, 0);
}

void weft_cache_destroy(void *arg)
{
	struct weft_cache *cache = arg;

	weft_cache_shed(cache);
	weft_map_destroy(&cache->map);
	if (cache->monitored)
		weft_monitor_leave();
}

static bool has_log(const struct weft_cache *cache)
{
	return cache->monitored || (cache->unwatched && cache->reported);
}

static void sweep(struct weft_cache *cache)
{
	struct weft_range gone;

	while (has_log(cache) && weft_monitor_next(&cache->cursor, &gone)) {
		weft_list_for_each_entry(struct weft_region, region,
					 &cache->regions, node) {
			if (!weft_range_overlaps(region->range, gone))
				continue;
			cache->counters[WEFT_COUNTER_CACHE_STALE]++;
			drop(cache, region);
		}
	}
}

void weft_cache_review(struct weft_cache *cache)
{
	sweep(cache);
	weft_list_for_each_entry(struct weft_region, region, &cache->regions,
				 node) {
		if (!region->on_gpu ||
		    cache->gpu->ops->exists(cache->gpu, &region->memory))
			continue;
		cache->counters[WEFT_COUNTER_CACHE_STALE]++;
		drop(cache, region);
	}
}

/* The monitor starts on first need: many programs never send a long message. */
bool weft_cache_works(struct weft_cache *cache)
{
	if (!cache->limit || cache->monitored || cache->unwatched)
		return has_log(cache);
	cache->monitored = !weft_monitor_join(&cache->cursor);
	cache->unwatched = !cache->monitored;
	if (cache->unwatched)
		weft_log(cache->log, WEFT_LOG_INFO,
			 "the registration cache %s: %s",
			 cache->reported ? "relies on memory hooks" : "is off",
			 weft_last_error());
	return has_log(cache);
}

static bool trustworthy(struct weft_cache *cache)
{
	if (!weft_cache_works(cache) ||
	    (cache->monitored && !weft_monitor_settle()))
		return false;
	sweep(cache);
	return true;
}

static struct weft_region *pin(struct weft_cache *cache,
			       struct weft_range range, enum weft_access access,
			       const struct weft_gpu_memory *memory)
{
	struct weft_region *region = weft_zalloc(cache->env, sizeof(*region));
	int err;

	if (!region) {
		weft_fail_memory();
		return NULL;
	}
	region->on_gpu = memory;
	if (memory)
		region->memory = *memory;
	region->range = range;
	region->access = access;
	region->cache = cache;
	region->users = 1;
	err = cache->pin(cache, region);
	if ((err == -ENOMEM || err == -ENOSPC) && weft_cache_shed(cache))
		err = cache->pin(cache, region);
	if (err) {
		cache->env->free(region);
		return NULL;
	}
	cache->counters[WEFT_COUNTER_CACHE_MISSES]++;
	return region;
}

static struct weft_region *lookup(struct weft_cache *cache, uint64_t key,
				  struct weft_range range, uint64_t gpu_id)
{
	struct weft_map_node *node = weft_map_find(&cache->map, key);
	struct weft_region *region;

	if (!node)
		return NULL;
	region = weft_container(node, struct weft_region, by_start);
	if (region->range.end < range.end || region->memory.id != gpu_id) {
		cache->counters[WEFT_COUNTER_CACHE_STALE] +=
			region->memory.id != gpu_id;
		drop(cache, region);
		return NULL;
	}
	if (!region->users++)
		cache->idle_bytes -= bytes_of(region);
	weft_list_move(&cache->regions, &region->node);
	cache->counters[WEFT_COUNTER_CACHE_HITS]++;
	return region;
}

/* Never merged with neighbours: a key opens only what was offered. */
static struct weft_range pages_of(const struct weft_cache *cache,
				  const void *buf, size_t len)
{
	return (struct weft_range){
		(uintptr_t)buf & ~(cache->page_size - 1),
		weft_round_up((uintptr_t)buf + len, cache->page_size),
	};
}

static void keep(struct weft_cache *cache, struct weft_region *region,
		 uint64_t key)
{
	region->cached = true;
	region->by_start.key = key;
	weft_map_insert(&cache->map, &region->by_start);
	weft_list_append(&cache->regions, &region->node);
}

struct weft_region *weft_cache_get(struct weft_cache *cache, const void *buf,
				   size_t len, enum weft_access access)
{
	const struct weft_range range = pages_of(cache, buf, len);
	const uint64_t key = range.start | access;
	struct weft_region *region;
	bool watched;

	if (!trustworthy(cache))
		return pin(cache, range, access, NULL);
	region = lookup(cache, key, range, 0);
	if (region)
		return region;

	watched =
		cache->monitored
			? weft_monitor_watch(range)
			: weft_maps_anonymous(range, &(struct weft_range){ 0 });
	region = pin(cache, range, access, NULL);
	if (region && watched)
		keep(cache, region, key);
	return region;
}

struct weft_region *weft_cache_get_gpu(struct weft_cache *cache,
				       const struct weft_gpu_memory *memory,
				       const void *buf, size_t len,
				       enum weft_access access)
{
	const struct weft_range range = pages_of(cache, buf, len);
	const uint64_t key = range.start | GPU_KEY | access;
	struct weft_region *region = lookup(cache, key, range, memory->id);

	if (region)
		return region;
	/* A registration can keep freed memory from being released. */
	weft_cache_review(cache);
	/* A sink is of no use unless the flush after each message works. */
	if (access == WEFT_ACCESS_SINK &&
	    cache->gpu->ops->flush(cache->gpu, memory))
		return NULL;
	region = pin(cache, range, access, memory);
	if (region && cache->limit)
		keep(cache, region, key);
	return region;
}

void weft_cache_put(struct weft_region *region, bool revoke)
{
	struct weft_cache *cache = region->cache;

	if (revoke && region->cached)
		drop(cache, region);
	if (--region->users)
		return;
	if (!region->cached) {
		destroy(region);
		return;
	}
	cache->idle_bytes += bytes_of(region);
	evict(cache, cache->limit, MAX_REGIONS);
}
