// SPDX-License-Identifier: BSD-3-Clause
/*
 * The registration cache, with the real monitor and a device that only counts.
 * It needs userfaultfd with write-protect mode, as in Linux 5.7 on x86-64.
 */
#include "mem/cache.h"

#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/counters.h"
#include "core/fork.h"
#include "tests/unit/unit.h"

enum {
	PAGES = 2048,
	READ_WRITE = PROT_READ | PROT_WRITE,
	PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS,
};

static struct weft_cache cache;
static uint64_t counters[WEFT_NCOUNTERS];
static size_t page, pinned, pin_limit;
static uint64_t last_key;
static int pin_error;
static char *arena;
static bool lacks_write_protect;

/* Stands in for the C library's, to play an older kernel. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (!lacks_write_protect || request != UFFDIO_REGISTER)
		return (int)syscall(SYS_ioctl, fd, request, argument);
	errno = EINVAL;
	return -1;
}

static int pin(struct weft_cache *owner UNUSED, struct weft_mr *mr)
{
	if (pinned >= pin_limit)
		return pin_error;
	pinned++;
	mr->key = ++last_key;
	return 0;
}

static void unpin(struct weft_mr *mr)
{
	assert_int_equal(mr->users, 0);
	pinned--;
}

static char *at(size_t index)
{
	return arena + index * page;
}

static void map_over(size_t index, size_t pages, int flags, int fd)
{
	assert_ptr_equal(mmap(at(index), pages * page, READ_WRITE,
			      flags | MAP_FIXED, fd, 0),
			 at(index));
}

static int begin(void **state)
{
	static const struct weft_log log = { .level = WEFT_LOG_INFO };

	cache = (struct weft_cache){
		.pin = pin,
		.unpin = unpin,
		.limit = SIZE_MAX,
		.env = &fake_env,
		.log = &log,
		.counters = memset(counters, 0, sizeof(counters)),
	};
	weft_cache_init(&cache);
	page = cache.page_size;
	lacks_write_protect = false;
	pinned = 0;
	pin_limit = SIZE_MAX;
	arena = mmap(NULL, PAGES * page, READ_WRITE, PRIVATE, -1, 0);
	require(arena != MAP_FAILED);
	return unit_begin(state);
}

static int end(void **state)
{
	weft_cache_destroy(&cache);
	assert_int_equal(pinned, 0);
	/* This would hang if a watch had outlived the monitor. */
	munmap(arena, PAGES * page);
	return unit_end(state);
}

static struct weft_mr *get(size_t index, size_t pages)
{
	struct weft_mr *mr =
		weft_cache_get(&cache, at(index), pages * page, WEFT_MR_SOURCE);

	require(mr);
	return mr;
}

/* Return: the key that a transfer would use. A hit gives an earlier one. */
static uint64_t use(size_t index, size_t pages)
{
	struct weft_mr *mr = get(index, pages);
	const uint64_t key = mr->key;

	weft_cache_put(mr, false);
	return key;
}

static void a_second_use_hits(void **state UNUSED)
{
	const uint64_t key = use(0, 4);

	assert_int_equal(use(0, 4), key);
	assert_int_equal(use(0, 1), key);
	assert_int_equal(counters[WEFT_COUNTER_CACHE_HITS], 2);
	assert_int_equal(counters[WEFT_COUNTER_CACHE_MISSES], 1);
}

static void a_sink_is_never_a_source(void **state UNUSED)
{
	struct weft_mr *sink =
		weft_cache_get(&cache, arena, page, WEFT_MR_SINK);

	require(sink);
	assert_int_equal(sink->access, WEFT_MR_SINK);
	assert_int_not_equal(use(0, 1), sink->key);
	weft_cache_put(sink, false);
}

static void growth_replaces_an_mr(void **state UNUSED)
{
	struct weft_mr *small = get(0, 1);
	const uint64_t key = use(0, 2);

	assert_int_not_equal(key, small->key);
	assert_int_equal(pinned, 2);
	weft_cache_put(small, false);
	assert_int_equal(pinned, 1);
	assert_int_equal(use(0, 2), key);
}

