// SPDX-License-Identifier: BSD-3-Clause
/* The plan of one random epoch. A seed gives every rank the same plan. */
#ifndef TESTS_MPI_WIN_EPOCH_H
#define TESTS_MPI_WIN_EPOCH_H

#include "tests/mpi/win/access.h"

enum {
	MAX_RANKS = 16,
	MAX_STEPS = 5
};

enum sync {
	FENCE,
	POST_AND_START,
	LOCK_IN_TURN,
	LOCK_MANY,
	LOCK_ALL,
	SYNCS
};

/* Each rank's part of the window, as it must be. */
struct model {
	char *memory[MAX_RANKS];
	MPI_Aint bytes[MAX_RANKS];
	int units[MAX_RANKS];
};

/* An array in one part. An epoch's arrays do not overlap. */
struct array {
	const struct element *element;
	int target;
	MPI_Aint start, end;
	uint64_t
		seed; /* of the values that its owner stores before the epoch */
};

struct action {
	struct access access;
	int step;	  /* an origin makes its calls in the order of these */
	bool flush_first; /* it conflicts with an earlier one otherwise */
};

struct epoch {
	enum sync sync;
	bool no_check; /* with MPI_MODE_NOCHECK where that is legal */
	struct array *arrays;
	struct action *actions;
	int array_count, action_count;
};

static inline bool is_passive(const struct epoch *epoch)
{
	return epoch->sync >= LOCK_IN_TURN;
}

/* Also brings @model to its state after the epoch. */
struct epoch epoch_plan(uint64_t *state, const struct window *w,
			const struct model *model);
void epoch_free(struct epoch *epoch);

/* Store the first values of @array in @part. */
void array_fill(const struct array *array, char *part);

/* Collective. Make this rank's calls, and check what they fetch. */
void epoch_play(struct epoch *epoch, const struct window *w, uint64_t seed);

#endif
