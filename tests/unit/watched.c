// SPDX-License-Identifier: BSD-3-Clause
/* Which kinds of memory are cached, and what it costs to find out. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/cached.h"

#define WP_ASYNC (1 << 15)
#define USER_MODE_ONLY 1

static char initialised[256 * WEFT_KIB] = { 1 };

/* The start of .bss, which as a rule shares a page with the end of .data. */
extern char edata[];

/* Return: a userfaultfd of our own that watches the buffer, or -1. */
static int watch_elsewhere(const void *buf, size_t len, uint64_t features)
{
	struct uffdio_api api = { .api = UFFD_API, .features = features };
	struct uffdio_register request = { .range = { (uintptr_t)buf, len },
					   .mode = UFFDIO_REGISTER_MODE_WP };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);

	if (fd < 0)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
	if (!ioctl(fd, UFFDIO_API, &api) &&
	    !ioctl(fd, UFFDIO_REGISTER, &request))
		return fd;
	close(fd);
	return -1;
}

static bool kernel_can_watch(const void *buf, size_t len, uint64_t features)
{
	const int fd = watch_elsewhere(buf, len, features);

	return fd >= 0 && !close(fd);
}

static void use_static_data(void)
{
	char *data = (char *)weft_round_up((uintptr_t)initialised, page);
	const bool can = kernel_can_watch(data, page, WP_ASYNC) ||
			 kernel_can_watch(data, page, 0);
	uint64_t key;

	assert_int_equal(is_cached(initialised, sizeof(initialised)), can);
	assert_true(is_cached(edata, 1) || !can);
	key = use_bytes(data, page);
	assert_int_equal(madvise(data, page, MADV_DONTNEED), 0);
	assert_int_not_equal(use_bytes(data, page), key);
}

static void static_data_is_cached_if_the_kernel_can(void **state UNUSED)
{
	on_each_kernel(use_static_data);
}

/* Nothing touches them, so the machine need not have any to spare. */
static char *map_huge(void *where, size_t len, int flags)
{
	return mmap(where, len, READ_WRITE,
		    flags | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE, -1, 0);
}

static void use_huge_pages(void)
{
	const size_t len = WEFT_GIB;
	char *huge = map_huge(NULL, len, MAP_PRIVATE);
	uint64_t key;

	if (huge == MAP_FAILED) {
		print_message("this kernel has no hugetlb\n");
		return;
	}
	if (kernel_can_watch(huge, len, 0)) {
		assert_true(is_cached(huge + 100, 3 * page));
		key = use_bytes(huge + page, page);
		assert_ptr_equal(map_huge(huge, len, MAP_PRIVATE | MAP_FIXED),
				 huge);
		assert_int_not_equal(use_bytes(huge + page, page), key);
	}
	assert_ptr_equal(map_huge(huge, len, MAP_SHARED | MAP_FIXED), huge);
	assert_false(is_cached(huge, page));
	munmap(huge, len);
}

static void private_huge_pages_are_cached(void **state UNUSED)
{
	on_each_kernel(use_huge_pages);
}

/* Their pages can go away without any event. */
static void use_files_and_shared_memory(void)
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
		assert_int_equal(rig.pinned, 0);
	}
	use(0, 1);
	assert_int_equal(rig.pinned, 1);
}

static void files_and_shared_memory_are_not_cached(void **state UNUSED)
{
	on_each_kernel(use_files_and_shared_memory);
}

