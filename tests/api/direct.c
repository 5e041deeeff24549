// SPDX-License-Identifier: BSD-3-Clause
/* Direct, allocated and dynamic regions. */
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "../refuse.h"
#include "area.h"
#include "census.h"

#define DIRECT (ALL_RIGHTS | WEFT_REGION_DIRECT)
#define DYNAMIC (DIRECT | WEFT_REGION_DYNAMIC)

/* Long, and with a byte on either side still within one attachment. */
#define PART (LONG - 2)

static void put_and_get(const struct pair *pair, const struct area *area)
{
	char *out = new_pattern(LONG, AFTER), *in = malloc(LONG + 1);

	for (size_t len = 8; len <= PART; len += PART - 8) {
		CHECK_EQ(RUN(put, pair, .key = &area->key,
			     .offset = area->start + 1, .buf = out, .len = len),
			 0);
		CHECK_EQ(RUN(get, pair, .key = &area->key,
			     .offset = area->start + 1, .buf = in,
			     .len = len + 1),
			 0);
		CHECK_EQ(latest.result.len, len + 1);
		CHECK(holds(in, len, AFTER, 0));
		CHECK(holds(in + len, 1, BEFORE, len + 1));
	}
	free(out);
	free(in);
}

/* The two have never been connected. */
static void while_stopped(uint64_t rights)
{
	struct pair pair;
	const bool child = start_pair(&pair);
	struct area area = share(&pair, child, rights);

	if (child) {
		serve(&pair);
		CHECK(holds(area.memory + 1, PART, AFTER, 0));
		CHECK_EQ(counter(pair.worker, "accesses_served"), 0);
	} else {
		stop_child(&pair.other);
		put_and_get(&pair, &area);
		CHECK_EQ(FLUSH(&pair), 0);
		CHECK_EQ(counter(pair.worker, "accesses_direct"), 4);
		resume_child(&pair.other);
		dismiss(&pair);
	}
	end(&pair, &area);
}

static void a_stopped_target_is_attached_to(void)
{
	while_stopped(DIRECT);
}

static void and_so_is_its_dynamic_region(void)
{
	while_stopped(DYNAMIC);
}

static void a_stopped_target_is_mapped(void)
{
	CHECK(refuse_syscall(SYS_process_vm_readv));
	while_stopped(ALL_RIGHTS | ALLOCATED);
}

static void served_after_all(uint64_t rights)
{
	struct pair pair;
	const bool child = start_pair(&pair);
	struct area area = share(&pair, child, rights);

	if (child) {
		serve(&pair);
		CHECK_EQ(counter(pair.worker, "accesses_served"), 4);
	} else {
		put_and_get(&pair, &area);
		dismiss(&pair);
	}
	end(&pair, &area);
}

static void without_attach_the_target_serves(void)
{
	CHECK(refuse_syscall(SYS_process_vm_readv));
	served_after_all(DIRECT);
}

static void without_proc_the_target_serves(void)
{
	drop_privileges();
	CHECK(!prctl(PR_SET_DUMPABLE, 0, 0, 0, 0));
	served_after_all(DIRECT | ALLOCATED);
}

/* Shared memory counts as a file, and growing it too far raises a signal. */
static void a_low_file_limit_only_costs_speed(void)
{
	struct weft_worker *worker = open_worker(NULL);
	const struct pair pair = local_pair(worker, worker);
	const struct rlimit limit = { AREA / 2, AREA / 2 };
	struct area area;
	void *base;

	CHECK(!setrlimit(RLIMIT_FSIZE, &limit));
	area = expose(worker, DIRECT | ALLOCATED);
	put_and_get(&pair, &area);
	CHECK_EQ(weft_region_map(worker, pair.peer, &area.key, &base),
		 -EOPNOTSUPP);
	close_area(&pair, &area);
	weft_worker_close(worker);
}

