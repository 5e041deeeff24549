// SPDX-License-Identifier: BSD-3-Clause
/* The registration cache notices each way in which pages are replaced. */
#include "mem/monitor.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fork.h"
#include "tests/unit/cached.h"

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
	assert_int_equal(COUNTED(STALE), 20);
	assert_int_equal(rig.pinned, 2);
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

static void attach_in_the_middle(void)
{
	const uint64_t key = use(0, 8);

	attach_over(5, 1);
	assert_int_equal(use(0, 5), key);
	assert_int_not_equal(use(0, 8), key);
	assert_false(is_cached(at(5), page));
	assert_int_equal(COUNTED(STALE), 1);
}

static void shmat_is_noticed(void **state UNUSED)
{
	on_each_kernel(attach_in_the_middle);
}

static void replace_silently(size_t index, size_t pages)
{
	attach_over(index, pages);
	assert_int_equal(shmdt(at(index)), 0);
	map_over(index, pages, PRIVATE, -1);
}

static void attach_and_watch_again(void)
{
	const uint64_t key = use(4, 1), moved_onto = use(20, 1);
	struct weft_cache other;
	struct weft_mr *mr;

	start_cache(&other);
	replace_silently(4, 2);
	mr = weft_cache_get(&other, at(5), page, WEFT_MR_SINK);
	require(mr);
	weft_cache_put(mr, false);
	assert_int_not_equal(use(4, 1), key);
	weft_cache_destroy(&other);

	replace_silently(20, 1);
	assert_ptr_equal(mremap(at(30), page, page,
				MREMAP_MAYMOVE | MREMAP_FIXED, at(20)),
			 at(20));
	map_over(30, 1, PRIVATE, -1);
	assert_int_not_equal(use(20, 1), moved_onto);
}

static void a_new_watch_does_not_hide_shmat(void **state UNUSED)
{
	on_each_kernel(attach_and_watch_again);
}

static void split_the_mapping(void)
{
	const uint64_t key = use(0, 1000);
	size_t texts = rig.texts;

	assert_int_equal(madvise(at(333), 2 * page, MADV_DONTFORK), 0);
	assert_int_equal(use(0, 1000), key);
	rig.ioctls = 0;
	assert_int_equal(use(0, 1000), key);
	assert_in_range(rig.ioctls, 1, 5);
	assert_int_equal(rig.texts, texts);
	attach_over(999, 1);
	assert_int_not_equal(use(0, 1000), key);
}

static void a_split_mapping_still_hits(void **state UNUSED)
{
	on_each_kernel(split_the_mapping);
}

/* The remedy for what raises no event and keeps its watch. */
static void a_report_counts_beside_the_monitor(void **state UNUSED)
{
	const uint64_t key = use(2, 1), neighbour = use(4, 1);

	weft_report_unmap(at(2) + 1, 0);
	assert_int_equal(use(2, 1), key);
	weft_report_unmap(at(2), page);
	assert_int_not_equal(use(2, 1), key);
	assert_int_equal(use(4, 1), neighbour);
}

static void reports_alone_keep_a_cache(void **state UNUSED)
{
	uint64_t key;

	rig.kernel = BEFORE_5_7;
	cache.reported = true;
	key = use(0, 4);
	assert_int_equal(use(1, 2), key);
	use(8, 1);
	assert_int_equal(rig.texts, 2);
	map_over(2, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	weft_report_unmap(at(2), page);
	assert_false(is_cached(at(1), 2 * page));
	replace();
	weft_report_unmap(at(2), page);
	assert_true(is_cached(at(1), 2 * page));
}

static void a_busy_mr_outlives_its_pages(void **state UNUSED)
{
	struct weft_mr *mr = get(2, 1);

	replace();
	assert_int_not_equal(use(2, 1), mr->key);
	assert_int_equal(rig.pinned, 2);
	weft_cache_put(mr, false);
	assert_int_equal(rig.pinned, 1);
}

static void an_event_lost_from_the_log_still_counts(void **state UNUSED)
{
	const uint64_t key = use(2, 1), untouched = use(4, 1);

	replace();
	for (int i = 0; i < WEFT_MONITOR_LOG_SIZE; i++)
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
	pid_t child;

	assert_int_equal(weft_monitor_join(), 0);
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
	rig.kernel = BEFORE_5_7;
	assert_false(weft_cache_works(&cache));
	assert_reason("write-protect mode");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CACHED(mmap_is_noticed),
		CACHED(munmap_is_noticed),
		CACHED(mremap_is_noticed),
		CACHED(madvise_is_noticed),
		CACHED(shmat_is_noticed),
		CACHED(a_new_watch_does_not_hide_shmat),
		CACHED(a_split_mapping_still_hits),
		CACHED(a_report_counts_beside_the_monitor),
		CACHED(reports_alone_keep_a_cache),
		CACHED(a_busy_mr_outlives_its_pages),
		CACHED(an_event_lost_from_the_log_still_counts),
		CACHED(the_monitor_stops_without_waiting_for_a_fork),
		CACHED(a_kernel_that_cannot_watch_is_found_out),
	};

	return cmocka_run_group_tests_name("monitor", tests, NULL, NULL);
}
