// SPDX-License-Identifier: BSD-3-Clause
/* Reading /proc/self/maps. */
#include "mem/maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A line is "start-end perms offset device inode name". */
static bool parse(char *line, struct weft_range *range)
{
	char *at;

	range->start = strtoull(line, &at, 16);
	range->end = strtoull(at + 1, &at, 16);
	return !strncmp(at, " rw", 3) && at[4] == 'p' &&
	       strstr(at, " 00:00 0 ");
}

bool weft_maps_anonymous(struct weft_range range, struct weft_range *whole)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uintptr_t covered = range.start;
	char *line = NULL;
	size_t size = 0;

	if (!maps)
		return false;
	*whole = range;
	while (covered < range.end && getline(&line, &size, maps) > 0) {
		struct weft_range mapping;
		const bool anonymous = parse(line, &mapping);

		if (mapping.end <= covered)
			continue;
		if (mapping.start > covered || !anonymous)
			break;
		whole->start = weft_min(whole->start, mapping.start);
		whole->end = covered = mapping.end;
	}
	free(line);
	fclose(maps);
	return covered >= range.end;
}

void weft_maps_detach(const char *path)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char *line = NULL;
	size_t size = 0;

	if (!maps)
		return;
	while (getline(&line, &size, maps) > 0) {
		const char *name = strchr(line, '/');
		struct weft_range mapping;

		if (!name || strncmp(name, path, strlen(path)) != 0)
			continue;
		parse(line, &mapping);
		(void)mmap((void *)mapping.start, mapping.end - mapping.start,
			   PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	}
	free(line);
	fclose(maps);
}
