// SPDX-License-Identifier: BSD-3-Clause
/*
 * Random datatypes for accumulates: of one predefined type, never overlapping,
 * and with the place of each element worked out apart from MPI's convertor.
 */
#ifndef TESTS_MPI_WIN_SPREAD_H
#define TESTS_MPI_WIN_SPREAD_H

#include "tests/mpi/win/element.h"

struct spread {
	MPI_Datatype type;
	bool derived;
	int count;	    /* of @type */
	int length;	    /* in elements */
	MPI_Aint *offsets;  /* of each element, in bytes */
	MPI_Aint low, high; /* the least offset, and the end of the greatest */
};

/* Adjacent elements, if @pitch is 1. Otherwise one in each @pitch. */
struct spread spread_plain(const struct element *element, int length,
			   int pitch);

/* The offsets are multiples of @pitch elements, and may be negative. */
struct spread spread_draw(uint64_t *state, const struct element *element,
			  int length, int pitch);

/* Add @bytes to every offset. */
void spread_shift(struct spread *spread, MPI_Aint bytes);

/* Before the type is used. */
void spread_commit(struct spread *spread);
/* The offsets stay. */
void spread_free_type(struct spread *spread);
void spread_free(struct spread *spread);

#endif
