// SPDX-License-Identifier: BSD-3-Clause
/*
 * The table of watched mappings, and the choice of when to watch another.
 *
 * Mappings are watched whole. Watching part of one would split its VMA, which
 * breaks mremap() and counts against vm.max_map_count.
 */
#include "mem/watched.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fork.h"
#include "mem/maps.h"
#include "mem/monitor.h"
#include "mem/refusals.h"

enum {
	/* How many requests a refusal answers, at least. */
	REFUSAL_USES = 64,
	/*
	 * Before Linux 6.11, finding a mapping costs a line of text for each
	 * one below it. Each request pays for this many lines, which take about
	 * as long as a registration, and reading stops at the debt's limit.
	 */
	LINES_PER_REQUEST = 32,
	MAX_DEBT = 64 * 1024,
	/* See watch_similar(). */
	LONG_TEXT = 1024,
	SIMILAR = 4,
	/* See should_postpone(). */
	DOUBLINGS = 64,
};

/* A watched mapping, or what is left of one. Areas do not overlap. */
struct area {
	struct weft_range_node node;
	bool adjoins; /* it touched another area when it was added */
};

struct weft_watched {
	/* The monitor's thread never takes it, so holders may call free(). */
	pthread_mutex_t lock;
	unsigned int users;
	bool by_monitor;
	int queries;
	uint64_t cursor;

	struct weft_ranges areas;
	size_t adjoining;
	uint64_t postponed;
	size_t debt;
	struct weft_refusals refusals;
};

#define UNUSED_TABLE                              \
	{                                         \
		.lock = PTHREAD_MUTEX_INITIALIZER \
	}

static struct weft_watched monitored = UNUSED_TABLE, reported = UNUSED_TABLE;

static struct area *area_in(const struct weft_watched *watched,
			    struct weft_range range)
{
	struct weft_range_node *node =
		weft_ranges_overlapping(&watched->areas, range);

	return node ? weft_container(node, struct area, node) : NULL;
}

static bool add_area(struct weft_watched *watched, struct weft_range range,
		     bool adjoins)
{
	struct area *area = malloc(sizeof(*area));

	if (!area)
		return false;
	*area = (struct area){ .node.range = range, .adjoins = adjoins };
	watched->adjoining += adjoins;
	weft_ranges_insert(&watched->areas, &area->node);
	return true;
}

/* If memory is short, the upper part is forgotten and later found again. */
static void split_area(struct weft_watched *watched, struct area *area,
		       uintptr_t at)
{
	const struct weft_range upper = { at, area->node.range.end };

	area->node.range.end = at;
	add_area(watched, upper, false);
}

static void forget_areas(struct weft_watched *watched, struct weft_range gone)
{
	struct area *area;

	while ((area = area_in(watched, gone))) {
		if (area->node.range.end > gone.end)
			split_area(watched, area, gone.end);
		if (area->node.range.start < gone.start) {
			area->node.range.end = gone.start;
			continue;
		}
		watched->adjoining -= area->adjoins;
		weft_ranges_remove(&watched->areas, &area->node);
		free(area);
	}
}

static void read_log(struct weft_watched *watched)
{
	struct weft_unmap unmap;

	while (weft_monitor_next(&watched->cursor, &unmap)) {
		if (unmap.kind == WEFT_UNMAP_PAGES)
			continue;
		weft_refusals_forget(&watched->refusals, unmap.range);
		/* The monitor has an event of its own if a watch has ended. */
		if (unmap.kind == WEFT_UNMAP_GONE || !watched->by_monitor)
			forget_areas(watched, unmap.range);
	}
}

/* The more text it took to find @mapping, the longer the refusal lasts. */
static void refuse(struct weft_watched *watched,
		   const struct weft_mapping *mapping, size_t lines)
{
	weft_refusals_add(&watched->refusals, mapping,
			  REFUSAL_USES + 4 * lines / LINES_PER_REQUEST);
}

/* Whether a watch may be what keeps @mapping apart from a neighbour. */
static bool adjoins_an_area(const struct weft_watched *watched,
			    const struct weft_mapping *mapping)
{
	const struct weft_range wider = { mapping->range.start - 1,
					  mapping->range.end + 1 };

	return !mapping->inode && area_in(watched, wider);
}

