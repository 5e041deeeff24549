// SPDX-License-Identifier: BSD-3-Clause
/* Allocating from an arena, and mapping a peer's. */
#include "mem/arena.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/fork.h"
#include "core/log.h"
#include "mem/memfd.h"

void weft_arena_init(struct weft_arena *arena)
{
	*arena = (struct weft_arena){ .fd = -1 };
}

void weft_arena_destroy(void *arena)
{
	weft_fd_close(&((struct weft_arena *)arena)->fd);
}

static int map(int fd, struct weft_extent *extent)
{
	void *base = mmap(NULL, extent->size, PROT_READ | PROT_WRITE,
			  MAP_SHARED, fd, (off_t)extent->offset);

	if (base == MAP_FAILED)
		return weft_fail_errno("map shared memory");
	extent->base = base;
	return 0;
}

int weft_arena_alloc(struct weft_arena *arena, struct weft_extent *extent)
{
	const uint64_t end = arena->size + extent->size;
	struct rlimit limit;

	/* Growing past the limit would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && end > limit.rlim_cur)
		return weft_fail(-EFBIG, "shared memory counts as a file, and "
					 "'ulimit -f' is too low for it");
	if (arena->fd < 0) {
		const int fd = weft_memfd_create("weft-regions", 0);

		if (fd < 0)
			return weft_fail(fd, "cannot create shared memory: %s",
					 strerror(-fd));
		arena->fd = fd;
	}
	if (ftruncate(arena->fd, (off_t)end))
		return weft_fail_errno("grow shared memory");
	extent->offset = arena->size;
	arena->size = end;
	return map(arena->fd, extent);
}

int weft_arena_map(pid_t pid, int fd, struct weft_extent *extent)
{
	int ours = weft_memfd_open(pid, fd, NULL);
	uint64_t end;
	int err;

	if (ours < 0)
		return weft_fail(ours, "cannot open /proc/%d/fd/%d: %s",
				 (int)pid, fd, strerror(-ours));
	if (!__builtin_add_overflow(extent->offset, extent->size, &end) &&
	    weft_memfd_holds(ours, end))
		err = map(ours, extent);
	else
		err = weft_fail(-ESTALE, "/proc/%d/fd/%d is another file",
				(int)pid, fd);
	weft_fd_close(&ours);
	return err;
}

void weft_extent_free(const struct weft_extent *extent)
{
	madvise(extent->base, extent->size, MADV_REMOVE);
	munmap(extent->base, extent->size);
}
