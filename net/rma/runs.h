/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Remote layouts. The origin walks the layout, and sends the runs that a
 * fragment touches along with it. So the target keeps no types, however many
 * origins it has, and needs to check only the bounds of each run.
 */
#ifndef WEFT_NET_RMA_RUNS_H
#define WEFT_NET_RMA_RUNS_H

#include "mem/ranges.h"
#include "net/layout/walk.h"

/* The lowest and highest offsets of @run. Return: false if they wrap around. */
bool weft_run_span(const struct weft_run *run, struct weft_range *span);

/*
 * Whether @len bytes in @layout, which may be NULL, lie within a region of
 * @limit bytes when counted from @offset.
 */
bool weft_runs_fit(const struct weft_layout *layout, uint64_t offset,
		   size_t len, uint64_t limit);

/*
 * Encode the runs of the @len bytes that follow the first @skip of @layout, or
 * only measure them if @to is NULL. @len has 16 bits. Return: their size.
 */
size_t weft_runs_encode(const struct weft_layout *layout, size_t skip,
			size_t len, char *to);

/* Runs from a peer, in aligned memory that the peer cannot change. */
struct weft_runs {
	const char *next;
	const char *end;
	uintptr_t base; /* what their offsets count from */
	char *packed;
	size_t len; /* of @packed */
};

/*
 * Decode the next run. Return: false at the end, or at a run that is malformed
 * or lies outside the packed bytes, in which case @runs->next stays before it.
 */
bool weft_runs_next(struct weft_runs *runs, struct weft_run *run);

#endif