/*
 * The kernel merges a new mapping into its neighbour, but not into a watched
 * one. A program that sends each buffer as it allocates it would so run into
 * vm.max_map_count. Left unwatched for a while, new buffers merge with each
 * other and cost one VMA together. That while doubles with each 64th of the
 * limit that has been spent.
 */
static bool should_postpone(struct weft_watched *watched,
			    const struct weft_mapping *mapping)
{
	const size_t doublings =
		weft_min(watched->adjoining * DOUBLINGS / weft_maps_limit(),
			 DOUBLINGS - 1);

	if (!watched->by_monitor || !adjoins_an_area(watched, mapping))
		return false;
	if (++watched->postponed < UINT64_C(1) << doublings)
		return true;
	watched->postponed = 0;
	return false;
}

/*
 * Older mrs may remain where a mapping was replaced without an event. Only the
 * lack of a watch gives them away, so have them dropped before it is renewed.
 */
static bool renew_watch(const struct weft_watched *watched,
			struct weft_range range)
{
	const struct area *area = area_in(watched, range);

	if (!area ||
	    weft_monitor_check(weft_range_common(area->node.range, range)))
		weft_monitor_log(range, WEFT_UNMAP_PAGES);
	return weft_monitor_watch(range);
}

static bool watch(struct weft_watched *watched,
		  const struct weft_mapping *mapping)
{
	const struct weft_range range = mapping->range;

	if (watched->by_monitor && !renew_watch(watched, range))
		return false;
	weft_refusals_forget(&watched->refusals, range);
	forget_areas(watched, range);
	return add_area(watched, range, adjoins_an_area(watched, mapping));
}

static void end_walk(struct weft_watched *watched, struct weft_maps_walk *walk)
{
	watched->debt += walk->lines;
	weft_maps_end(walk);
}

/*
 * Between our look at a mapping and its watch, another thread may have replaced
 * parts of it. From now on that would raise an event, so look once more.
 */
static void confirm(struct weft_watched *watched, struct weft_range range)
{
	struct weft_maps_walk walk;
	struct weft_mapping mapping;

	weft_maps_begin(&walk, watched->queries, range);
	while (weft_maps_next(&walk, &mapping)) {
		if (!area_in(watched, mapping.range) ||
		    !weft_mapping_is_ours(&mapping))
			continue;
		if (range.start < mapping.range.start)
			forget_areas(watched, (struct weft_range){
						      range.start,
						      mapping.range.start });
		range.start = mapping.range.end;
	}
	end_walk(watched, &walk);
	if (range.start < range.end)
		forget_areas(watched, range);
}

/*
 * A long text means many mappings, which are probably buffers like the one of
 * @len bytes that was asked for. Watch them all in one pass, or the first uses
 * would take quadratic time.
 */
static void watch_similar(struct weft_watched *watched, size_t len)
{
	struct weft_maps_walk walk;
	struct weft_mapping mapping;

	weft_maps_begin(&walk, watched->queries, WEFT_ALL_ADDRESSES);
	while (weft_maps_next(&walk, &mapping))
		if (weft_range_len(mapping.range) >= len / SIMILAR &&
		    weft_range_len(mapping.range) <= len * SIMILAR &&
		    !area_in(watched, mapping.range) &&
		    weft_mapping_is_ours(&mapping))
			watch(watched, &mapping);
	end_walk(watched, &walk);
}

/* Watch the mappings that @range touches, up to the first that cannot be. */
static void examine(struct weft_watched *watched, struct weft_range range)
{
	struct weft_range added = { UINTPTR_MAX, 0 };
	struct weft_maps_walk walk;
	struct weft_mapping mapping;

	weft_maps_begin(&walk, watched->queries, range);
	while (weft_maps_next(&walk, &mapping)) {
		const bool ours = weft_mapping_is_ours(&mapping);

		if (ours && !added.end && should_postpone(watched, &mapping))
			break;
		if (!ours || !watch(watched, &mapping)) {
			refuse(watched, &mapping, walk.lines);
			break;
		}
		added.start = weft_min(added.start, mapping.range.start);
		added.end = mapping.range.end;
	}
	end_walk(watched, &walk);
	if (!added.end)
		return;
	if (walk.lines >= LONG_TEXT) {
		watch_similar(watched, weft_range_len(added));
		added = WEFT_ALL_ADDRESSES;
	}
	confirm(watched, added);
}