static void expect_refusal(const struct pair *pair, const struct weft_key *key,
			   uint64_t offset, bool gets_too, int status)
{
	char buf[8] = "ignored";

	CHECK_EQ(RUN(put, pair, .key = key, .offset = offset, .buf = buf,
		     .len = sizeof(buf)),
		 status);
	if (gets_too)
		CHECK_EQ(RUN(get, pair, .key = key, .offset = offset,
			     .buf = buf, .len = sizeof(buf)),
			 status);
	CHECK(!strcmp(buf, "ignored"));
}

static void check_refusals(struct pair *pair, bool child, uint64_t rights)
{
	struct area area = share(pair, child, rights);
	struct area gets = share(pair, child, rights & ~WEFT_REGION_PUT);
	struct pair self = local_pair(pair->worker, pair->worker);
	char byte;

	if (child) {
		serve(pair);
		CHECK(holds(area.memory, AREA, BEFORE, 0));
		CHECK(holds(gets.memory, AREA, BEFORE, 0));
		close_area(pair, &area);
		close_area(pair, &gets);
		dismiss(pair);
		serve(pair);
		return;
	}
	/* Whichever bit is wrong, it reads the right byte or none. */
	for (size_t i = 0; i < 8 * sizeof(area.key); i++) {
		struct weft_key damaged = area.key;
		int status;

		damaged.bytes[i / 8] ^= 1u << i % 8;
		status = RUN(get, pair, .key = &damaged, .offset = 5,
			     .buf = &byte, .len = 1);
		CHECK(status == -ENOKEY ||
		      (!status && i >= 128 && holds(&byte, 1, BEFORE, 5)));
	}
	CHECK_EQ(RUN(get, pair, .key = &area.key, .buf = &byte, .len = 1), 0);
	expect_refusal(&self, &area.key, 0, true, -ENOKEY);
	expect_refusal(pair, &gets.key, 0, false, -EPERM);
	expect_refusal(pair, &area.key, AREA - 7, true, -ERANGE);
	expect_refusal(pair, &area.key, UINT64_MAX - 3, true, -ERANGE);
	dismiss(pair);
	serve(pair);
	expect_refusal(pair, &area.key, 0, true, -ENOKEY);
	dismiss(pair);
}

static void direct_access_is_refused_like_any(void)
{
	struct pair pair;
	const bool child = connect_pair(&pair);

	check_refusals(&pair, child, DIRECT);
	check_refusals(&pair, child, DIRECT | ALLOCATED);
	if (!child)
		CHECK_EQ(count_of(take_log(), " refused "), 4);
	end_pair(&pair);
}

static bool stops_in_a_write;

/* It takes the place of libc's for the library too. */
ssize_t process_vm_writev(pid_t pid, const struct iovec *local,
			  unsigned long local_count, const struct iovec *remote,
			  unsigned long remote_count, unsigned long flags)
{
	if (stops_in_a_write)
		raise(SIGSTOP);
	return syscall(SYS_process_vm_writev, pid, local, local_count, remote,
		       remote_count, flags);
}

/* Return: true in the parent, the target, once the child has stopped. */
static bool stop_in_a_write(struct pair *pair, struct area *area,
			    uint64_t rights)
{
	const bool child = start_pair(pair);

	*area = share(pair, !child, rights);
	if (!child) {
		await_stop(&pair->other);
		return true;
	}
	stops_in_a_write = true;
	CHECK_EQ(RUN(put, pair, .key = &area->key, .offset = area->start,
		     .buf = "!", .len = 1),
		 0);
	end_pair(pair);
	return false;
}

static void close_under_a_write(uint64_t rights, bool dies)
{
	struct request closing;
	struct pair pair;
	struct area area;

	if (!stop_in_a_write(&pair, &area, rights))
		return;
	fresh(&closing);
	CHECK_EQ(
		rights == DYNAMIC
			? weft_region_detach(pair.worker, area.region,
					     area.memory, &closing)
			: weft_region_close(pair.worker, area.region, &closing),
		WEFT_PENDING);
	collect_for(pair.worker, 50);
	CHECK(!closing.done);
	CHECK(!kill(pair.other.pid, dies ? SIGKILL : SIGCONT));
	CHECK_EQ(await(&pair, &closing), 0);
	CHECK(dies ? holds(area.memory, 1, BEFORE, 0) : *area.memory == '!');
	if (dies) {
		await_killed(&pair.other);
		weft_worker_close(pair.worker);
	} else {
		end_pair(&pair);
	}
	free(area.memory);
}

