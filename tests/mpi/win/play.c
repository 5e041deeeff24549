// SPDX-License-Identifier: BSD-3-Clause
/*
 * Play one rank's part in an epoch. The rank chooses its own flushes, waits and
 * assertions, and uses each buffer as early as MPI allows.
 */
#include "tests/mpi/win/epoch.h"

#include <stdlib.h>

#include "tests/mpi/shape.h"

enum {
	EVERYONE = -1
};

struct player {
	struct epoch *epoch;
	const struct window *w;
	uint64_t state;
	char *spare; /* attached, but never accessed; or NULL */
};

static bool one_in(struct player *p, int count)
{
	return !draw(&p->state, count);
}

static bool accesses(const struct epoch *epoch, int origin, int target)
{
	for (int i = 0; i < epoch->action_count; i++) {
		const struct access *access = &epoch->actions[i].access;

		if (access->origin == origin && access->target == target)
			return true;
	}
	return false;
}

/* What this rank has sent to @target is locally complete. */
static void finish(struct player *p, int target)
{
	for (int i = 0; i < p->epoch->action_count; i++) {
		struct access *access = &p->epoch->actions[i].access;

		if (!access->under_way ||
		    (target != EVERYONE && access->target != target))
			continue;
		access_finish(access);
		// NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker)
		MPI_Wait(&access->request, MPI_STATUS_IGNORE);
	}
}

static void flush(struct player *p, int target, bool local)
{
	MPI_Win win = p->w->win;

	if (one_in(p, 3)) {
		(local ? MPI_Win_flush_local_all : MPI_Win_flush_all)(win);
		finish(p, EVERYONE);
	} else {
		(local ? MPI_Win_flush_local : MPI_Win_flush)(target, win);
		finish(p, target);
	}
}

static void toggle_spare(struct player *p)
{
	if (p->spare) {
		MPI_Win_detach(p->w->win, p->spare);
		free(p->spare);
		p->spare = NULL;
	} else {
		p->spare = allocate(100, 1);
		MPI_Win_attach(p->w->win, p->spare, 100);
	}
}

static void act(struct player *p, struct action *action)
{
	struct access *access = &action->access;

	if (action->flush_first)
		flush(p, access->target, false);
	access_start(access, p->w);
	if (access->requested && one_in(p, 2)) {
		for (int done = 0; !done;)
			MPI_Test(&access->request, &done, MPI_STATUS_IGNORE);
		access_finish(access);
	}
	if (is_passive(p->epoch) && one_in(p, 8))
		flush(p, access->target, !one_in(p, 3));
	if (p->w->flavor == DYNAMIC && one_in(p, 4))
		toggle_spare(p);
}

static void act_on(struct player *p, int target)
{
	for (int step = 0; step < MAX_STEPS; step++) {
		for (int i = 0; i < p->epoch->action_count; i++) {
			struct action *action = &p->epoch->actions[i];

			if (action->step == step &&
			    action->access.origin == p->w->me &&
			    (target == EVERYONE ||
			     action->access.target == target))
				act(p, action);
		}
	}
}

static void play_fence(struct player *p)
{
	MPI_Win_fence(p->epoch->no_check ? MPI_MODE_NOPRECEDE : 0, p->w->win);
	act_on(p, EVERYONE);
	MPI_Win_fence(p->epoch->no_check ? MPI_MODE_NOSTORE
					 : MPI_MODE_NOSUCCEED,
		      p->w->win);
	finish(p, EVERYONE);
}

/* Return: the ranks that this one accesses, or those that access it. */
static MPI_Group partners(const struct player *p, bool targets)
{
	const int me = p->w->me;
	int members[MAX_RANKS], count = 0;

	for (int other = p->w->size; other--;)
		if (targets ? accesses(p->epoch, me, other)
			    : accesses(p->epoch, other, me))
			members[count++] = other;
	return group_of(p->w, count, members);
}

static void play_post_and_start(struct player *p)
{
	const int mode = p->epoch->no_check ? MPI_MODE_NOCHECK : 0;
	MPI_Group origins = partners(p, false), targets = partners(p, true);
	MPI_Win win = p->w->win;

	MPI_Win_post(origins, mode, win);
	if (mode)
		MPI_Barrier(p->w->comm);
	MPI_Win_start(targets, mode, win);
	MPI_Group_free(&origins);
	MPI_Group_free(&targets);
	act_on(p, EVERYONE);
	MPI_Win_complete(win);
	finish(p, EVERYONE);
	if (one_in(p, 2))
		MPI_Win_wait(win);
	else
		for (int done = 0; !done;)
			MPI_Win_test(win, &done);
}

static void lock(struct player *p, int target)
{
	if (p->epoch->no_check)
		MPI_Win_lock(MPI_LOCK_SHARED, target, MPI_MODE_NOCHECK,
			     p->w->win);
	else
		MPI_Win_lock(one_in(p, 2) ? MPI_LOCK_SHARED
					  : MPI_LOCK_EXCLUSIVE,
			     target, 0, p->w->win);
}

static void unlock(struct player *p, int target)
{
	MPI_Win_unlock(target, p->w->win);
	finish(p, target);
}

static void play_lock_in_turn(struct player *p)
{
	const int first = draw(&p->state, p->w->size);

	for (int i = 0; i < p->w->size; i++) {
		const int target = (first + i) % p->w->size;

		lock(p, target);
		act_on(p, target);
		unlock(p, target);
	}
}

/*
 * Shared locks only, since MPI lets a lock be taken as late as its first use.
 * Exclusive ones could then deadlock, in whichever order they were asked for.
 */
static void play_lock_many(struct player *p)
{
	for (int target = 0; target < p->w->size; target++)
		MPI_Win_lock(MPI_LOCK_SHARED, target, 0, p->w->win);
	act_on(p, EVERYONE);
	for (int target = 0; target < p->w->size; target++)
		unlock(p, target);
}

static void play_lock_all(struct player *p)
{
	MPI_Win_lock_all(p->epoch->no_check ? MPI_MODE_NOCHECK : 0, p->w->win);
	act_on(p, EVERYONE);
	MPI_Win_unlock_all(p->w->win);
	finish(p, EVERYONE);
}

void epoch_play(struct epoch *epoch, const struct window *w, uint64_t seed)
{
	static void (*const plays[SYNCS])(struct player *) = {
		play_fence,	play_post_and_start, play_lock_in_turn,
		play_lock_many, play_lock_all,
	};
	struct player player = { .epoch = epoch, .w = w, .state = seed };

	if (is_passive(epoch))
		window_settle(w);
	plays[epoch->sync](&player);
	if (player.spare)
		toggle_spare(&player);
	if (is_passive(epoch))
		window_settle(w);
}
