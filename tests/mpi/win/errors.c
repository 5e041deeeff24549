// SPDX-License-Identifier: BSD-3-Clause
/* A failed access goes to the window's error handler, and harms nothing else.
 */
#include <signal.h>
#include <stdint.h>

#include "tests/mpi/probes.h"
#include "tests/mpi/win/window.h"

enum {
	LONGS = 4,
	TARGET = 0,
	ORIGIN = 1
};

#define BYTES ((MPI_Aint)(LONGS * sizeof(long)))

static MPI_Win watched;
static int reports, reported;

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the type.
static void record(MPI_Win *win, int *code, ...)
{
	CHECK(*win == watched);
	reports++;
	reported = *code;
}

static void watch(const struct window *w)
{
	MPI_Errhandler handler;

	MPI_Win_create_errhandler(record, &handler);
	MPI_Win_set_errhandler(w->win, handler);
	MPI_Errhandler_free(&handler);
	watched = w->win;
}

/* Return: the class of the one error since the last call. */
static int sole_report(void)
{
	CHECK_EQ(reports, 1);
	reports = 0;
	return error_class(reported);
}

#define REFUSED(call, class) \
	(CHECK_ERROR(call, class), CHECK_EQ(sole_report(), class))

enum way {
	PUT,
	GET,
	ADD,
	FETCH,
	SWAP,
	STRIDED,
	RPUT,
	RGET,
	RADD,
	WAYS
};

/* Access the long at @at, and for some ways also the one before it. */
static void access_at(const struct window *w, enum way way, MPI_Aint at)
{
	static long longs[2] = { 1, 1 }, old;
	const MPI_Aint before = at - (MPI_Aint)sizeof(long);
	MPI_Request request = MPI_REQUEST_NULL;
	const int next = next_of(w);
	MPI_Datatype backwards;

	MPI_Type_vector(2, 1, -1, MPI_LONG, &backwards);
	MPI_Type_commit(&backwards);
	if (way == PUT)
		MPI_Put(longs, 2, MPI_LONG, next, before, 2, MPI_LONG, w->win);
	else if (way == GET)
		MPI_Get(&old, 1, MPI_LONG, next, at, 1, MPI_LONG, w->win);
	else if (way == ADD)
		MPI_Accumulate(longs, 2, MPI_LONG, next, before, 2, MPI_LONG,
			       MPI_SUM, w->win);
	else if (way == FETCH)
		MPI_Fetch_and_op(longs, &old, MPI_LONG, next, at, MPI_SUM,
				 w->win);
	else if (way == SWAP)
		MPI_Compare_and_swap(longs, &longs[1], &old, MPI_LONG, next, at,
				     w->win);
	else if (way == STRIDED)
		MPI_Put(longs, 2, MPI_LONG, next, at, 1, backwards, w->win);
	else if (way == RPUT)
		MPI_Rput(longs, 1, MPI_LONG, next, at, 1, MPI_LONG, w->win,
			 &request);
	else if (way == RGET)
		MPI_Rget(&old, 1, MPI_LONG, next, at, 1, MPI_LONG, w->win,
			 &request);
	else
		MPI_Raccumulate(longs, 1, MPI_LONG, next, at, 1, MPI_LONG,
				MPI_SUM, w->win, &request);
	if (!reports)
		// NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker)
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Type_free(&backwards);
}

/* The call may report it, or the wait or the flush that completes it. */
static void overrun(const struct window *w)
{
	const int next = next_of(w);
	const long *mine = w->memory;

	watch(w);
	MPI_Win_lock_all(0, w->win);
	for (enum way way = 0; way < WAYS; way++) {
		note("%s window, way %d", flavor_names[w->flavor], way);
		access_at(w, way, slot(w, next, LONGS));
		MPI_Win_flush(next, w->win);
		CHECK_EQ(sole_report(), MPI_ERR_RMA_RANGE);
		CHECK_EQ(fetch_long(w, next, 0, MPI_SUM, 1), way);
	}
	MPI_Win_unlock_all(w->win);
	window_settle(w);
	CHECK_EQ(reports, 0);
	for (int i = 1; i < LONGS - (w->flavor == DYNAMIC); i++)
		CHECK_EQ(mine[i], 0);
}

