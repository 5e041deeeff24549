// SPDX-License-Identifier: BSD-3-Clause
/* Random nested datatypes. A seed gives the same ones on every rank. */
#ifndef TESTS_MPI_SHAPE_H
#define TESTS_MPI_SHAPE_H

#include <stdint.h>

#include "tests/mpi/harness.h"

struct shape {
	MPI_Datatype type; /* derived */
	int size;
	MPI_Aint extent;
	/*
	 * No byte of an element is this far from its address. Open MPI's true
	 * extent will not do, since it is wrong around negative extents.
	 */
	MPI_Aint reach;
};

/* Advance @state. Return: a number from zero up to, but not, @bound. */
int draw(uint64_t *state, int bound);

/* Return: a committed type, which may be empty or overlap itself. */
struct shape shape_draw(uint64_t *state);

#endif
