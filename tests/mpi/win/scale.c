// SPDX-License-Identifier: BSD-3-Clause
/* Many attachments, windows and calls, and the memory that they take. */
#include <malloc.h>
#include <sched.h>

#include "tests/mpi/probes.h"
#include "tests/mpi/win/window.h"

#define LONGS(count) ((MPI_Aint)((count) * sizeof(long)))

static struct window open_empty_dynamic(MPI_Aint bytes)
{
	return window_open(WORLD, (struct window_args){ DYNAMIC, .bytes = bytes,
							.detached = true });
}

/* Every other long is an attachment. They come and go in no simple order. */
static void thousands_of_attachments(void)
{
	const int count = scaled(5000, 200), step = 1237;
	struct window w = open_empty_dynamic(LONGS(2 * count));
	long *mine = w.memory, *values = allocate(count, sizeof(*values));
	const int next = next_of(&w);
	MPI_Datatype alternate;

	MPI_Type_vector(count, 1, 2, MPI_LONG, &alternate);
	MPI_Type_commit(&alternate);
	for (long i = 0; i < count; i++) {
		MPI_Win_attach(w.win, &mine[i * step % count * 2], LONGS(1));
		values[i] = i + 1;
	}
	MPI_Win_fence(0, w.win);
	for (long i = 0; i < count; i++)
		MPI_Put(&values[i], 1, MPI_LONG, next, slot(&w, next, 2 * i), 1,
			MPI_LONG, w.win);
	MPI_Win_fence(0, w.win);
	/* One call may span them all, since it names none of the gaps. */
	MPI_Accumulate(values, count, MPI_LONG, next, slot(&w, next, 0), 1,
		       alternate, MPI_SUM, w.win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
	for (long i = 0; i < count; i++) {
		CHECK(mine[2 * i] == 2 * (i + 1) && !mine[2 * i + 1]);
		MPI_Win_detach(w.win, &mine[2 * i]);
	}
	MPI_Type_free(&alternate);
	free(values);
	window_close(&w);
}

/* As with blocks of an array, of which some happen to be empty. */
static void empty_attachments_overlap_nothing(void)
{
	struct window w = open_empty_dynamic(LONGS(2));
	long *mine = w.memory;

	MPI_Win_attach(w.win, mine, 0);
	MPI_Win_attach(w.win, mine, LONGS(2));
	MPI_Win_attach(w.win, mine, 0);
	MPI_Win_attach(w.win, mine + 1, 0);
	MPI_Win_detach(w.win, mine);
	MPI_Win_detach(w.win, mine + 1);
	MPI_Win_detach(w.win, mine);
	MPI_Barrier(WORLD);
	MPI_Win_lock_all(0, w.win);
	put_long(&w, next_of(&w), 1, 7);
	MPI_Win_unlock_all(w.win);
	window_settle(&w);
	CHECK_EQ(mine[1], 7);
	MPI_Win_detach(w.win, mine);
	MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
	CHECK_EQ(MPI_Win_detach(w.win, mine), MPI_ERR_BASE);
	window_close(&w);
}

/* Rank 0 attaches and detaches memory below that which the others add to. */
static void attachments_change_under_traffic(void)
{
	enum {
		KEPT = 1024
	};
	const long rounds = scaled(300, 20), total = rounds * (ranks - 1);
	struct window w = open_empty_dynamic(LONGS(KEPT + 1));

	MPI_Win_attach(w.win, (long *)w.memory + KEPT, LONGS(1));
	MPI_Barrier(WORLD);
	MPI_Win_lock_all(0, w.win);
	for (long sum = 0; rank == 0 && sum < total;) {
		MPI_Win_attach(w.win, w.memory, LONGS(KEPT / 2));
		sum = fetch_long(&w, 0, KEPT, MPI_NO_OP, 0);
		MPI_Win_detach(w.win, w.memory);
		CHECK(!has_message(WORLD));
		sched_yield();
	}
	for (long i = 0; rank != 0 && i < rounds; i++)
		CHECK(fetch_long(&w, 0, KEPT, MPI_SUM, 1) >= i);
	MPI_Barrier(WORLD);
	CHECK_EQ(fetch_long(&w, 0, KEPT, MPI_NO_OP, 0), total);
	MPI_Win_unlock_all(w.win);
	window_close(&w);
}

/* More than the usual limit of 1,024 descriptors, all of which peers map. */
static void thousands_of_windows(void)
{
	enum {
		WINDOWS = 2000
	};
	static MPI_Win windows[WINDOWS];
	static long *words[WINDOWS];
	const int next = (rank + 1) % ranks;

	for (int i = 0; i < WINDOWS; i++)
		(i % 8 ? MPI_Win_allocate : MPI_Win_allocate_shared)(
			LONGS(1), 1, MPI_INFO_NULL, WORLD, &words[i],
			&windows[i]);
	for (long i = 0; i < WINDOWS; i++) {
		const long value = i + 1;

		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, windows[i]);
		MPI_Put(&value, 1, MPI_LONG, next, 0, 1, MPI_LONG, windows[i]);
		MPI_Win_unlock(next, windows[i]);
	}
	MPI_Barrier(WORLD);
	for (int i = 0; i < WINDOWS; i++) {
		CHECK_EQ(*words[i], i + 1);
		MPI_Win_free(&windows[i]);
	}
}

