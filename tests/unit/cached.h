/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A registration cache for tests, with the real monitor and a device that only
 * counts. It needs userfaultfd with write-protect mode, as in Linux 5.7 on
 * x86-64.
 */
#ifndef WEFT_TESTS_UNIT_CACHED_H
#define WEFT_TESTS_UNIT_CACHED_H

#include <sys/mman.h>

#include "core/counters.h"
#include "mem/cache.h"
#include "tests/unit/unit.h"

enum {
	PAGES = 2048,
	READ_WRITE = PROT_READ | PROT_WRITE,
	PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS,
};

/* Each also lacks what the ones above it lack. */
enum kernel {
	THIS_KERNEL,
	BEFORE_6_11, /* PROCMAP_QUERY */
	BEFORE_6_7,  /* UFFD_FEATURE_WP_ASYNC */
	BEFORE_5_13, /* UFFDIO_CONTINUE */
	BEFORE_5_7,  /* UFFDIO_REGISTER_MODE_WP */
};

struct rig {
	enum kernel kernel; /* set it before the first use */
	size_t pin_limit;   /* in mrs */
	size_t byte_limit;
	int pin_error;
	bool pins_read_only;
	void (*before_watch)(void); /* plays another thread, once */

	size_t pinned, pinned_bytes;
	size_t ioctls, watches, texts; /* texts: openings of /proc/self/maps */
	uint64_t counters[WEFT_NCOUNTERS];
};

extern struct rig rig;
extern struct weft_cache cache;
extern size_t page;

#define CACHED(test) \
	cmocka_unit_test_setup_teardown(test, cached_begin, cached_end)
#define COUNTED(name) rig.counters[WEFT_COUNTER_CACHE_##name]

int cached_begin(void **state);
int cached_end(void **state);

/* Start another cache on the same device. */
void start_cache(struct weft_cache *another);

/* Run @test afresh as on each kernel that can watch memory. */
void on_each_kernel(void (*test)(void));
bool kernel_has_queries(void);

/* An arena of PAGES private pages is mapped for each test. */
char *at(size_t index);
void map_over(size_t index, size_t pages, int flags, int fd);

/* Replace pages by System V shared memory, which raises no event. */
void attach_over(size_t index, size_t pages);

struct weft_mr *get(size_t index, size_t pages);

/* Return: the key that a transfer would use. A hit gives an earlier one. */
uint64_t use_bytes(const void *buf, size_t len);
uint64_t use(size_t index, size_t pages);

/* Use the buffer twice. Return: whether the second use hit. */
bool is_cached(const void *buf, size_t len);

#endif