/*
 * Bring @area up to date after @part of it has failed the monitor's check.
 * Either mprotect() or madvise() has split the mapping, and bisection finds
 * where, or it has been replaced. Return: false if an unmap is in progress.
 */
static bool revise(struct weft_watched *watched, struct area *area,
		   struct weft_range part)
{
	const size_t page = (size_t)sysconf(_SC_PAGESIZE);
	uintptr_t passes = part.start, fails = part.end;

	while (fails - passes > page) {
		const uintptr_t middle =
			passes + (fails - passes) / page / 2 * page;
		const int err = weft_monitor_check(
			(struct weft_range){ part.start, middle });

		if (err == -EAGAIN)
			return false;
		*(err ? &fails : &passes) = middle;
	}
	if (passes > part.start) {
		split_area(watched, area, passes);
		return true;
	}
	/* renew_watch() deals with the rest of the new mapping. */
	weft_monitor_log(part, WEFT_UNMAP_PAGES);
	forget_areas(watched, part);
	return true;
}

/*
 * Move the start of @range past all that is watched. Return: 0 if that is all
 * of it, or the error of weft_monitor_check().
 */
static int skip_watched(struct weft_watched *watched, struct weft_range *range)
{
	while (range->start < range->end) {
		struct area *area = area_in(watched, *range);
		struct weft_range part;
		int err;

		if (!area || area->node.range.start > range->start)
			return -ENOENT;
		part = weft_range_common(area->node.range, *range);
		err = watched->by_monitor ? weft_monitor_check(part) : 0;
		if (!err)
			range->start = part.end;
		else if (err == -EAGAIN || !revise(watched, area, part))
			return -EAGAIN;
	}
	return 0;
}

bool weft_watched_add(struct weft_watched *watched, struct weft_range range)
{
	int err;

	if (watched->by_monitor && !weft_monitor_sync())
		return false;
	pthread_mutex_lock(&watched->lock);
	read_log(watched);
	watched->debt -= weft_min(watched->debt, LINES_PER_REQUEST);
	err = skip_watched(watched, &range);
	if (err == -ENOENT &&
	    !weft_refusals_hold(&watched->refusals, watched->queries, range) &&
	    watched->debt < MAX_DEBT) {
		examine(watched, range);
		err = skip_watched(watched, &range);
	}
	pthread_mutex_unlock(&watched->lock);
	return !err;
}

void weft_watched_catch_up(struct weft_watched *watched)
{
	pthread_mutex_lock(&watched->lock);
	read_log(watched);
	pthread_mutex_unlock(&watched->lock);
}

static struct weft_watched *join(struct weft_watched *watched)
{
	pthread_mutex_lock(&watched->lock);
	if (!watched->users++) {
		watched->by_monitor = watched == &monitored;
		watched->queries = weft_maps_open_queries();
		watched->cursor = weft_monitor_cursor();
		watched->postponed = 0;
		watched->debt = 0;
		weft_refusals_forget(&watched->refusals, WEFT_ALL_ADDRESSES);
	}
	pthread_mutex_unlock(&watched->lock);
	return watched;
}

int weft_watched_by_monitor(struct weft_watched **out)
{
	const int err = weft_monitor_join();

	if (!err)
		*out = join(&monitored);
	return err;
}

struct weft_watched *weft_watched_by_program(void)
{
	return join(&reported);
}

/*
 * End each watch explicitly. Closing the userfaultfd is not enough if a raw
 * clone(), which runs no fork handlers, has left a copy in a child: unmaps
 * would then block with nobody to read their events.
 */
static void forget_all(struct weft_watched *watched)
{
	const struct area *area;

	read_log(watched);
	while ((area = area_in(watched, WEFT_ALL_ADDRESSES))) {
		if (watched->by_monitor)
			weft_monitor_unwatch(area->node.range);
		forget_areas(watched, area->node.range);
	}
}

void weft_watched_leave(struct weft_watched *watched)
{
	pthread_mutex_lock(&watched->lock);
	if (!--watched->users) {
		forget_all(watched);
		weft_fd_close(&watched->queries);
	}
	pthread_mutex_unlock(&watched->lock);
	if (watched == &monitored)
		weft_monitor_leave();
}

/* A child inherits no watch, and another thread may have held a lock. */
static void reset_in_child(void)
{
	monitored = (struct weft_watched)UNUSED_TABLE;
	reported = (struct weft_watched)UNUSED_TABLE;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}
