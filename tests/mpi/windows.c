// SPDX-License-Identifier: BSD-3-Clause
/* One-sided communication, on each kind of window and in each kind of epoch. */
#include "tests/mpi/probes.h"

#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

/* Too long for one packet on any path. */
#define SLOTS 9001
#define BYTES ((MPI_Aint)(SLOTS * sizeof(long)))
#define TICKETS 10

struct window {
	MPI_Win win;
	MPI_Comm comm;
	int me, size;
	long *slots;	 /* this rank's part */
	MPI_Aint *bases; /* the displacement of each rank's part */
};

static const int counts[] = { 1, 500, SLOTS };

static int next_of(const struct window *w)
{
	return (w->me + 1) % w->size;
}

static int previous_of(const struct window *w)
{
	return (w->me + w->size - 1) % w->size;
}

static long value(int owner, int count, int index)
{
	return ((long)owner << 40) + ((long)count << 20) + index;
}

static long *values(int owner, int count)
{
	long *longs = allocate(count, sizeof(*longs));

	for (int i = 0; i < count; i++)
		longs[i] = value(owner, count, i);
	return longs;
}

static void check_values(const long *longs, int owner, int count)
{
	for (int i = 0; i < count; i++)
		CHECK_EQ(longs[i], value(owner, count, i));
}

static void clear(const struct window *w)
{
	MPI_Barrier(w->comm);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w->me, 0, w->win);
	memset(w->slots, 0, BYTES);
	MPI_Win_unlock(w->me, w->win);
	MPI_Barrier(w->comm);
}