static void beyond_the_end(void)
{
	on_each_flavor(WORLD, BYTES, overrun);
}

/* Multiplied by the unit, this displacement wraps around to 0. */
static void huge_displacement(void)
{
	struct window w = window_open(
		WORLD, (struct window_args){ .bytes = BYTES, .unit = 8 });

	watch(&w);
	MPI_Win_fence(0, w.win);
	access_at(&w, FETCH, (MPI_Aint)1 << 61);
	MPI_Win_fence(0, w.win);
	CHECK_EQ(sole_report(), MPI_ERR_RMA_RANGE);
	CHECK_EQ(*(long *)w.memory, 0);
	window_close(&w);
}

/* Only the target knows, so each way to end an epoch must report it. */
static void detached_memory(void)
{
	struct window w = window_open(
		WORLD, (struct window_args){ DYNAMIC, .bytes = BYTES });
	const int next = next_of(&w), previous = previous_of(&w);
	MPI_Group targets = group_of(&w, 1, &next);
	MPI_Group origins = group_of(&w, 1, &previous);

	watch(&w);
	MPI_Win_detach(w.win, w.memory);
	MPI_Barrier(WORLD);

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, w.win);
	access_at(&w, PUT, slot(&w, next, 1));
	MPI_Win_unlock(next, w.win);
	CHECK_EQ(sole_report(), MPI_ERR_RMA_RANGE);
	/* The failed unlock has let go of the lock. */
	window_settle(&w);

	MPI_Win_lock_all(0, w.win);
	access_at(&w, ADD, slot(&w, next, 1));
	MPI_Win_unlock_all(w.win);
	CHECK_EQ(sole_report(), MPI_ERR_RMA_RANGE);
	window_settle(&w);

	MPI_Win_post(origins, 0, w.win);
	MPI_Win_start(targets, 0, w.win);
	access_at(&w, STRIDED, slot(&w, next, 1));
	MPI_Win_complete(w.win);
	MPI_Win_wait(w.win);
	CHECK_EQ(sole_report(), MPI_ERR_RMA_RANGE);

	MPI_Win_fence(0, w.win);
	access_at(&w, GET, slot(&w, next, 1));
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
	CHECK_EQ(sole_report(), MPI_ERR_RMA_RANGE);

	for (int i = 0; i < LONGS; i++)
		CHECK_EQ(((long *)w.memory)[i], 0);
	MPI_Group_free(&origins);
	MPI_Group_free(&targets);
	window_close(&w);
}

/* The other window's handler is fatal, and its flush comes first. */
static void error_stays_with_its_window(void)
{
	const struct window_args args = { DYNAMIC, .bytes = BYTES };
	struct window bad = window_open(WORLD, args);
	struct window good = window_open(WORLD, args);
	const int next = next_of(&bad);

	watch(&bad);
	MPI_Win_lock_all(0, bad.win);
	MPI_Win_lock_all(0, good.win);
	access_at(&bad, PUT, slot(&bad, next, LONGS));
	put_long(&good, next, 0, 1);
	MPI_Win_unlock_all(good.win);
	MPI_Win_unlock_all(bad.win);
	CHECK_EQ(sole_report(), MPI_ERR_RMA_RANGE);
	window_close(&good);
	window_close(&bad);
}

