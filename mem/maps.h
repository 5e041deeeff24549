/* SPDX-License-Identifier: BSD-3-Clause */
/* Asking the kernel what is mapped at an address. */
#ifndef WEFT_MEM_MAPS_H
#define WEFT_MEM_MAPS_H

#include <stdio.h>

#include "mem/ranges.h"

/* One VMA. */
struct weft_mapping {
	struct weft_range range;
	uint64_t inode; /* zero if no file is behind it */
	bool private_writable;
	bool anonymous_huge; /* made by MAP_ANONYMOUS | MAP_HUGETLB */
};

/*
 * Return: a descriptor for queries, to close with weft_fd_close(); or -1 before
 * Linux 6.11, where the only way to find a mapping is to read the text of
 * /proc/self/maps as far as its line.
 */
int weft_maps_open_queries(void);

/* A pass over the mappings that overlap a range, from low to high. */
struct weft_maps_walk {
	struct weft_range rest;
	int queries;
	FILE *text;
	char *line;
	size_t line_size;
	size_t lines; /* of text, read so far */
};

/* With @queries of -1, the walk reads the text. */
void weft_maps_begin(struct weft_maps_walk *walk, int queries,
		     struct weft_range range);
bool weft_maps_next(struct weft_maps_walk *walk, struct weft_mapping *mapping);
void weft_maps_end(struct weft_maps_walk *walk);

/*
 * Whether @mapping is writable, and only this process's own calls can take its
 * pages away. Shared memory and files can lose theirs to another process, to
 * fallocate() or to truncation, and nothing reports that.
 */
bool weft_mapping_is_ours(const struct weft_mapping *mapping);

/* Return: vm.max_map_count, the most mappings that a process may have. */
size_t weft_maps_limit(void);

/* Put zeroed pages over each mapped file whose name starts with @path. */
void weft_maps_detach(const char *path);

#endif