static void put_and_get_with_fence(const struct window *w, int count)
{
	int next = next_of(w);
	long *out = values(w->me, count), *in = allocate(count, sizeof(*in));

	MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
	MPI_Put(out, count, MPI_LONG, next, w->bases[next], count, MPI_LONG,
		w->win);
	MPI_Win_fence(0, w->win);
	check_values(w->slots, previous_of(w), count);
	CHECK(count == SLOTS || w->slots[count] == 0);

	MPI_Get(in, count, MPI_LONG, next, w->bases[next], count, MPI_LONG,
		w->win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
	check_values(in, w->me, count);
	free(in);
	free(out);
}

static void accumulate_with_fence(const struct window *w, int count)
{
	long *out = values(w->me, count);

	MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
	MPI_Accumulate(out, count, MPI_LONG, 0, w->bases[0], count, MPI_LONG,
		       MPI_SUM, w->win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
	for (int i = 0; w->me == 0 && i < count; i++) {
		long sum = 0;

		for (int owner = 0; owner < w->size; owner++)
			sum += value(owner, count, i);
		CHECK_EQ(w->slots[i], sum);
	}
	free(out);
}

/* All write to the same place, so only the lock lets each read its own. */
static void put_and_get_with_lock(const struct window *w, int count)
{
	long *out = values(w->me, count), *in = allocate(count, sizeof(*in));

	if (w->me != 0) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
		MPI_Put(out, count, MPI_LONG, 0, w->bases[0], count, MPI_LONG,
			w->win);
		MPI_Win_flush(0, w->win);
		MPI_Get(in, count, MPI_LONG, 0, w->bases[0], count, MPI_LONG,
			w->win);
		MPI_Win_unlock(0, w->win);
		check_values(in, w->me, count);
	}
	MPI_Barrier(w->comm);
	free(in);
	free(out);
}

static MPI_Group group_of(const struct window *w, int member)
{
	MPI_Group all, one;

	MPI_Win_get_group(w->win, &all);
	MPI_Group_incl(all, 1, &member, &one);
	MPI_Group_free(&all);
	return one;
}

static void put_with_post_and_start(const struct window *w, int count)
{
	MPI_Group origin = group_of(w, previous_of(w));
	MPI_Group target = group_of(w, next_of(w));
	long *out = values(w->me, count);

	MPI_Win_post(origin, 0, w->win);
	MPI_Win_start(target, 0, w->win);
	MPI_Put(out, count, MPI_LONG, next_of(w), w->bases[next_of(w)], count,
		MPI_LONG, w->win);
	MPI_Win_complete(w->win);
	MPI_Win_wait(w->win);
	check_values(w->slots, previous_of(w), count);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	free(out);
}

/* With requests, and with a datatype that makes a get of every other long. */
static void put_and_get_with_lock_all(const struct window *w, int count)
{
	int next = next_of(w), some = count < 40 ? 1 : 20;
	long *out = values(w->me, count), *in = allocate(some, sizeof(*in));
	MPI_Datatype alternate;
	MPI_Request request;

	MPI_Type_vector(some, 1, 2, MPI_LONG, &alternate);
	MPI_Type_commit(&alternate);
	MPI_Win_lock_all(0, w->win);
	MPI_Rput(out, count, MPI_LONG, next, w->bases[next], count, MPI_LONG,
		 w->win, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Win_flush_all(w->win);
	MPI_Barrier(w->comm);
	MPI_Win_sync(w->win);
	check_values(w->slots, previous_of(w), count);

	MPI_Rget(in, some, MPI_LONG, next, w->bases[next], 1, alternate, w->win,
		 &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int i = 0; i < some; i++)
		CHECK_EQ(in[i], value(w->me, count, 2 * i));
	MPI_Win_unlock_all(w->win);
	MPI_Type_free(&alternate);
	free(in);
	free(out);
}

/* Add one to the word at @place of rank 0, by compare and swap. */
static void increment(const struct window *w, MPI_Aint place, MPI_Datatype type)
{
	for (long guess = 0, found = 0;; guess = found) {
		const long next = guess + 1;

		MPI_Compare_and_swap(&next, &guess, &found, type, 0,
				     w->bases[0] + place, w->win);
		MPI_Win_flush(0, w->win);
		if (found == guess)
			return;
	}
}

/*
 * Some are weft's own. It declines the maximum, the double and the odd place.
 */
static void atomics_of_each_kind(const struct window *w)
{
	const long bit = 1L << w->me, all = (1L << w->size) - 1;
	const int small = 1;
	const double half = 0.5;
	const struct {
		const void *operand;
		MPI_Datatype type;
		MPI_Op op;
		MPI_Aint place;
	} steps[] = {
		{ &bit, MPI_LONG, MPI_BOR, 0 },
		{ &bit, MPI_LONG, MPI_BXOR, 8 },
		{ &all, MPI_LONG, MPI_REPLACE, 16 },
		{ &bit, MPI_LONG, MPI_MAX, 24 },
		{ &small, MPI_INT, MPI_SUM, 32 },
		{ &half, MPI_DOUBLE, MPI_SUM, 40 },
		{ &bit, MPI_LONG, MPI_SUM, 65 },
	};
	double sum;
	long odd;

	MPI_Win_lock_all(0, w->win);
	for (int i = 0; i < COUNT(steps); i++)
		MPI_Accumulate(steps[i].operand, 1, steps[i].type, 0,
			       w->bases[0] + steps[i].place, 1, steps[i].type,
			       steps[i].op, w->win);
	increment(w, 48, MPI_LONG);
	increment(w, 56, MPI_INT);
	MPI_Win_unlock_all(w->win);
	MPI_Barrier(w->comm);
	if (w->me != 0)
		return;
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
	memcpy(&sum, &w->slots[5], sizeof(sum));
	memcpy(&odd, (char *)w->slots + 65, sizeof(odd));
	for (int i = 0; i < 3; i++)
		CHECK_EQ(w->slots[i], all);
	CHECK_EQ(w->slots[3], 1L << (w->size - 1));
	CHECK_EQ(w->slots[4], w->size);
	CHECK(sum == half * w->size);
	CHECK_EQ(w->slots[6], w->size);
	CHECK_EQ(w->slots[7], w->size);
	CHECK_EQ(odd, all);
	MPI_Win_unlock(0, w->win);
}

/* Rank 0 owns the counter and sits in a barrier. No ticket may repeat. */
static void draw_tickets(const struct window *w)
{
	int total = (w->size - 1) * TICKETS;
	int *drawn = allocate(total, sizeof(*drawn));
	const long one = 1;
	long ticket;

	for (int i = 0; w->me != 0 && i < TICKETS; i++) {
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, w->bases[0],
				 MPI_SUM, w->win);
		MPI_Win_unlock(0, w->win);
		CHECK(ticket >= 0 && ticket < total);
		drawn[ticket]++;
	}
	MPI_Barrier(w->comm);
	MPI_Allreduce(MPI_IN_PLACE, drawn, total, MPI_INT, MPI_SUM, w->comm);
	for (int i = 0; i < total; i++)
		CHECK_EQ(drawn[i], 1);
	free(drawn);
}

static void exercise(struct window *w, MPI_Aint base)
{
	static void (*const steps[])(const struct window *, int) = {
		put_and_get_with_fence,	   accumulate_with_fence,
		put_and_get_with_lock,	   put_with_post_and_start,
		put_and_get_with_lock_all,
	};

	w->me = rank_in(w->comm);
	w->size = size_of(w->comm);
	w->bases = allocate(w->size, sizeof(*w->bases));
	MPI_Allgather(&base, 1, MPI_AINT, w->bases, 1, MPI_AINT, w->comm);

	for (int step = 0; step < COUNT(steps); step++) {
		for (int i = 0; i < COUNT(counts); i++) {
			note("step %d, %d longs", step, counts[i]);
			clear(w);
			steps[step](w, counts[i]);
		}
	}
	note("atomics");
	clear(w);
	atomics_of_each_kind(w);
	note("tickets");
	clear(w);
	draw_tickets(w);
	free(w->bases);
}

static MPI_Comm this_node(MPI_Comm comm)
{
	MPI_Comm node;

	MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
			    &node);
	return node;
}