static void a_close_waits_for_a_cross_memory_copy(void)
{
	close_under_a_write(DIRECT, false);
}

static void and_so_does_a_detach(void)
{
	close_under_a_write(DYNAMIC, false);
}

static void but_not_for_one_whose_origin_is_dead(void)
{
	close_under_a_write(DIRECT, true);
}

static struct {
	struct pair pair;
	struct area area;
} survivor;

static void *write_after_the_main_thread(void *unused)
{
	/* TSan cannot join the main thread. Its descriptors go with it. */
	while (!access("/proc/self/fd/2", F_OK))
		sleep_ms(1);
	stops_in_a_write = true;
	CHECK_EQ(RUN(put, &survivor.pair, .key = &survivor.area.key, .buf = "!",
		     .len = 1),
		 0);
	return unused;
}

/* /proc shows a process as a zombie from the moment its main thread ends. */
static void an_origin_without_its_main_thread_is_alive(void)
{
	struct pair pair;
	const bool child = start_pair(&pair);
	struct area area = share(&pair, !child, DIRECT);
	struct request closing;
	pthread_t thread;

	if (child) {
		char byte;

		/* Mapping the shared page takes the main thread's /proc/self.
		 */
		CHECK_EQ(RUN(get, &pair, .key = &area.key, .buf = &byte,
			     .len = 1),
			 0);
		survivor.pair = pair;
		survivor.area = area;
		CHECK(!pthread_create(&thread, NULL,
				      write_after_the_main_thread, NULL));
		syscall(SYS_exit, 0);
	}
	await_stop(&pair.other);
	CHECK_EQ(weft_region_close(pair.worker, area.region, fresh(&closing)),
		 WEFT_PENDING);
	kill_child(&pair.other);
	CHECK_EQ(await(&pair, &closing), 0);
	weft_worker_close(pair.worker);
	free(area.memory);
}

static void a_shutdown_reports_such_a_copy(void)
{
	struct pair pair;
	struct area area;

	if (!stop_in_a_write(&pair, &area, DIRECT))
		return;
	CHECK_EQ(weft_worker_shutdown(pair.worker, 50), -ETIMEDOUT);
	CHECK_HAS(weft_last_error(), "do not reuse the region's memory");
	kill_child(&pair.other);
	weft_worker_close(pair.worker);
	free(area.memory);
}

static void a_mapping_shows_the_same_memory(void)
{
	struct pair pair;
	const bool child = start_pair(&pair);
	struct area area = share(&pair, child, ALL_RIGHTS | ALLOCATED);
	struct area plain = share(&pair, child, DIRECT);
	void *base, *again;

	if (child) {
		meet(&pair.other);
		CHECK(holds(area.memory, AREA, on_path(SHM) ? AFTER : BEFORE,
			    0));
		/* It ends peers' access, and not the owner's. */
		CHECK_EQ(weft_worker_shutdown(pair.worker, PATIENCE_MS), 0);
		meet(&pair.other);
		meet(&pair.other);
		CHECK(holds(area.memory, AREA, on_path(SHM) ? AFTER : BEFORE,
			    0));
		end(&pair, &plain);
		return;
	}
#define MAP(area, base) \
	weft_region_map(pair.worker, pair.peer, &(area).key, base)
	CHECK_EQ(MAP(plain, &base), -EOPNOTSUPP);
	CHECK_EQ(MAP(area, NULL), -EINVAL);
	CHECK_EQ(MAP(area, &base), on_path(SHM) ? 0 : -EOPNOTSUPP);
	if (on_path(SHM)) {
		CHECK(!MAP(area, &again) && again == base);
		CHECK_EQ(weft_region_unmap(pair.worker, &area.key), 0);
		CHECK(holds(base, AREA, BEFORE, 0));
		fill(base, AREA, AFTER, 0);
	}
	meet(&pair.other);
	meet(&pair.other);
	if (on_path(SHM)) {
		CHECK_EQ(MAP(area, &again), -ENOKEY);
		CHECK_EQ(weft_region_unmap(pair.worker, &area.key), 0);
	}
	CHECK_EQ(weft_region_unmap(pair.worker, &area.key), -EINVAL);
	meet(&pair.other);
	end_pair(&pair);
}

