// SPDX-License-Identifier: BSD-3-Clause
/* Opening and sharing the regions of tests. */
#include "area.h"

struct request latest;

const uint64_t area_kinds[] = {
	ALL_RIGHTS,
	ALL_RIGHTS | WEFT_REGION_DIRECT,
	ALL_RIGHTS | WEFT_REGION_DIRECT | ALLOCATED,
	ALL_RIGHTS | WEFT_REGION_DIRECT | WEFT_REGION_DYNAMIC,
};

int try_expose(struct weft_worker *worker, struct area *area, size_t len,
	       uint64_t rights)
{
	const struct weft_region_args args = { sizeof(args),
					       rights & ~ALLOCATED,
					       area->memory, len };

	area->allocated = rights & ALLOCATED;
	if (area->allocated)
		return weft_region_alloc(worker, &args, (void **)&area->memory,
					 &area->region, &area->key);
	return weft_region_open(worker, &args, &area->region, &area->key);
}

/* A dynamic one is attached in two parts, which meet in the middle. */
struct area expose(struct weft_worker *worker, uint64_t rights)
{
	const bool dynamic = rights & WEFT_REGION_DYNAMIC;
	struct area area = { .memory = dynamic || rights & ALLOCATED
					       ? NULL
					       : malloc(AREA) };

	CHECK_EQ(try_expose(worker, &area, dynamic ? 0 : AREA, rights), 0);
	if (dynamic) {
		area.memory = malloc(AREA);
		area.start = (uintptr_t)area.memory;
		for (size_t at = 0; at < AREA; at += AREA / 2)
			CHECK_EQ(weft_region_attach(worker, area.region,
						    area.memory + at, AREA / 2),
				 0);
	}
	fill(area.memory, AREA, BEFORE, 0);
	return area;
}

struct area share(const struct pair *pair, bool child, uint64_t rights)
{
	struct area area = { 0 };

	if (child) {
		area = expose(pair->worker, rights);
		tell(&pair->other, &area.key, sizeof(area.key));
		tell(&pair->other, &area.start, sizeof(area.start));
	} else {
		hear(&pair->other, &area.key, sizeof(area.key));
		hear(&pair->other, &area.start, sizeof(area.start));
	}
	return area;
}

void close_area(const struct pair *pair, struct area *area)
{
	posted(&latest,
	       weft_region_close(pair->worker, area->region, fresh(&latest)));
	CHECK_EQ(await(pair, &latest), 0);
	if (!area->allocated)
		free(area->memory);
	area->memory = NULL;
}

void serve(const struct pair *pair)
{
	recv_pattern(pair, 0, 0);
}

void dismiss(const struct pair *pair)
{
	send_pattern(pair, 0, 0);
}

void end(struct pair *pair, struct area *area)
{
	end_pair(pair);
	if (!area->allocated)
		free(area->memory);
}
