// SPDX-License-Identifier: BSD-3-Clause
/* The right bytes, whatever happens to the pages behind a registration. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "census.h"
#include "pair.h"
#include "tests/refuse.h"

/* Whole pages, and too long to be sent before its receive is posted. */
#define AREA (128 * KIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static int memfd;

static char *map_at(void *at, size_t len, int flags, int fd)
{
	char *area = mmap(at, len, READ_WRITE, flags, fd, 0);

	CHECK(area != MAP_FAILED && (!at || area == at));
	return area;
}

static char *new_anonymous(void)
{
	return map_at(NULL, AREA, ANONYMOUS, -1);
}

/*
 * With free addresses on both sides. The kernel hands those out first, so no
 * other thread's mmap() lands in the hole while the area is being replaced.
 */
static char *new_isolated(void)
{
	const size_t margin = 256 * MIB;
	char *range = mmap(NULL, 2 * margin + AREA, PROT_NONE,
			   ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK(range != MAP_FAILED);
	map_at(range + margin, AREA, ANONYMOUS | MAP_FIXED, -1);
	CHECK(!munmap(range, margin) && !munmap(range + margin + AREA, margin));
	return range + margin;
}

static char *new_break(void)
{
	char *end = sbrk(2 * AREA);

	CHECK(end != (void *)-1);
	return end + AREA - (uintptr_t)end % AREA;
}

static char *new_file(void)
{
	memfd = memfd_create("area", MFD_CLOEXEC);
	CHECK(!ftruncate(memfd, AREA));
	return map_at(NULL, AREA, MAP_SHARED, memfd);
}

static void by_munmap(char *area)
{
	CHECK(!munmap(area, AREA));
	map_at(area, AREA, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

static void by_map_fixed(char *area)
{
	map_at(area, AREA, ANONYMOUS | MAP_FIXED, -1);
}

static void by_map_fixed_in_part(char *area)
{
	map_at(area + AREA / 2, AREA / 2, ANONYMOUS | MAP_FIXED, -1);
}

static void move(char *from, char *to)
{
	CHECK(mremap(from, AREA, AREA, MREMAP_MAYMOVE | MREMAP_FIXED, to) ==
	      to);
}

static void by_mremap_onto(char *area)
{
	move(new_anonymous(), area);
}

static void by_mremap_away(char *area)
{
	move(area, new_anonymous());
	map_at(area, AREA, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

static void by_madvise(char *area)
{
	CHECK(!madvise(area, AREA, MADV_DONTNEED));
}

static void by_raw_syscall(char *area)
{
	CHECK(!syscall(SYS_munmap, area, AREA));
	CHECK(syscall(SYS_mmap, area, AREA, READ_WRITE,
		      ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == (long)area);
}

/* Unless malloc has since moved the break, which would make this unsafe. */
static void by_brk(char *area)
{
	char *end = sbrk(0);

	CHECK(end <= area + 2 * AREA);
	CHECK(!brk(area) && !brk(end));
}

/* None of these calls raises an event of userfaultfd. */
static void by_shmat(char *area)
{
	const int id = shmget(IPC_PRIVATE, AREA, 0600);
	const void *attached = shmat(id, area, SHM_REMAP);

	CHECK(!shmctl(id, IPC_RMID, NULL) && attached == area && !shmdt(area));
	map_at(area, AREA, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

static void by_hole_punch(char *area)
{
	(void)area;
	CHECK(!fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
			 AREA));
}

/* One message from the child's @area to the parent's. */
static void transfer(const struct pair *pair, bool child, char *area,
		     uint64_t seed)
{
	struct request request;

	fill(area, AREA, seed + !child, 0);
	if (child)
		SEND(pair, &request, .buf = area, .len = AREA);
	else
		RECV(pair, &request, .buf = area, .len = AREA);
	CHECK_EQ(await(pair, &request), 0);
	CHECK(holds(area, AREA, seed, 0));
}

/* The sender's pages are replaced, then the receiver's, then both. */
static void replace_pages(const struct pair *pair, bool child, char *area,
			  void (*replace)(char *area), bool cacheable)
{
	for (uint64_t round = 0; round < 3; round++) {
		uint64_t hits;

		transfer(pair, child, area, 10 * round);
		hits = counter(pair->worker, "cache_hits");
		transfer(pair, child, area, 10 * round + 2);
		if (on_path(VERBS))
			CHECK_EQ(counter(pair->worker, "cache_hits") - hits,
				 cacheable);
		if (round != child)
			replace(area);
		transfer(pair, child, area, 10 * round + 4);
	}
}

static void replace_pages_every_way(bool watched)
{
	static void (*const ways[])(char *area) = {
		by_munmap,	by_map_fixed,	by_map_fixed_in_part,
		by_mremap_onto, by_mremap_away, by_madvise,
		by_raw_syscall, by_shmat,
	};
	struct pair pair;
	const bool child = connect_pair(&pair);

	for (size_t i = 0; i < COUNT(ways); i++)
		replace_pages(&pair, child, new_isolated(), ways[i], watched);
	replace_pages(&pair, child, new_file(), by_hole_punch, false);
	replace_pages(&pair, child, new_break(), by_brk, watched);
	end_pair(&pair);
}

static void replaced_pages_give_the_new_bytes(void)
{
	replace_pages_every_way(true);
}

static void replaced_pages_with_userfaultfd_refused(void)
{
	CHECK(refuse_syscall(SYS_userfaultfd));
	replace_pages_every_way(false);
}

static void uncached_messages_are_read_in_fragments(void)
{
	const size_t len = 3 * MIB + 1;
	struct pair pair;

	CHECK(refuse_syscall(SYS_userfaultfd));
	connect_pair(&pair);
	exchange(&pair, len);
	CHECK(counter(pair.worker, "pieces") >= 2 * 7);
	CHECK_EQ(counter(pair.worker, "cache_misses"),
		 counter(pair.worker, "pieces"));
	CHECK_EQ(counter(pair.worker, "verbs_bytes_read"), len);
	end_pair(&pair);
}

static void cache_says_that_it_is_off(void)
{
	struct pair pair;
	bool child;

	CHECK(refuse_syscall(SYS_userfaultfd));
	setenv("WEFT_LOG", "info", 1);
	child = connect_pair(&pair);
	exchange(&pair, LONG);
	exchange(&pair, LONG);
	end_pair(&pair);
	if (child)
		return;
	await_exit(&pair.other);
	CHECK_EQ(count_of(take_log(), "cache is off: cannot use userfaultfd"),
		 2);
}

static void replaced_pages_with_process_vm_readv_refused(void)
{
	CHECK(refuse_syscall(SYS_process_vm_readv));
	replace_pages_every_way(true);
}

static void read_only_memory_can_be_sent(void)
{
	struct request send;
	struct pair pair;
	char *area = new_anonymous();
	const bool child = start_pair(&pair);

	for (uint64_t tag = 0; tag < 3; tag++) {
		CHECK(!mprotect(area, AREA, READ_WRITE));
		fill(area, AREA, tag, 0);
		CHECK(!mprotect(area, AREA, PROT_READ));
		if (child) {
			SEND(&pair, &send, .tag = tag, .buf = area,
			     .len = AREA);
			CHECK_EQ(await(&pair, &send), 0);
		} else {
			recv_pattern(&pair, tag, AREA);
		}
	}
	end_pair(&pair);
}

/* Untouched pages that are pinned read-only are the kernel's zero page. */
static void a_store_after_a_read_only_send_is_sent(void)
{
	struct request request;
	struct pair pair;
	const bool child = connect_pair(&pair);
	char *area = map_at(NULL, 2 * AREA, ANONYMOUS, -1);
	char *untouched = area + AREA;

	transfer(&pair, child, area, 0);
	if (child) {
		CHECK(!mprotect(untouched, AREA, PROT_READ));
		SEND(&pair, &request, .buf = untouched, .len = AREA);
	} else {
		RECV(&pair, &request, .buf = untouched, .len = AREA);
	}
	CHECK_EQ(await(&pair, &request), 0);
	CHECK(!mprotect(untouched, AREA, READ_WRITE));
	transfer(&pair, child, untouched, 2);
	end_pair(&pair);
}

static void slices_use_the_registration_of_the_whole(void)
{
	const size_t len = 4 * AREA;
	struct request request;
	struct pair pair;
	const bool child = connect_pair(&pair);
	char *whole = new_pattern(len, 0);

	if (child)
		SEND(&pair, &request, .buf = whole, .len = len);
	else
		RECV(&pair, &request, .buf = whole, .len = len);
	CHECK_EQ(await(&pair, &request), 0);
	for (size_t at = 1; at + AREA <= len; at += AREA / 3)
		transfer(&pair, child, whole + at, 2 * at);
	if (on_path(VERBS))
		CHECK_EQ(counter(pair.worker, "cache_misses"), 1);
	end_pair(&pair);
	free(whole);
}

static void static_data_gives_the_new_bytes(void)
{
	static _Alignas(64 * KIB) char data[AREA] = { 1 };
	struct pair pair;
	const bool child = connect_pair(&pair);

	for (uint64_t round = 0; round < 3; round++) {
		transfer(&pair, child, data, 10 * round);
		transfer(&pair, child, data, 10 * round + 2);
		by_madvise(data);
	}
	end_pair(&pair);
}

static void unmapped_pages_are_unpinned(void)
{
	struct pair pair;
	const bool child = connect_pair(&pair);
	const int64_t deadline = now_ms() + PATIENCE_MS;
	char *area = new_anonymous();
	int64_t before;

	/* Queue pairs are pinned too, and a link that lasts gets them. */
	for (; !counter(pair.worker, "promotions"); sleep_ms(10))
		CHECK_BELOW(now_ms(), deadline);
	before = pinned_bytes();
	transfer(&pair, child, area, 0);
	CHECK_EQ(pinned_bytes() - before, AREA);
	CHECK(!munmap(area, AREA));
	for (; pinned_bytes() > before; sleep_ms(50))
		CHECK_BELOW(now_ms(), deadline);
	end_pair(&pair);
}

static atomic_bool stopping;

static void *allocate_and_free(void *arg)
{
	for (size_t i = 0; !stopping; i++) {
		free(new_pattern((1 + i % 5) * AREA, i));
		sleep_ms(i % 4 == 0);
	}
	return arg;
}

static void threads_allocate_and_free_during_transfers(void)
{
	pthread_t threads[3];
	struct pair pair;

	/* Every big block is then mapped and unmapped. */
	mallopt(M_MMAP_THRESHOLD, AREA);
	start_pair(&pair);
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK(!pthread_create(&threads[i], NULL, allocate_and_free,
				      NULL));
	for (size_t round = 0; round < scaled(60, 20); round++) {
		const size_t len = (1 + round % 3) * AREA;
		void *buf = new_pattern(len, round);
		struct request send;

		SEND(&pair, &send, .tag = round, .buf = buf, .len = len);
		recv_pattern(&pair, round, len);
		CHECK_EQ(await(&pair, &send), 0);
		free(buf);
	}
	stopping = true;
	for (size_t i = 0; i < COUNT(threads); i++)
		pthread_join(threads[i], NULL);
	end_pair(&pair);
}

static void limit_locked_memory(size_t bytes)
{
	struct rlimit limit;

	CHECK(!getrlimit(RLIMIT_MEMLOCK, &limit));
	if (bytes < limit.rlim_max)
		limit.rlim_max = bytes;
	limit.rlim_cur = limit.rlim_max;
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &limit));
	drop_privileges();
}

static void memlock_of_64_kib_gets_limit_need_and_remedy(void)
{
	struct weft_worker *worker;

	limit_locked_memory(64 * KIB);
	CHECK_EQ(try_open(NULL, &worker), -ENOMEM);
	CHECK_HAS(weft_last_error(), "limit is 64 KiB");
	CHECK_HAS(weft_last_error(), "needs at least");
	CHECK_HAS(weft_last_error(), "ulimit -l");
	CHECK_EQ(pinned_bytes(), 0);
}

/* Idle registrations fill the limit first; a new peer must still get in. */
static void transfer_under_memlock(size_t limit)
{
	struct pair pair;
	bool child;

	limit_locked_memory(limit);
	child = connect_pair(&pair);
	for (size_t i = 0; i < limit / AREA; i++)
		transfer(&pair, child, new_anonymous(), i);
	CHECK_EQ(weft_peer_remove(pair.worker, pair.peer), 0);
	await_dump(pair.worker, " 0 peers");
	meet(&pair.other);
	pair.peer = add_peer(pair.worker, &pair.address);
	exchange(&pair, scaled(64 * MIB, 3 * limit));
	if (on_path(VERBS))
		CHECK(counter(pair.worker, "copy_fallbacks"));
	exchange(&pair, LONG);
	end_pair(&pair);
}

static void memlock_of_2_mib_carries_any_length(void)
{
	transfer_under_memlock(2 * MIB);
}

static void memlock_of_4_mib_carries_any_length(void)
{
	transfer_under_memlock(4 * MIB);
}

static void memlock_of_8_mib_carries_any_length(void)
{
	transfer_under_memlock(8 * MIB);
}

static const struct test tests[] = {
	TEST(replaced_pages_give_the_new_bytes, ALL),
	TEST(replaced_pages_with_userfaultfd_refused, ALL),
	TEST(uncached_messages_are_read_in_fragments, VERBS),
	TEST(cache_says_that_it_is_off, VERBS),
	TEST(replaced_pages_with_process_vm_readv_refused, ALL),
	TEST(read_only_memory_can_be_sent, ALL),
	TEST(a_store_after_a_read_only_send_is_sent, ALL),
	TEST(slices_use_the_registration_of_the_whole, ALL),
	TEST(static_data_gives_the_new_bytes, ALL),
	TEST(unmapped_pages_are_unpinned, VERBS),
	TEST(threads_allocate_and_free_during_transfers, ALL),
	TEST(memlock_of_64_kib_gets_limit_need_and_remedy, VERBS),
	/* That is the need which the message states. */
	TEST(memlock_of_2_mib_carries_any_length, VERBS),
	TEST(memlock_of_4_mib_carries_any_length, ALL),
	TEST(memlock_of_8_mib_carries_any_length, ALL),
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_pair_tests(argc > 1 ? argv[1] : NULL,
			      (const struct test *[]){ tests, NULL });
}