static int64_t arena_bytes(void)
{
	for (int fd = 0; fd < 1024; fd++) {
		char path[32], name[64] = "";
		struct stat file;

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, name, sizeof(name) - 1) > 0 &&
		    strstr(name, "weft-regions") && !fstat(fd, &file))
			return file.st_blocks * 512;
	}
	FAIL("there is no arena");
}

/* There are more of them than descriptors, and the origin never unmaps. */
static void closed_regions_leave_nothing(void)
{
	const size_t count = scaled(2000, 200);
	struct weft_worker *worker = open_worker(NULL);
	const struct pair pair = local_pair(worker, worker);
	struct area *areas = calloc(count, sizeof(*areas));
	struct area first = expose(worker, ALL_RIGHTS | ALLOCATED);
	const struct census before = take_census();
	const int64_t deadline = now_ms() + PATIENCE_MS;

	close_area(&pair, &first);
	for (size_t i = 0; i < count; i++) {
		CHECK_EQ(try_expose(worker, &areas[i], 1,
				    ALL_RIGHTS | ALLOCATED),
			 0);
		CHECK_EQ(*areas[i].memory, 0);
		CHECK_EQ(RUN(put, &pair, .key = &areas[i].key, .buf = "!",
			     .len = 1),
			 0);
	}
	CHECK_EQ(take_census().held[DESCRIPTORS], before.held[DESCRIPTORS]);
	for (size_t i = 0; i < count; i++)
		close_area(&pair, &areas[i]);
	while (take_census().held[MAPPINGS] > before.held[MAPPINGS] + 50 ||
	       arena_bytes()) {
		CHECK(now_ms() < deadline);
		collect_for(worker, 100);
	}
	CHECK_EQ(try_expose(worker, &first, SIZE_MAX, ALL_RIGHTS | ALLOCATED),
		 -ENOMEM);
	weft_worker_close(worker);
	free(areas);
}

static void only_what_is_attached_is_reached(void)
{
	enum {
		PARTS = 50000
	};
	const struct weft_layout gaps = { sizeof(gaps), WEFT_LAYOUT_STRIDED,
					  .block = 8, .stride = 16 };
	struct weft_worker *worker = open_worker(NULL);
	const struct pair pair = local_pair(worker, worker);
	char *memory = new_pattern(PARTS * 16, BEFORE);
	char *buf = new_pattern(PARTS * 8, AFTER);
	const uint64_t start = (uintptr_t)memory;
	struct area area = { 0 }, plain = expose(worker, ALL_RIGHTS);

	CHECK_EQ(try_expose(worker, &area, 1, DYNAMIC), -EINVAL);
	CHECK_EQ(try_expose(worker, &area, 0, DYNAMIC), 0);
#define ATTACH(at, len) \
	weft_region_attach(worker, area.region, memory + (at), len)
#define DETACH(at) weft_region_detach(worker, area.region, memory + (at), NULL)
	for (size_t i = 0; i < PARTS; i++)
		CHECK_EQ(ATTACH(16 * i, 8), 0);
	CHECK_EQ(ATTACH(7, 2), -EEXIST);
	CHECK_EQ(ATTACH(8, 0), 0);
	CHECK_EQ(DETACH(1), -ENOENT);
	CHECK_EQ(weft_region_attach(worker, plain.region, memory, 1), -EINVAL);
	CHECK_EQ(weft_region_attach(worker, 0, memory, 1), -ESTALE);

	CHECK_EQ(RUN(put, &pair, .key = &area.key, .offset = start, .buf = buf,
		     .len = PARTS * 8, .remote = &gaps),
		 0);
	expect_refusal(&pair, &area.key, start + 1, true, -ERANGE);
	expect_refusal(&pair, &area.key, 0, true, -ERANGE);
	expect_refusal(&pair, &area.key, UINT64_MAX - 3, true, -ERANGE);
	/* More than the origin keeps, and last the one that is to go. */
	for (size_t i = 10001; i; i--)
		CHECK(!RUN(get, &pair, .key = &area.key,
			   .offset = start + 16 * i, .buf = buf, .len = 8) &&
		      holds(buf, 8, AFTER, 8 * i));
	CHECK_EQ(counter(worker, "accesses_direct"), 10001);
	CHECK_EQ(DETACH(16), WEFT_DONE);
	expect_refusal(&pair, &area.key, start + 16, true, -ERANGE);
	CHECK_EQ(RUN(put, &pair, .key = &area.key, .offset = start,
		     .buf = memory + 8, .len = 16, .remote = &gaps),
		 -ERANGE);
	for (size_t i = 0; i < PARTS; i++)
		CHECK(holds(memory + 16 * i, 8, AFTER, 8 * i) &&
		      holds(memory + 16 * i + 8, 8, BEFORE, 16 * i + 8));
	CHECK_HAS(take_log(), "attached memory");
	close_area(&pair, &plain);
	weft_worker_close(worker);
	free(memory);
	free(buf);
}

