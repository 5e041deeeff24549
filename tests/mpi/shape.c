// SPDX-License-Identifier: BSD-3-Clause
/* Each constructor wraps a random inner shape, down to a predefined type. */
#include "tests/mpi/shape.h"

#include <stdlib.h>

#include "bench/pattern.h"

enum {
	MAX_DEPTH = 4,
	MAX_BLOCKS = 60,
	MAX_MEMBERS = 5,
	MAX_REACH = 256 * KIB,
};

static struct shape nested(uint64_t *state, int depth);

int draw(uint64_t *state, int bound)
{
	*state = pattern_mix(*state, 1);
	return (int)((*state >> 16) % (uint64_t)bound);
}

static struct shape measured(MPI_Datatype type, MPI_Aint reach)
{
	struct shape shape = { .type = type, .reach = reach };
	MPI_Aint lower;

	MPI_Type_size(type, &shape.size);
	MPI_Type_get_extent(type, &lower, &shape.extent);
	return shape;
}

/* Return: a shape of @type, with @inner's elements up to @distance away. */
static struct shape around(MPI_Datatype type, struct shape *inner,
			   MPI_Aint distance)
{
	MPI_Type_free(&inner->type);
	return measured(type, inner->reach + distance);
}

/*
 * No complex types: Open MPI 5.0's convertor rounds their stride down to a
 * multiple of their size, so it would be a false oracle.
 */
static struct shape basic(uint64_t *state)
{
	const MPI_Datatype types[] = {
		MPI_CHAR,   MPI_SHORT, MPI_INT,	      MPI_DOUBLE,
		MPI_DOUBLE, MPI_FLOAT, MPI_SHORT_INT, MPI_DOUBLE_INT,
	};
	MPI_Datatype type;

	MPI_Type_dup(types[draw(state, COUNT(types))], &type);
	return measured(type, 16);
}

static int some_count(uint64_t *state)
{
	if (!draw(state, 30))
		return 0;
	return 1 + draw(state, draw(state, 4) ? 4 : MAX_BLOCKS);
}

/*
 * Open MPI takes a stride or an extent of -1 byte to mean the inner type's
 * extent, and so builds another type than was asked for.
 */
static MPI_Aint some_stride(uint64_t *state, MPI_Aint room)
{
	const MPI_Aint stride = room + (draw(state, 3) ? draw(state, 24) : 0);

	return stride == 1 || draw(state, 4) ? stride : -stride;
}

static struct shape vector(uint64_t *state, struct shape inner)
{
	const int count = some_count(state);
	const int len = draw(state, 2) ? 1 : some_count(state);
	const MPI_Aint room = len * labs(inner.extent);
	const MPI_Aint stride = some_stride(state, room);
	MPI_Datatype type;

	MPI_Type_create_hvector(count, len, stride, inner.type, &type);
	return around(type, &inner, count * labs(stride) + room);
}

/* Blocks in order, or shuffled; evenly spaced or not; of one length or not. */
static struct shape indexed(uint64_t *state, struct shape inner)
{
	const int count = 1 + draw(state, MAX_BLOCKS);
	const bool equal = draw(state, 2), even = !draw(state, 4);
	int lens[MAX_BLOCKS], starts[MAX_BLOCKS], at = -draw(state, 20);
	const int len = 1 + draw(state, 3);
	MPI_Datatype type;

	for (int i = 0; i < count; i++) {
		lens[i] = equal ? len : draw(state, 5);
		starts[i] = at;
		at += lens[i] + (even ? 1 : draw(state, 4));
	}
	for (int i = equal && !draw(state, 3) ? count : 0; i > 1; i--) {
		const int other = draw(state, i), start = starts[other];

		starts[other] = starts[i - 1];
		starts[i - 1] = start;
	}
	if (equal)
		MPI_Type_create_indexed_block(count, len, starts, inner.type,
					      &type);
	else
		MPI_Type_indexed(count, lens, starts, inner.type, &type);
	return around(type, &inner, (20 + abs(at)) * labs(inner.extent));
}

static struct shape subarray(uint64_t *state, struct shape inner)
{
	const int order = draw(state, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
	int whole[3], part[3], starts[3], elements = 1;
	MPI_Datatype type;

	for (int i = 0; i < 3; i++) {
		whole[i] = 1 + draw(state, 9);
		part[i] = 1 + draw(state, whole[i]);
		starts[i] = draw(state, whole[i] - part[i] + 1);
		elements *= whole[i];
	}
	MPI_Type_create_subarray(3, whole, part, starts, order, inner.type,
				 &type);
	return around(type, &inner, elements * labs(inner.extent));
}

/* Sometimes so short that elements interleave, as a matrix's columns do. */
static struct shape resized(uint64_t *state, struct shape inner)
{
	const MPI_Aint lower = draw(state, 40) - 20;
	const MPI_Aint room = draw(state, 6) ? labs(inner.extent) : 8;
	MPI_Datatype type;

	MPI_Type_create_resized(inner.type, lower, some_stride(state, room),
				&type);
	return around(type, &inner, 0);
}

static struct shape structure(uint64_t *state, int depth)
{
	const int count = 1 + draw(state, MAX_MEMBERS);
	MPI_Aint starts[MAX_MEMBERS], at = -draw(state, 50), reach = 0;
	MPI_Datatype members[MAX_MEMBERS], type;
	int lens[MAX_MEMBERS];

	for (int i = 0; i < count; i++) {
		const struct shape member = nested(state, draw(state, depth));

		members[i] = member.type;
		lens[i] = draw(state, 2) ? 1 : draw(state, 4);
		/*
		 * An empty member widens the extent, yet Open MPI goes on
		 * calling the type dense, and 5.0 is at odds with itself.
		 */
		if (!member.size)
			lens[i] = 0;
		starts[i] = at;
		at += lens[i] * labs(member.extent) +
		      (draw(state, 2) ? draw(state, 9) : 0);
		if (member.reach > reach)
			reach = member.reach;
	}
	MPI_Type_create_struct(count, lens, starts, members, &type);
	for (int i = 0; i < count; i++)
		MPI_Type_free(&members[i]);
	return measured(type, reach + 50 + labs(at));
}

static struct shape nested(uint64_t *state, int depth)
{
	static struct shape (*const wrappers[])(uint64_t *, struct shape) = {
		vector, vector, indexed, subarray, resized,
	};

	while (depth) {
		const int choice = draw(state, COUNT(wrappers) + 1);
		struct shape shape =
			choice == COUNT(wrappers)
				? structure(state, depth)
				: wrappers[choice](state,
						   nested(state, depth - 1));

		if (shape.reach <= MAX_REACH && shape.extent != -1 &&
		    labs(shape.extent) <= MAX_REACH && shape.size >= 0 &&
		    shape.size <= MAX_REACH)
			return shape;
		MPI_Type_free(&shape.type);
	}
	return basic(state);
}

struct shape shape_draw(uint64_t *state)
{
	struct shape shape = nested(state, 1 + draw(state, MAX_DEPTH));

	MPI_Type_commit(&shape.type);
	return shape;
}
