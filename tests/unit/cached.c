// SPDX-License-Identifier: BSD-3-Clause
/* A registration cache for tests. */
#include "tests/unit/cached.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fork.h"
#include "mem/maps.h"

struct rig rig;
struct weft_cache cache;
size_t page;

static char *arena;
static uint64_t last_key;

static bool is(unsigned long request, unsigned int type, unsigned int number)
{
	return _IOC_TYPE(request) == type && _IOC_NR(request) == number;
}

/* Return: the errno with which the kernel that we play knows no @request. */
static int unknown(unsigned long request, const void *argument)
{
	const struct uffdio_api *api = argument;

	if (rig.kernel >= BEFORE_6_11 && is(request, 'f', 17))
		return ENOTTY;
	if ((rig.kernel >= BEFORE_6_7 && request == UFFDIO_API &&
	     api->features >> 15) ||
	    (rig.kernel >= BEFORE_5_13 && is(request, UFFDIO, 7)) ||
	    (rig.kernel >= BEFORE_5_7 && request == UFFDIO_REGISTER))
		return EINVAL;
	return 0;
}

/* These two stand in for the C library's. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	rig.ioctls++;
	rig.watches += request == UFFDIO_REGISTER;
	if (request == UFFDIO_REGISTER && rig.before_watch) {
		rig.before_watch();
		rig.before_watch = NULL;
	}
	errno = unknown(request, argument);
	return errno ? -1 : (int)syscall(SYS_ioctl, fd, request, argument);
}

FILE *fopen(const char *filename, const char *modes)
{
	rig.texts += !strcmp(filename, "/proc/self/maps");
	return fopen64(filename, modes);
}

static int pin(struct weft_cache *owner UNUSED, struct weft_mr *mr)
{
	const size_t len = weft_range_len(mr->range);

	if (rig.pinned >= rig.pin_limit ||
	    rig.pinned_bytes + len > rig.byte_limit)
		return rig.pin_error;
	rig.pinned++;
	rig.pinned_bytes += len;
	mr->key = ++last_key;
	mr->read_only = rig.pins_read_only;
	return 0;
}

static void unpin(struct weft_mr *mr)
{
	assert_int_equal(mr->users, 0);
	rig.pinned--;
	rig.pinned_bytes -= weft_range_len(mr->range);
}

void start_cache(struct weft_cache *another)
{
	static const struct weft_log log = { .level = WEFT_LOG_WARN };

	*another = (struct weft_cache){
		.pin = pin,
		.unpin = unpin,
		.limit = SIZE_MAX,
		.env = &fake_env,
		.log = &log,
		.counters = rig.counters,
	};
	weft_cache_init(another);
}

int cached_begin(void **state)
{
	rig = (struct rig){ .pin_limit = SIZE_MAX,
			    .byte_limit = SIZE_MAX,
			    .pin_error = -ENOMEM };
	start_cache(&cache);
	page = cache.page_size;
	arena = mmap(NULL, PAGES * page, READ_WRITE, PRIVATE, -1, 0);
	require(arena != MAP_FAILED);
	return unit_begin(state);
}

int cached_end(void **state)
{
	weft_cache_destroy(&cache);
	assert_int_equal(rig.pinned, 0);
	/* This would hang if a watch had outlived the monitor. */
	munmap(arena, PAGES * page);
	return unit_end(state);
}

void on_each_kernel(void (*test)(void))
{
	for (enum kernel kernel = THIS_KERNEL; kernel < BEFORE_5_7; kernel++) {
		rig.kernel = kernel;
		test();
		cached_end(NULL);
		cached_begin(NULL);
	}
}

bool kernel_has_queries(void)
{
	int queries = weft_maps_open_queries();
	const bool has = queries >= 0;

	weft_fd_close(&queries);
	return has;
}

char *at(size_t index)
{
	return arena + index * page;
}

void map_over(size_t index, size_t pages, int flags, int fd)
{
	assert_ptr_equal(mmap(at(index), pages * page, READ_WRITE,
			      flags | MAP_FIXED, fd, 0),
			 at(index));
}

void attach_over(size_t index, size_t pages)
{
	const int id = shmget(IPC_PRIVATE, pages * page, 0600);
	const void *attached = shmat(id, at(index), SHM_REMAP);

	shmctl(id, IPC_RMID, NULL);
	assert_ptr_equal(attached, at(index));
}

struct weft_mr *get(size_t index, size_t pages)
{
	struct weft_mr *mr =
		weft_cache_get(&cache, at(index), pages * page, WEFT_MR_SOURCE);

	require(mr);
	return mr;
}

uint64_t use_bytes(const void *buf, size_t len)
{
	struct weft_mr *mr = weft_cache_get(&cache, buf, len, WEFT_MR_SOURCE);
	uint64_t key;

	require(mr);
	key = mr->key;
	weft_cache_put(mr, false);
	return key;
}

uint64_t use(size_t index, size_t pages)
{
	return use_bytes(at(index), pages * page);
}

bool is_cached(const void *buf, size_t len)
{
	const uint64_t key = use_bytes(buf, len);

	return use_bytes(buf, len) == key;
}