static void misuse_epochs(const struct window *w)
{
	const int next = next_of(w);
	const long one = 1;

	watch(w);
	REFUSED(MPI_Put(&one, 1, MPI_LONG, next, slot(w, next, 0), 1, MPI_LONG,
			w->win),
		MPI_ERR_RMA_SYNC);
	REFUSED(MPI_Win_unlock(next, w->win), MPI_ERR_RMA_SYNC);
	REFUSED(MPI_Win_unlock_all(w->win), MPI_ERR_RMA_SYNC);
	REFUSED(MPI_Win_flush(next, w->win), MPI_ERR_RMA_SYNC);
	REFUSED(MPI_Win_complete(w->win), MPI_ERR_RMA_SYNC);
	REFUSED(MPI_Win_wait(w->win), MPI_ERR_RMA_SYNC);

	MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w->win);
	REFUSED(MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w->win),
		MPI_ERR_RMA_SYNC);
	REFUSED(MPI_Win_lock_all(0, w->win), MPI_ERR_RMA_SYNC);
	REFUSED(MPI_Win_start(MPI_GROUP_EMPTY, 0, w->win), MPI_ERR_RMA_SYNC);
	CHECK_EQ(get_long(w, next, 0), 0);
	MPI_Win_unlock(next, w->win);
	window_settle(w);
	CHECK_EQ(reports, 0);
}

static void outside_an_epoch(void)
{
	on_each_flavor(WORLD, BYTES, misuse_epochs);
}

static void misuse_attachments(const struct window *w)
{
	static long other;

	watch(w);
	if (w->flavor != DYNAMIC) {
		REFUSED(MPI_Win_attach(w->win, &other, sizeof(other)),
			MPI_ERR_RMA_FLAVOR);
		return;
	}
	REFUSED(MPI_Win_attach(w->win, (long *)w->memory + 1, sizeof(long)),
		MPI_ERR_RMA_ATTACH);
	REFUSED(MPI_Win_detach(w->win, &other), MPI_ERR_BASE);
}

static void bad_attachments(void)
{
	on_each_flavor(WORLD, BYTES, misuse_attachments);
}

/* The job must end, and say why. */
static void fatal_by_default(void)
{
	struct window w = window_open(
		WORLD, (struct window_args){ DYNAMIC, .bytes = BYTES });

	MPI_Win_lock_all(0, w.win);
	if (rank == ORIGIN) {
		put_long(&w, TARGET, LONGS, 1);
		FAIL("a failed put returned");
	}
	await(ORIGIN);
}

/* The target must apply an accumulate itself, so its death cannot be missed. */
static void target_killed(void)
{
	struct window w =
		window_open(WORLD, (struct window_args){ .bytes = BYTES });
	int target = getpid();

	watch(&w);
	MPI_Bcast(&target, 1, MPI_INT, TARGET, WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w.win);
	CHECK_EQ(get_long(&w, TARGET, 0), 0);
	if (rank == TARGET) {
		await(ORIGIN);
		raise(SIGKILL);
	}
	notify(TARGET);
	task_await_end(target);
	fetch_long(&w, TARGET, 0, MPI_SUM, 1);
	CHECK(reports > 0);
	MPI_Win_unlock(TARGET, w.win);
	puts("survived");
	fflush(stdout);
	_exit(EXIT_SUCCESS);
}

/* The others cannot tell who shares the lock, or who should be in the fence. */
static void holder_killed(void)
{
	struct window w =
		window_open(WORLD, (struct window_args){ .bytes = BYTES });
	const bool holds = w.me == w.size - 1;
	int holder = getpid();

	watch(&w);
	if (holds)
		MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w.win);
	MPI_Bcast(&holder, 1, MPI_INT, w.size - 1, WORLD);
	if (holds) {
		for (int other = 0; other < w.me; other++)
			await(other);
		raise(SIGKILL);
	}
	notify(w.size - 1);
	task_await_end(holder);
	CHECK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w.win));
	CHECK(MPI_Win_fence(0, w.win));
	CHECK_EQ(reports, 2);
	puts("survived");
	fflush(stdout);
	_exit(EXIT_SUCCESS);
}

static const struct test_case cases[] = {
	CASE(beyond_the_end),		CASE(huge_displacement),
	CASE(detached_memory),		CASE(error_stays_with_its_window),
	CASE(outside_an_epoch),		CASE(bad_attachments),
	CASE_BY_NAME(fatal_by_default), CASE_BY_NAME(target_killed),
	CASE_BY_NAME(holder_killed),	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
