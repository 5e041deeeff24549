// SPDX-License-Identifier: BSD-3-Clause
/* /proc/self/maps, by query or as text. */
#include "mem/maps.h"

#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/fork.h"

#define MAPS "/proc/self/maps"
#define ANONYMOUS_HUGE "/anon_hugepage (deleted)"

/* PROCMAP_QUERY of <linux/fs.h>, which the build machine's may predate. */
struct query {
	uint64_t size, flags, address;
	uint64_t start, end, rights, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY _IOWR('f', 17, struct query)

enum {
	QUERY_READABLE = 0x01,
	QUERY_WRITABLE = 0x02,
	QUERY_SHARED = 0x08,
	QUERY_COVERING_OR_NEXT = 0x10,
	DEFAULT_MAX_MAP_COUNT = 65530,
};

static bool is_anonymous_huge(int queries, uintptr_t address)
{
	char name[sizeof(ANONYMOUS_HUGE)] = "";
	struct query query = { .size = sizeof(query),
			       .address = address,
			       .name = (uintptr_t)name,
			       .name_size = sizeof(name) };

	return !ioctl(queries, QUERY, &query) && !strcmp(name, ANONYMOUS_HUGE);
}

/* Find the first mapping that ends above @address. */
static bool query_from(int queries, uintptr_t address,
		       struct weft_mapping *mapping)
{
	const uint64_t read_write = QUERY_READABLE | QUERY_WRITABLE;
	struct query query = { .size = sizeof(query),
			       .flags = QUERY_COVERING_OR_NEXT,
			       .address = address };

	if (ioctl(queries, QUERY, &query))
		return false;
	*mapping = (struct weft_mapping){
		.range = { query.start, query.end },
		.inode = query.inode,
		.private_writable = (query.rights &
				     (read_write | QUERY_SHARED)) == read_write,
	};
	mapping->anonymous_huge =
		mapping->private_writable &&
		query.page_size > (uint64_t)sysconf(_SC_PAGESIZE) &&
		is_anonymous_huge(queries, query.start);
	return true;
}

int weft_maps_open_queries(void)
{
	int queries = weft_fd_private(open(MAPS, O_RDONLY | O_CLOEXEC));

	if (queries >= 0 &&
	    !query_from(queries, 0, &(struct weft_mapping){ 0 }))
		weft_fd_close(&queries);
	return queries;
}

static char *after_field(char *at)
{
	at += strcspn(at, " ");
	return at + strspn(at, " ");
}

/* A line is "start-end perms offset device inode name". Return: the name. */
static const char *parse(char *line, struct weft_mapping *mapping)
{
	char *at;

	mapping->range.start = strtoull(line, &at, 16);
	mapping->range.end = strtoull(at + 1, &at, 16);
	mapping->private_writable = !strncmp(at, " rw", 3) && at[4] == 'p';
	at = after_field(after_field(after_field(at + 1)));
	mapping->inode = strtoull(at, NULL, 10);
	at = after_field(at);
	mapping->anonymous_huge = !strcmp(at, ANONYMOUS_HUGE "\n");
	return at;
}

/* Return: the name of the walk's next mapping, or NULL at the text's end. */
static const char *read_next(struct weft_maps_walk *walk,
			     struct weft_mapping *mapping)
{
	while (walk->text &&
	       getline(&walk->line, &walk->line_size, walk->text) > 0) {
		const char *name = parse(walk->line, mapping);

		walk->lines++;
		if (mapping->range.end > walk->rest.start)
			return name;
	}
	return NULL;
}

void weft_maps_begin(struct weft_maps_walk *walk, int queries,
		     struct weft_range range)
{
	*walk = (struct weft_maps_walk){
		.rest = range,
		.queries = queries,
		.text = queries < 0 ? fopen(MAPS, "re") : NULL,
	};
}

bool weft_maps_next(struct weft_maps_walk *walk, struct weft_mapping *mapping)
{
	if (walk->rest.start >= walk->rest.end)
		return false;
	if (walk->queries < 0
		    ? !read_next(walk, mapping)
		    : !query_from(walk->queries, walk->rest.start, mapping))
		return false;
	walk->rest.start = mapping->range.end;
	return mapping->range.start < walk->rest.end;
}

void weft_maps_end(struct weft_maps_walk *walk)
{
	free(walk->line);
	if (walk->text)
		fclose(walk->text);
}

static int holds_in_data(struct dl_phdr_info *object, size_t size, void *arg)
{
	const struct weft_range *range = arg;

	(void)size;
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *header = &object->dlpi_phdr[i];
		const uintptr_t start = object->dlpi_addr + header->p_vaddr;
		const struct weft_range data = { start,
						 start + header->p_filesz };

		if (header->p_type == PT_LOAD && (header->p_flags & PF_W) &&
		    weft_range_overlaps(data, *range))
			return true;
	}
	return false;
}

/*
 * Static data is a private mapping of a file too. But the kernel refuses to
 * truncate a running program, and truncating a library takes its code away as
 * well, which no process survives.
 */
bool weft_mapping_is_ours(const struct weft_mapping *mapping)
{
	struct weft_range range = mapping->range;

	return mapping->private_writable &&
	       (!mapping->inode || mapping->anonymous_huge ||
		dl_iterate_phdr(holds_in_data, &range));
}

static size_t read_limit(void)
{
	FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
	char text[32];
	size_t limit = 0;

	if (file && fgets(text, sizeof(text), file))
		limit = strtoull(text, NULL, 10);
	if (file)
		fclose(file);
	return limit ? limit : DEFAULT_MAX_MAP_COUNT;
}

size_t weft_maps_limit(void)
{
	static _Atomic size_t limit;

	if (!limit)
		limit = read_limit();
	return limit;
}

void weft_maps_detach(const char *path)
{
	struct weft_maps_walk walk;
	struct weft_mapping mapping;
	const char *name;

	weft_maps_begin(&walk, -1, WEFT_ALL_ADDRESSES);
	while ((name = read_next(&walk, &mapping)))
		if (!strncmp(name, path, strlen(path)))
			(void)mmap((void *)mapping.range.start,
				   weft_range_len(mapping.range),
				   PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
				   0);
	weft_maps_end(&walk);
}