/*
 * The target attaches and detaches all the time, and so rebalances its tree. It
 * must find each detached word as it left it, and the one that stays must work.
 */
static void attachments_may_change_under_an_origin(void)
{
	static _Atomic uint64_t words[64];
	struct pair pair;
	const bool child = connect_pair(&pair);
	const uint64_t one = 1;
	struct area area = { .start = (uintptr_t)words };

	if (!child) {
		hear(&pair.other, &area.key, sizeof(area.key));
		for (size_t i = 0; i < scaled(20000, 2000); i++) {
			const size_t at = i % 2 ? 1 + i / 2 % 63 : 1;
			const int status = RUN(put, &pair, .key = &area.key,
					       .offset = area.start + 8 * at,
					       .buf = &one, .len = 8);

			CHECK(!status || (status == -ERANGE && at != 1));
		}
		CHECK_EQ(RUN(put, &pair, .key = &area.key, .offset = area.start,
			     .buf = &one, .len = 8),
			 0);
		take_log();
		end_pair(&pair);
		return;
	}
	CHECK_EQ(try_expose(pair.worker, &area, 0, DYNAMIC), 0);
	CHECK_EQ(weft_region_attach(pair.worker, area.region, words, 16), 0);
	tell(&pair.other, &area.key, sizeof(area.key));
	while (!words[0]) {
		for (size_t i = 2; i < COUNT(words); i++) {
			CHECK(!words[i]);
			CHECK(!weft_region_attach(pair.worker, area.region,
						  &words[i], 8));
			collect(pair.worker, 0);
		}
		for (size_t i = 2; i < COUNT(words); i++) {
			posted(&latest,
			       weft_region_detach(pair.worker, area.region,
						  &words[i], fresh(&latest)));
			CHECK_EQ(await(&pair, &latest), 0);
			words[i] = 0;
		}
	}
	end_pair(&pair);
}

const struct test direct_tests[] = {
	TEST(a_stopped_target_is_attached_to, SHM),
	TEST(and_so_is_its_dynamic_region, SHM),
	TEST(a_stopped_target_is_mapped, SHM),
	TEST(without_attach_the_target_serves, SHM),
	TEST(without_proc_the_target_serves, SHM),
	TEST(a_low_file_limit_only_costs_speed, SHM),
	TEST(direct_access_is_refused_like_any, ALL),
	TEST(a_close_waits_for_a_cross_memory_copy, SHM),
	TEST(and_so_does_a_detach, SHM),
	TEST(but_not_for_one_whose_origin_is_dead, SHM),
	TEST(an_origin_without_its_main_thread_is_alive, SHM),
	TEST(a_shutdown_reports_such_a_copy, SHM),
	TEST(a_mapping_shows_the_same_memory, ALL),
	TEST(closed_regions_leave_nothing, SHM),
	TEST(only_what_is_attached_is_reached, SHM),
	TEST(attachments_may_change_under_an_origin, SHM),
	{ 0 },
};
