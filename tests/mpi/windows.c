// SPDX-License-Identifier: BSD-3-Clause
/* One-sided communication, on each kind of window. */
#include "tests/mpi/harness.h"

#include <stdlib.h>
#include <string.h>

#define SLOTS 70001
#define BYTES ((MPI_Aint)(SLOTS * sizeof(long)))
#define TICKETS 20

struct window {
	MPI_Win win;
	MPI_Comm comm;
	int me, size;
	long *slots;	 /* this rank's part */
	MPI_Aint *bases; /* the displacement of each rank's part */
};

static const int counts[] = { 1, 500, SLOTS };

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
	int next = (w->me + 1) % w->size;
	long *out = values(w->me, count), *in = allocate(count, sizeof(*in));

	MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
	MPI_Put(out, count, MPI_LONG, next, w->bases[next], count, MPI_LONG,
		w->win);
	MPI_Win_fence(0, w->win);
	check_values(w->slots, (w->me + w->size - 1) % w->size, count);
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
		put_and_get_with_fence,
		accumulate_with_fence,
		put_and_get_with_lock,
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
	note("tickets");
	clear(w);
	draw_tickets(w);
	free(w->bases);
}

static void created(void)
{
	struct window w = { .comm = WORLD, .slots = allocate(BYTES, 1) };

	MPI_Win_create(w.slots, BYTES, 1, MPI_INFO_NULL, w.comm, &w.win);
	exercise(&w, 0);
	MPI_Win_free(&w.win);
	free(w.slots);
}

static void allocated(void)
{
	struct window w = { .comm = WORLD };

	MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, w.comm, &w.slots, &w.win);
	exercise(&w, 0);
	MPI_Win_free(&w.win);
}

static void shared(void)
{
	struct window w;
	MPI_Aint bytes;
	long *first;
	int unit;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
			    &w.comm);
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

static void dynamic(void)
{
	struct window w = { .comm = WORLD, .slots = allocate(BYTES, 1) };
	MPI_Aint base;

	MPI_Win_create_dynamic(MPI_INFO_NULL, w.comm, &w.win);
	MPI_Win_attach(w.win, w.slots, BYTES);
	MPI_Get_address(w.slots, &base);
	exercise(&w, base);
	MPI_Win_detach(w.win, w.slots);
	MPI_Win_free(&w.win);
	free(w.slots);
}

static const struct test_case cases[] = {
	CASE(created), CASE(allocated), CASE(shared), CASE(dynamic), { 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