static void mrs_cover_only_the_requested_pages(void **state UNUSED)
{
	struct weft_mr *mr;

	use(0, 2);
	use(2, 2);
	mr = weft_cache_get(&cache, at(2) - 1, 2, WEFT_MR_SOURCE);
	require(mr);
	assert_int_equal(mr->range.start, (uintptr_t)at(1));
	assert_int_equal(mr->range.end, (uintptr_t)at(3));
	weft_cache_put(mr, false);
}

static void the_least_recently_used_goes_first(void **state UNUSED)
{
	uint64_t first, second;

	cache.limit = 2 * page;
	first = use(0, 1);
	second = use(1, 1);
	use(0, 1);
	use(2, 1);
	assert_int_equal(pinned, 2);
	assert_int_equal(use(0, 1), first);
	assert_int_not_equal(use(1, 1), second);
}

static void the_number_of_mrs_is_bounded(void **state UNUSED)
{
	for (size_t i = 0; i < PAGES; i++)
		use(i, 1);
	assert_int_equal(pinned, 1024);
}

static void a_limit_of_zero_caches_nothing(void **state UNUSED)
{
	cache.limit = 0;
	use(0, 1);
	assert_int_equal(pinned, 0);
	assert_false(cache.monitored);
}

static void no_lockable_memory_evicts_idle_mrs(void **state UNUSED)
{
	struct weft_mr *busy = get(0, 1);

	pin_error = -ENOMEM;
	pin_limit = 2;
	use(1, 1);
	use(2, 1);
	assert_int_equal(use(0, 1), busy->key);
	pin_limit = 1;
	assert_null(weft_cache_get(&cache, at(3), 1, WEFT_MR_SOURCE));
	assert_int_equal(pinned, 1);
	weft_cache_put(busy, false);

	pin_error = -EFAULT;
	assert_null(weft_cache_get(&cache, at(3), 1, WEFT_MR_SOURCE));
	assert_int_equal(pinned, 1);
}

static void revoking_waits_for_other_users(void **state UNUSED)
{
	struct weft_mr *mr = get(0, 1);

	assert_ptr_equal(get(0, 1), mr);
	weft_cache_put(mr, true);
	assert_int_equal(pinned, 1);
	weft_cache_put(mr, false);
	assert_int_equal(pinned, 0);
	assert_int_equal(cache.idle_bytes, 0);
}

/* @change must leave fresh anonymous memory at page 2. */
static void assert_noticed(void (*change)(void))
{
	const uint64_t neighbour = use(0, 1);

	for (int round = 0; round < 20; round++) {
		const uint64_t key = use(1, 3);

		assert_int_equal(use(1, 3), key);
		change();
		assert_int_not_equal(use(1, 3), key);
	}
	assert_int_equal(use(0, 1), neighbour);
	assert_int_equal(counters[WEFT_COUNTER_CACHE_STALE], 20);
	assert_int_equal(pinned, 2);
}

static void replace(void)
{
	map_over(2, 1, PRIVATE, -1);
}

static void unmap(void)
{
	assert_int_equal(syscall(SYS_munmap, at(2), page), 0);
	replace();
}

static void move(void)
{
	assert_ptr_equal(mremap(at(2), page, page,
				MREMAP_MAYMOVE | MREMAP_FIXED, at(10)),
			 at(10));
	replace();
}

static void discard(void)
{
	assert_int_equal(madvise(at(2), page, MADV_DONTNEED), 0);
}

static void mmap_is_noticed(void **state UNUSED)
{
	assert_noticed(replace);
}

static void munmap_is_noticed(void **state UNUSED)
{
	assert_noticed(unmap);
}

static void mremap_is_noticed(void **state UNUSED)
{
	assert_noticed(move);
}

static void madvise_is_noticed(void **state UNUSED)
{
	assert_noticed(discard);
}

