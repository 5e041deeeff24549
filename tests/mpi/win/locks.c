// SPDX-License-Identifier: BSD-3-Clause
/* Passive-target locks: whom they exclude, and that everyone gets a turn. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "tests/mpi/probes.h"
#include "tests/mpi/win/window.h"

enum {
	FIRST,
	SECOND,
	WORDS,
	THREADS = 3
};

#define BYTES ((MPI_Aint)(WORDS * sizeof(long)))

/* Nothing but the lock makes this atomic, or keeps the two words equal. */
static void increment(const struct window *w, int target)
{
	long count;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
	count = get_long(w, target, FIRST);
	put_long(w, target, FIRST, count + 1);
	put_long(w, target, SECOND, count + 1);
	MPI_Win_unlock(target, w->win);
}

static long read_both(const struct window *w, int target)
{
	const long count = get_long(w, target, FIRST);

	CHECK_EQ(get_long(w, target, SECOND), count);
	return count;
}

static long read_shared(const struct window *w, int target)
{
	long count;

	MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w->win);
	count = read_both(w, target);
	MPI_Win_unlock(target, w->win);
	return count;
}

/* The owner takes the lock for plain loads and stores. */
static void increment_own(const struct window *w)
{
	long *words = w->memory;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w->me, 0, w->win);
	CHECK_EQ(words[SECOND], words[FIRST]);
	words[FIRST]++;
	sched_yield();
	words[SECOND]++;
	MPI_Win_unlock(w->me, w->win);
}

static void contend(const struct window *w)
{
	const int rounds = scaled(100, 5);

	for (int round = 0; round < rounds; round++) {
		if (w->me == 0 && round % 2)
			increment_own(w);
		else
			increment(w, 0);
		if ((round + w->me) % 3 == 0)
			read_shared(w, 0);
		if ((round + w->me) % 3 == 1) {
			MPI_Win_lock_all(0, w->win);
			read_both(w, 0);
			MPI_Win_unlock_all(w->win);
		}
	}
	MPI_Barrier(w->comm);
	CHECK_EQ(read_shared(w, 0), (long)rounds * w->size);
}

static void writers_exclude_everyone(void)
{
	on_each_flavor(WORLD, BYTES, contend);
}

static void meet_under_the_lock(const struct window *w)
{
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
	CHECK_EQ(get_long(w, 0, FIRST), 0);
	MPI_Barrier(w->comm);
	MPI_Win_unlock(0, w->win);
}

static void readers_share(void)
{
	on_each_flavor(WORLD, BYTES, meet_under_the_lock);
}

/* A lock belongs to one target of one window. */
static void locks_are_separate(void)
{
	const struct window_args args = { .bytes = BYTES };
	struct window windows[] = { window_open(WORLD, args),
				    window_open(WORLD, args) };

	for (int i = 0; i < COUNT(windows); i++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, (rank + i) % ranks, 0,
			     windows[i].win);
		put_long(&windows[i], (rank + i) % ranks, FIRST, 1);
	}
	MPI_Barrier(WORLD);
	for (int i = 0; i < COUNT(windows); i++) {
		MPI_Win_unlock((rank + i) % ranks, windows[i].win);
		window_close(&windows[i]);
	}
}

/*
 * Stay until another reader has entered, so that the lock is never free unless
 * it keeps new readers out. If it does, the wait must end.
 */
static void relay_shared_lock(const struct window *w)
{
	for (long written = 0; !written;) {
		long entries;

		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
		written = get_long(w, 0, FIRST);
		entries = fetch_long(w, 0, SECOND, MPI_SUM, 1) + 1;
		for (int i = 0; i < 3 && !written; i++)
			if (fetch_long(w, 0, SECOND, MPI_NO_OP, 0) == entries)
				pause_ms(1);
		MPI_Win_unlock(0, w->win);
	}
}

/* A starved writer shows as a hang. */
static void write_among_readers(const struct window *w)
{
	if (w->me != 0) {
		relay_shared_lock(w);
		return;
	}
	for (long entries = 0; entries < 3L * (w->size - 1);) {
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
		entries = fetch_long(w, 0, SECOND, MPI_NO_OP, 0);
		MPI_Win_unlock(0, w->win);
	}
	increment(w, 0);
}

static void readers_starve_no_writer(void)
{
	on_each_flavor(WORLD, BYTES, write_among_readers);
}

/*
 * All take the lock again at once, until all have had their turns. The last
 * rank only reads, and then writes once to say that it is done.
 */
static void take_turns(const struct window *w)
{
	const int turns = scaled(20, 3);

	for (int i = 0; i < turns; i++) {
		if (w->me == w->size - 1) {
			read_shared(w, 0);
			continue;
		}
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
		read_both(w, 0);
		MPI_Win_unlock(0, w->win);
	}
	increment(w, 0);
	for (long done = 0; done < w->size;) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
		done = read_both(w, 0);
		pause_ms(1);
		MPI_Win_unlock(0, w->win);
	}
}

static void writers_starve_nobody(void)
{
	on_each_flavor(WORLD, BYTES, take_turns);
}

/*
 * Rank 1 leaves only once rank 2 is inside too. So a lock that made rank 2 wait
 * behind the writer, rank 0, would deadlock a legal program.
 */
static void reader_joins_despite_a_waiting_writer(void)
{
	struct window w =
		window_open(WORLD, (struct window_args){ .bytes = BYTES });

	if (rank == 1) {
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
		CHECK_EQ(read_both(&w, 0), 0);
	}
	MPI_Barrier(WORLD);
	if (rank == 0)
		increment(&w, 0);
	if (rank == 1) {
		await(2);
		MPI_Win_unlock(0, w.win);
	}
	if (rank == 2) {
		pause_ms(30);
		CHECK_EQ(read_shared(&w, 0), 0);
		notify(1);
	}
	window_close(&w);
}

struct worker {
	pthread_t thread;
	const struct window *w;
	int target, rounds;
};

static void *increment_often(void *argument)
{
	const struct worker *worker = argument;

	for (int i = 0; i < worker->rounds; i++)
		increment(worker->w, worker->target);
	return NULL;
}

/* Each thread has a target of its own: on one window, and then on a second. */
static void threads_lock_at_once(void)
{
	const int rounds = scaled(50, 3);
	struct worker workers[2 * THREADS];
	struct window windows[2];

	for (int i = 0; i < COUNT(windows); i++)
		windows[i] = window_open(
			WORLD, (struct window_args){ i ? CREATED : ALLOCATED,
						     .bytes = BYTES });
	for (int i = 0; i < COUNT(workers); i++) {
		workers[i] = (struct worker){ 0, &windows[i / THREADS],
					      i % THREADS, rounds };
		CHECK(!pthread_create(&workers[i].thread, NULL, increment_often,
				      &workers[i]));
	}
	for (int i = 0; i < COUNT(workers); i++)
		pthread_join(workers[i].thread, NULL);
	MPI_Barrier(WORLD);
	for (int i = 0; i < COUNT(workers); i++)
		CHECK_EQ(read_shared(workers[i].w, workers[i].target),
			 (long)rounds * ranks);
	for (int i = 0; i < COUNT(windows); i++)
		window_close(&windows[i]);
}

static const struct test_case cases[] = {
	CASE(writers_exclude_everyone),
	CASE(readers_share),
	CASE(locks_are_separate),
	CASE(readers_starve_no_writer),
	CASE(writers_starve_nobody),
	CASE(reader_joins_despite_a_waiting_writer),
	THREADED_CASE(threads_lock_at_once),
	{ 0 },
};

const struct suite suite = { .min_ranks = THREADS, .cases = cases };