static void share_a_page(void)
{
	map_over(8, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
}

static void race_with_a_watch(void)
{
	assert_true(weft_cache_works(&cache));
	rig.before_watch = share_a_page;
	use(0, 1);
	assert_false(is_cached(at(8), page));
	assert_true(is_cached(at(0), page));
}

static void a_change_just_before_the_watch_is_seen(void **state UNUSED)
{
	on_each_kernel(race_with_a_watch);
}

static void use_refused_memory(void)
{
	size_t uses = 0;
	int other = watch_elsewhere(at(8), page, 0);

	assert_true(other >= 0);
	map_over(2, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
	assert_true(weft_cache_works(&cache));
	rig.watches = rig.texts = 0;
	for (int i = 0; i < 1000; i++) {
		assert_false(is_cached(at(2), page));
		assert_false(is_cached(at(8), page));
	}
	assert_in_range(rig.texts, 0, 4000 / 64 + 2);
	assert_in_range(rig.watches, 1, 2000 / 64 + 1);

	/* Neither change raises an event. */
	map_over(2, 1, PRIVATE, -1);
	close(other);
	if (kernel_has_queries())
		assert_true(is_cached(at(2), page));
	while (!is_cached(at(2), page) || !is_cached(at(8), page))
		assert_in_range(++uses, 0, 200);
}

static void refusals_are_remembered_and_wear_out(void **state UNUSED)
{
	on_each_kernel(use_refused_memory);
}

static void use_one_mapping(void)
{
	use(0, 1);
	rig.watches = rig.texts = 0;
	for (size_t i = 0; i < PAGES; i++) {
		use(i, 1);
		assert_int_equal(madvise(at(i), page, MADV_DONTNEED), 0);
		use(i, 1);
	}
	assert_int_equal(rig.texts + rig.watches, 0);
}

static void a_known_mapping_is_not_looked_up_again(void **state UNUSED)
{
	on_each_kernel(use_one_mapping);
}

static void make_many_mappings(void)
{
	for (size_t i = 1; i < PAGES; i += 2)
		assert_int_equal(mprotect(at(i), page, PROT_NONE), 0);
}

static void use_many_mappings(void)
{
	make_many_mappings();
	for (size_t i = 0; i < PAGES; i += 2)
		assert_true(is_cached(at(PAGES - 2 - i), page));
	assert_in_range(rig.texts, 0, kernel_has_queries() ? 0 : 8);
}

static void many_mappings_take_few_readings(void **state UNUSED)
{
	on_each_kernel(use_many_mappings);
}

static void short_lived_mappings_take_few_readings(void **state UNUSED)
{
	size_t uses = 0;

	rig.kernel = BEFORE_6_11;
	make_many_mappings();
	for (size_t i = 0; i < 2000; i++) {
		map_over(PAGES - 2, 1, PRIVATE, -1);
		use(PAGES - 2, 1);
	}
	assert_in_range(rig.texts, 1, 100);
	map_over(PAGES - 2, 1, PRIVATE, -1);
	while (!is_cached(at(PAGES - 2), page))
		assert_in_range(++uses, 0, 500);
}

/* mremap() refuses a range that spans two VMAs. */
static void a_watch_does_not_split_its_mapping(void **state UNUSED)
{
	char *small = mmap(NULL, 8 * page, READ_WRITE, PRIVATE, -1, 0), *large;

	require(small != MAP_FAILED);
	assert_true(is_cached(small + 2 * page, page));
	large = mremap(small, 8 * page, 64 * page, MREMAP_MAYMOVE);
	require(large != MAP_FAILED);
	assert_true(is_cached(large, 64 * page));
	munmap(large, 64 * page);
}

/* The parent's descriptor would answer for the parent's mappings. */
static void a_forked_child_asks_about_its_own_memory(void **state UNUSED)
{
	int status;
	pid_t child;

	use(0, 1);
	child = fork();
	if (!child) {
		start_cache(&cache);
		map_over(2, 1, MAP_SHARED | MAP_ANONYMOUS, -1);
		_exit(is_cached(at(2), page) || !is_cached(at(0), page));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CACHED(static_data_is_cached_if_the_kernel_can),
		CACHED(private_huge_pages_are_cached),
		CACHED(files_and_shared_memory_are_not_cached),
		CACHED(a_change_just_before_the_watch_is_seen),
		CACHED(refusals_are_remembered_and_wear_out),
		CACHED(a_known_mapping_is_not_looked_up_again),
		CACHED(many_mappings_take_few_readings),
		CACHED(short_lived_mappings_take_few_readings),
		CACHED(a_watch_does_not_split_its_mapping),
		CACHED(a_forked_child_asks_about_its_own_memory),
	};

	return cmocka_run_group_tests_name("watched", tests, NULL, NULL);
}
