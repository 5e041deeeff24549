// SPDX-License-Identifier: BSD-3-Clause
/*
 * A target need not be in MPI, and a rank that waits on a window sleeps. The
 * ranks watch and signal each other, so they must share a node.
 */
#include <signal.h>
#include <stdatomic.h>

#include "tests/mpi/probes.h"
#include "tests/mpi/win/window.h"

enum {
	TARGET,
	ORIGIN,
	LONGS = 40000
};

#define BYTES ((MPI_Aint)(LONGS * sizeof(long)))

static pid_t pid_of(int owner)
{
	int pid = releasable_pid();

	MPI_Bcast(&pid, 1, MPI_INT, owner, WORLD);
	return pid;
}

/* All but the target contend for its lock, which it never helps to pass on. */
static void lock_absent_target(const struct window *w)
{
	const pid_t target = pid_of(TARGET);
	const int rounds = scaled(20, 2);
	MPI_Comm origins;

	MPI_Comm_split(WORLD, rank == TARGET, 0, &origins);
	if (rank == TARGET) {
		stay_outside_mpi();
		CHECK_EQ(*(_Atomic long *)w->memory, rounds * (ranks - 1L));
	} else {
		for (int i = 0; i < rounds; i++) {
			MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w->win);
			put_long(w, TARGET, 0, get_long(w, TARGET, 0) + 1);
			MPI_Win_unlock(TARGET, w->win);
			MPI_Win_lock_all(0, w->win);
			CHECK(fetch_long(w, TARGET, 1, MPI_SUM, 1) >= i);
			MPI_Win_unlock_all(w->win);
		}
		MPI_Barrier(origins);
		if (rank == ORIGIN)
			release(target);
	}
	MPI_Comm_free(&origins);
}

static void target_makes_no_call(void)
{
	on_each_flavor(WORLD, BYTES, lock_absent_target);
}

static void stop(pid_t pid)
{
	CHECK(!kill(pid, SIGSTOP));
	for (int tries = 0; *task_field(pid, "status", "State:\t") != 'T';
	     tries++)
		task_retry(tries, pid, "stop");
}

static void put_and_get_all(const struct window *w, long first)
{
	static long out[LONGS], in[LONGS];

	for (int i = 0; i < LONGS; i++)
		out[i] = first + i;
	MPI_Put(out, LONGS, MPI_LONG, TARGET, 0, LONGS, MPI_LONG, w->win);
	MPI_Win_flush(TARGET, w->win);
	MPI_Get(in, LONGS, MPI_LONG, TARGET, 0, LONGS, MPI_LONG, w->win);
	MPI_Win_flush(TARGET, w->win);
	CHECK(!memcmp(in, out, sizeof(in)));
}

/* Only the NIC, a mapping or the kernel can serve a process that is stopped. */
static void access_stopped_target(enum flavor flavor)
{
	const pid_t target = pid_of(TARGET);
	struct window w = window_open(
		WORLD, (struct window_args){ flavor, .bytes = BYTES });

	note("%s window", flavor_names[flavor]);
	if (rank == ORIGIN) {
		MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w.win);
		put_and_get_all(&w, 1);
		stop(target);
		put_and_get_all(&w, 2);
		CHECK_EQ(get_long(&w, TARGET, 5), 7);
		CHECK(!kill(target, SIGCONT));
		MPI_Win_unlock(TARGET, w.win);
	}
	window_close(&w);
}

static void target_is_stopped(void)
{
	access_stopped_target(CREATED);
	access_stopped_target(ALLOCATED);
}

/* Rank 1 waits in a call that only rank 0 can end, once it has seen it sleep.
 */
static void see_origin_sleep(pid_t origin)
{
	await(ORIGIN);
	/* A rank that has just sent may sleep for a moment in any case. */
	for (int i = 0; i < 3; i++) {
		pause_ms(2);
		task_await_all_asleep(origin);
	}
}

static void wait_for_lock(const struct window *w, pid_t origin, int type)
{
	if (rank == TARGET)
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w->win);
	MPI_Barrier(WORLD);
	if (rank == TARGET) {
		see_origin_sleep(origin);
		*(long *)w->memory = type;
		MPI_Win_unlock(TARGET, w->win);
	} else if (rank == ORIGIN) {
		notify(TARGET);
		MPI_Win_lock(type, TARGET, 0, w->win);
		CHECK_EQ(get_long(w, TARGET, 0), type);
		MPI_Win_unlock(TARGET, w->win);
	}
	MPI_Barrier(WORLD);
}

static void come_late(pid_t origin)
{
	if (rank == TARGET)
		see_origin_sleep(origin);
	else if (rank == ORIGIN)
		notify(TARGET);
}

/* Rank @exposer posts, and the other of the two puts. */
static void wait_for_partner(const struct window *w, pid_t origin, int exposer)
{
	const int other = !rank;
	const long value = 40 + exposer;
	MPI_Group group;

	come_late(origin);
	if (rank > ORIGIN)
		return;
	group = group_of(w, 1, &other);
	if (rank == exposer) {
		MPI_Win_post(group, 0, w->win);
		MPI_Win_wait(w->win);
		CHECK_EQ(*(long *)w->memory, value);
	} else {
		MPI_Win_start(group, 0, w->win);
		MPI_Put(&value, 1, MPI_LONG, other, slot(w, other, 0), 1,
			MPI_LONG, w->win);
		MPI_Win_complete(w->win);
	}
	MPI_Group_free(&group);
}

static void wait_in_each_call(const struct window *w)
{
	const pid_t origin = pid_of(ORIGIN);

	wait_for_lock(w, origin, MPI_LOCK_EXCLUSIVE);
	wait_for_lock(w, origin, MPI_LOCK_SHARED);
	wait_for_partner(w, origin, TARGET);
	wait_for_partner(w, origin, ORIGIN);
	MPI_Win_fence(0, w->win);
	come_late(origin);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
	/* For MPI_Win_free(). */
	come_late(origin);
}

static void waiting_rank_sleeps(void)
{
	on_each_flavor(WORLD, BYTES, wait_in_each_call);
}

static void serve_from_sleep(const struct window *w)
{
	const pid_t target = pid_of(TARGET);

	if (rank == TARGET) {
		await(ORIGIN);
		CHECK_EQ(*(_Atomic long *)w->memory, 3);
	} else if (rank == ORIGIN) {
		MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w->win);
		for (int i = 0; i < 3; i++) {
			task_await_all_asleep(target);
			CHECK_EQ(fetch_long(w, TARGET, 0, MPI_SUM, 1), i);
		}
		MPI_Win_unlock(TARGET, w->win);
		notify(TARGET);
	}
}

static void blocked_target_sleeps_and_serves(void)
{
	on_each_flavor(WORLD, BYTES, serve_from_sleep);
}

static const struct test_case cases[] = {
	CASE(target_makes_no_call),
	CASE(waiting_rank_sleeps),
	CASE(blocked_target_sleeps_and_serves),
	CASE_BY_NAME(target_is_stopped),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
