// SPDX-License-Identifier: BSD-3-Clause
/* One thread of the random program, and the receives that it makes up. */
#ifndef TESTS_MPI_PLAYER_H
#define TESTS_MPI_PLAYER_H

#include "tests/mpi/plan.h"

enum {
	MAX_PENDING = 2 * MAX_MESSAGES,
	MAX_RECEIVES = 16 * MAX_MESSAGES,
};

struct receive {
	struct envelope pattern;
	struct shape shape;
	int message;	 /* the one that it got, or -1 */
	int probed;	 /* the one that a probe has promised it, or -1 */
	bool persistent; /* its request outlives its completion */
	bool pinned;	 /* a send relies on it, so it may not be cancelled */
	bool passed;	 /* a later receive got a message that it matches */
};

struct player {
	MPI_Comm comms[COMMS], control;
	int first_tag;
	bool alone; /* so MPI_ANY_TAG takes no other thread's message */
	uint64_t dice;
	struct plan plan;
	uint64_t salt; /* tells this round's payloads from all others */

	bool received[MAX_MESSAGES];
	bool cancelled[MAX_MESSAGES];
	/* In the order of posting. */
	struct receive receives[MAX_RECEIVES];
	int posted;
	/* Those that have not ended, in the same order. */
	struct receive *pending[MAX_PENDING];
	MPI_Request requests[MAX_PENDING];
	int pending_count;
};

/* From a rank of MPI_COMM_WORLD to one of @comm, or back. */
static inline int translate(enum comm comm, int member)
{
	return comm == REVERSED && member >= 0 ? ranks - 1 - member : member;
}

/* Post a receive that nothing but message @index can match. */
void receive_prepost(struct player *player, int index);

/* Return once message @index is here. Its send must not depend on us. */
void receive_until(struct player *player, int index);

/* Post, probe, test or cancel something. This waits for no other rank. */
void receive_at_random(struct player *player);

/* Take all that was not cancelled, and check the order of the whole round. */
void receive_the_rest(struct player *player);

#endif