static long long heap_bytes(void)
{
	const struct mallinfo2 info = mallinfo2();

	return (long long)info.uordblks + (long long)info.hblkhd;
}

static int mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	int count = 0;

	CHECK(maps);
	for (int c; (c = getc_unlocked(maps)) != EOF;)
		count += c == '\n';
	fclose(maps);
	return count;
}

/*
 * Pools grow at any time, when a queue happens to be longer than before. A leak
 * shows in every batch, so one batch that takes next to nothing rules it out.
 */
static void check_no_leak(void (*repeat)(const struct window *w),
			  const struct window *w, int repeats)
{
	for (int batch = 0, clean = 0; !clean; batch++) {
		long long heap = -heap_bytes(),
			  pinned = -status_figure("VmPin:");
		int handles = -open_descriptors() - mappings();

		for (int i = 0; i < repeats; i++)
			repeat(w);
		heap += heap_bytes();
		pinned += status_figure("VmPin:");
		handles += open_descriptors() + mappings();
		clean = heap < 8L * repeats && pinned <= 0 && handles <= 0;
		if (!clean && batch == 20)
			FAIL("%d rounds took %lld bytes, pinned %lld, and kept "
			     "%d descriptors or mappings",
			     repeats, heap, pinned, handles);
		MPI_Allreduce(MPI_IN_PLACE, &clean, 1, MPI_INT, MPI_LAND,
			      WORLD);
	}
}

/* With a new datatype each time, as libraries of global arrays make them. */
static void call_in_each_way(const struct window *w)
{
	const double halves[] = { 0.5, 0.5 };
	const int next = next_of(w);
	MPI_Datatype alternate;
	MPI_Request request;
	double old[4];

	MPI_Type_vector(2, 1, 2, MPI_DOUBLE, &alternate);
	MPI_Type_commit(&alternate);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, w->win);
	MPI_Accumulate(halves, 1, MPI_DOUBLE, next, slot(w, next, 0), 1,
		       MPI_DOUBLE, MPI_SUM, w->win);
	MPI_Rget_accumulate(halves, 2, MPI_DOUBLE, old, 1, alternate, next,
			    slot(w, next, 0), 1, alternate, MPI_SUM, w->win,
			    &request);
	MPI_Put(halves, 2, MPI_DOUBLE, next, slot(w, next, 1), 1, alternate,
		w->win);
	MPI_Type_free(&alternate);
	// NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker)
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Win_unlock(next, w->win);
}

static void call_often(const struct window *w)
{
	check_no_leak(call_in_each_way, w, scaled(50, 10));
}

static void calls_leak_nothing(void)
{
	on_each_flavor(WORLD, LONGS(4), call_often);
}

static void use_once(const struct window *unused)
{
	(void)unused;
	on_each_flavor(WORLD, LONGS(4), call_in_each_way);
}

static void windows_leak_nothing(void)
{
	check_no_leak(use_once, NULL, scaled(5, 2));
}

#define BOUND (32LL << 20)

/* The calls, and the blocks of a datatype, must not all be kept until a flush.
 */
static void go_on_without_a_flush(const struct window *w)
{
	const int blocks = (int)(w->bytes / LONGS(2)), calls = 4 * blocks;
	long *values = allocate(blocks, sizeof(*values));
	const long one = 1, *mine = w->memory;
	const int next = next_of(w);
	MPI_Datatype alternate;
	long long before;

	MPI_Type_vector(blocks, 1, 2, MPI_LONG, &alternate);
	MPI_Type_commit(&alternate);
	for (int i = 0; i < blocks; i++)
		values[i] = i;
	MPI_Win_fence(0, w->win);
	before = heap_bytes();
	MPI_Put(values, blocks, MPI_LONG, next, slot(w, next, 0), 1, alternate,
		w->win);
	for (int i = 0; i < calls; i++) {
		MPI_Accumulate(&one, 1, MPI_LONG, next, slot(w, next, 1), 1,
			       MPI_LONG, MPI_SUM, w->win);
		if (i % 4096 == 0)
			CHECK(heap_bytes() - before < BOUND);
	}
	MPI_Win_fence(0, w->win);
	CHECK(heap_bytes() - before < BOUND);
	CHECK_EQ(mine[1], calls);
	for (long i = 0; i < blocks; i++)
		CHECK_EQ(mine[2 * i], i);
	MPI_Type_free(&alternate);
	free(values);
}

static void memory_is_bounded_without_a_flush(void)
{
	on_each_flavor(WORLD, LONGS(400000), go_on_without_a_flush);
}

static const struct test_case cases[] = {
	CASE(thousands_of_attachments),
	CASE(empty_attachments_overlap_nothing),
	CASE(attachments_change_under_traffic),
	CASE(calls_leak_nothing),
	CASE(windows_leak_nothing),
	CASE_BY_NAME(thousands_of_windows),
	CASE_BY_NAME(memory_is_bounded_without_a_flush),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