/* Not through MPI_T, whose start loads every component and takes long. */
static unsigned long long total_of(const char *name)
{
	struct weft_worker **worker = dlsym(RTLD_DEFAULT, "weft_mpi_worker");
	__typeof__(weft_counter_info) *get =
		dlsym(RTLD_DEFAULT, "weft_counter_info");
	struct weft_counter_info info = { .size = sizeof(info) };

	CHECK(worker && get);
	for (unsigned int i = 0; !get(*worker, i, &info); i++)
		if (!strcmp(info.name, name))
			return info.value;
	FAIL("there is no counter %s", name);
}

static const char *const counted[] = { "puts", "gets", "atomics",
				       "accesses_served", "accesses_refused" };
static unsigned long long at_start[COUNT(counted)];

static void start_counting(void)
{
	for (int i = 0; i < COUNT(counted); i++)
		at_start[i] = total_of(counted[i]);
}

/* Since start_counting(), in all ranks together. */
static void check_weft_carried_it(MPI_Comm comm)
{
	unsigned long long sums[COUNT(counted)];

	for (int i = 0; i < COUNT(counted); i++)
		sums[i] = total_of(counted[i]) - at_start[i];
	MPI_Allreduce(MPI_IN_PLACE, sums, COUNT(sums), MPI_UNSIGNED_LONG_LONG,
		      MPI_SUM, comm);
	CHECK(sums[0] >= 4 * COUNT(counts) && sums[1] >= 3 * COUNT(counts));
	CHECK(sums[2] >= TICKETS);
	CHECK_EQ(sums[3], sums[0] + sums[1] + sums[2]);
	CHECK_EQ(sums[4], 0);
}

static void create_on(MPI_Comm comm)
{
	struct window w = { .comm = comm, .slots = allocate(BYTES, 1) };

	start_counting();
	MPI_Win_create(w.slots, BYTES, 1, MPI_INFO_NULL, w.comm, &w.win);
	exercise(&w, 0);
	MPI_Win_free(&w.win);
	check_weft_carried_it(comm);
	free(w.slots);
}

/* Within a node, Open MPI maps this memory into every rank. */
static void allocate_on(MPI_Comm comm)
{
	struct window w = { .comm = comm };
	MPI_Comm node = this_node(comm);

	start_counting();
	MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, w.comm, &w.slots, &w.win);
	exercise(&w, 0);
	MPI_Win_free(&w.win);
	if (size_of(node) < w.size)
		check_weft_carried_it(comm);
	MPI_Comm_free(&node);
}

static void share_on(MPI_Comm comm)
{
	struct window w = { .comm = this_node(comm) };
	MPI_Aint bytes;
	long *first;
	int unit;

	MPI_Win_allocate_shared(BYTES, 1, MPI_INFO_NULL, w.comm, &w.slots,
				&w.win);
	exercise(&w, 0);

	/* Plain loads see the counter that the tickets came from. */
	MPI_Win_shared_query(w.win, 0, &bytes, &unit, &first);
	CHECK_EQ(bytes, BYTES);
	MPI_Win_fence(0, w.win);
	CHECK_EQ(*first, (w.size - 1) * TICKETS);
	MPI_Win_free(&w.win);
	MPI_Comm_free(&w.comm);
}

static void attach_on(MPI_Comm comm)
{
	struct window w = { .comm = comm, .slots = allocate(BYTES, 1) };
	MPI_Aint base;

	start_counting();
	MPI_Win_create_dynamic(MPI_INFO_NULL, w.comm, &w.win);
	MPI_Win_attach(w.win, w.slots, BYTES);
	MPI_Get_address(w.slots, &base);
	exercise(&w, base);
	MPI_Win_detach(w.win, w.slots);
	MPI_Win_free(&w.win);
	check_weft_carried_it(comm);
	free(w.slots);
}