static void a_busy_mr_outlives_its_pages(void **state UNUSED)
{
	struct weft_mr *mr = get(2, 1);

	replace();
	assert_int_not_equal(use(2, 1), mr->key);
	assert_int_equal(pinned, 2);
	weft_cache_put(mr, false);
	assert_int_equal(pinned, 1);
}

/* Their pages can go away without any event. */
static void files_and_shared_memory_are_not_cached(void **state UNUSED)
{
	const int fd = memfd_create("file", MFD_CLOEXEC);

	assert_int_equal(ftruncate(fd, (off_t)page), 0);
	map_over(1, 1, MAP_SHARED, fd);
	map_over(3, 1, MAP_PRIVATE, fd);
	map_over(5, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	close(fd);
	for (size_t i = 1; i <= 5; i += 2) {
		use(i, 1);
		use(i - 1, 2);
		assert_int_equal(pinned, 0);
	}
	use(0, 1);
	assert_int_equal(pinned, 1);
}

static void an_event_lost_from_the_log_still_counts(void **state UNUSED)
{
	const uint64_t key = use(2, 1), untouched = use(4, 1);

	replace();
	for (int i = 0; i < 1100; i++)
		madvise(at(8), page, MADV_DONTNEED);
	assert_int_not_equal(use(2, 1), key);
	assert_int_not_equal(use(4, 1), untouched);
}

static bool has_userfaultfd(void)
{
	for (int fd = 0; fd < 256; fd++) {
		char name[32], target[64] = "";

		snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);
		if (readlink(name, target, sizeof(target) - 1) > 0 &&
		    strstr(target, "[userfaultfd]"))
			return true;
	}
	return false;
}

static void *stop_monitor(void *arg)
{
	weft_monitor_leave();
	return arg;
}

static pthread_t stopper;
static bool let_go;

static void stop_during_fork(struct weft_fork_hook *hook UNUSED)
{
	require(!pthread_create(&stopper, NULL, stop_monitor, NULL));
	for (int tries = 0; tries < 60000 && !let_go; tries++) {
		let_go = !has_userfaultfd();
		usleep(1000);
	}
}

static void leave_at_once(struct weft_fork_hook *hook UNUSED)
{
	_exit(0);
}

/* The fork may be waiting for a free(), and that for the monitor. */
static void the_monitor_stops_without_waiting_for_a_fork(void **state UNUSED)
{
	struct weft_fork_hook hook = { .before = stop_during_fork,
				       .in_child = leave_at_once };
	uint64_t cursor;
	pid_t child;

	assert_int_equal(weft_monitor_join(&cursor), 0);
	assert_true(has_userfaultfd());
	weft_fork_hook_add(&hook);
	child = fork();
	weft_fork_hook_remove(&hook);
	pthread_join(stopper, NULL);
	assert_int_equal(waitpid(child, NULL, 0), child);
	assert_true(let_go);
}

/* Else long messages would be pinned anew each time, and nobody told. */
static void a_kernel_that_cannot_watch_is_found_out(void **state UNUSED)
{
	lacks_write_protect = true;
	assert_false(weft_cache_works(&cache));
	assert_reason("write-protect mode");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
		TEST(a_second_use_hits),
		TEST(a_sink_is_never_a_source),
		TEST(growth_replaces_an_mr),
		TEST(mrs_cover_only_the_requested_pages),
		TEST(the_least_recently_used_goes_first),
		TEST(the_number_of_mrs_is_bounded),
		TEST(a_limit_of_zero_caches_nothing),
		TEST(no_lockable_memory_evicts_idle_mrs),
		TEST(revoking_waits_for_other_users),
		TEST(mmap_is_noticed),
		TEST(munmap_is_noticed),
		TEST(mremap_is_noticed),
		TEST(madvise_is_noticed),
		TEST(a_busy_mr_outlives_its_pages),
		TEST(files_and_shared_memory_are_not_cached),
		TEST(an_event_lost_from_the_log_still_counts),
		TEST(the_monitor_stops_without_waiting_for_a_fork),
		TEST(a_kernel_that_cannot_watch_is_found_out),
	};

	return cmocka_run_group_tests_name("cache", tests, NULL, NULL);
}