static void created(void)
{
	create_on(WORLD);
}

static void allocated(void)
{
	allocate_on(WORLD);
}

static void shared(void)
{
	share_on(WORLD);
}

static void dynamic(void)
{
	attach_on(WORLD);
}

static void each_kind_across(MPI_Comm inter, bool child)
{
	MPI_Comm merged;

	MPI_Intercomm_merge(inter, child, &merged);
	create_on(merged);
	allocate_on(merged);
	share_on(merged);
	attach_on(merged);
	MPI_Comm_free(&merged);
	MPI_Comm_disconnect(&inter);
}

static void spawned(void)
{
	char program[PATH_MAX];
	MPI_Comm inter;

	if (rank != 0)
		return;
	CHECK(realpath("/proc/self/exe", program));
	MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0,
		       MPI_COMM_SELF, &inter, MPI_ERRCODES_IGNORE);
	each_kind_across(inter, false);
}

static void child(MPI_Comm parent, char **args)
{
	(void)args;
	each_kind_across(parent, true);
}

/*
 * Rank 1 sets rank 0's word, while rank 0 is in @occupy or the last barrier.
 * First it gives rank 0's process id to @watch, unless that is NULL.
 */
static void set_word_of(void (*occupy)(_Atomic long *word),
			void (*watch)(pid_t target))
{
	int target = getpid();
	_Atomic long word = 0;
	const long one = 1;
	MPI_Win win;

	MPI_Bcast(&target, 1, MPI_INT, 0, WORLD);
	MPI_Win_create(&word, sizeof(word), 1, MPI_INFO_NULL, WORLD, &win);
	MPI_Win_lock_all(0, win);
	MPI_Barrier(WORLD);
	if (rank == 0)
		occupy(&word);
	if (rank == 1) {
		if (watch)
			watch(target);
		MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG,
			       MPI_REPLACE, win);
		MPI_Win_flush(0, win);
		notify(0);
	}
	MPI_Win_unlock_all(win);
	MPI_Win_free(&win);
}

static void compute(_Atomic long *word)
{
	while (!*word)
		;
	await(1);
}

static void computing_target_serves(void)
{
	set_word_of(compute, NULL);
}

static void block(_Atomic long *word)
{
	await(1);
	CHECK_EQ(*word, 1);
}

static void await_sleeps(pid_t target)
{
	task_await_sleeps(target, 20);
}

static void blocked_target_sleeps_and_serves(void)
{
	set_word_of(block, await_sleeps);
}

static void die(_Atomic long *word)
{
	(void)word;
	raise(SIGKILL);
}

/* The job must end, and say why. */
static void target_killed(void)
{
	set_word_of(die, task_await_end);
	FAIL("an access to a dead rank returned");
}

/* Each block of a datatype is an access, and they must not all be kept. */
static void many_blocks_take_little_memory(void)
{
	const int blocks = 200000;
	long *slots = values(rank, 2 * blocks), *mine = values(9, blocks);
	long long before;
	MPI_Datatype every_other;
	MPI_Request request;
	MPI_Win win;

	MPI_Type_vector(blocks, 1, 2, MPI_LONG, &every_other);
	MPI_Type_commit(&every_other);
	MPI_Win_create(slots, 2L * blocks * (long)sizeof(*slots), 1,
		       MPI_INFO_NULL, WORLD, &win);
	if (rank == 1) {
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
		before = status_figure("VmRSS:");
		MPI_Put(mine, blocks, MPI_LONG, 0, 0, 1, every_other, win);
		MPI_Win_flush(0, win);
		memset(mine, 0, (size_t)blocks * sizeof(*mine));
		MPI_Rget(mine, blocks, MPI_LONG, 0, 0, 1, every_other, win,
			 &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		check_values(mine, 9, blocks);
		CHECK(status_figure("VmRSS:") - before < 32 << 20);
		MPI_Win_unlock(0, win);
	}
	MPI_Win_free(&win);
	MPI_Type_free(&every_other);
	free(mine);
	free(slots);
}

static const struct test_case cases[] = {
	CASE(created),
	CASE(allocated),
	CASE(shared),
	CASE(dynamic),
	CASE(spawned),
	CASE(computing_target_serves),
	CASE(blocked_target_sleeps_and_serves),
	CASE_BY_NAME(many_blocks_take_little_memory),
	CASE_BY_NAME(target_killed),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases, .child = child };
