// SPDX-License-Identifier: BSD-3-Clause
/* Each constructor places copies of an inner type at whole extents from 0. */
#include "tests/mpi/win/spread.h"

#include <stdlib.h>

#include "tests/mpi/shape.h"

enum {
	MAX_DEPTH = 3
};

/* Make a type of @copies of @inner, and say at which extent each one lies. */
typedef MPI_Datatype constructor(uint64_t *state, MPI_Datatype inner,
				 int copies, int *places);

static MPI_Aint extent_of(MPI_Datatype type)
{
	MPI_Aint lower, extent;

	MPI_Type_get_extent(type, &lower, &extent);
	return extent;
}

static int some_divisor(uint64_t *state, int number)
{
	int divisor = 1 + draw(state, draw(state, 3) ? 4 : 64);

	while (number % divisor)
		divisor--;
	return divisor;
}

static MPI_Datatype contiguous(uint64_t *state, MPI_Datatype inner, int copies,
			       int *places)
{
	MPI_Datatype type;

	for (int i = 0; i < copies; i++)
		places[i] = i;
	if (copies == 1 && draw(state, 2))
		MPI_Type_dup(inner, &type);
	else
		MPI_Type_contiguous(copies, inner, &type);
	return type;
}

static MPI_Datatype vector(uint64_t *state, MPI_Datatype inner, int copies,
			   int *places)
{
	const int len = some_divisor(state, copies);
	int stride = len + draw(state, 3);
	MPI_Datatype type;

	/* Open MPI takes a stride of -1 byte to mean the inner extent. */
	if (stride > 1 && !draw(state, 4))
		stride = -stride;
	for (int i = 0; i < copies; i++)
		places[i] = i / len * stride + i % len;
	if (draw(state, 2))
		MPI_Type_vector(copies / len, len, stride, inner, &type);
	else
		MPI_Type_create_hvector(copies / len, len,
					stride * extent_of(inner), inner,
					&type);
	return type;
}

static MPI_Datatype shuffled(uint64_t *state, MPI_Datatype inner, int copies,
			     int *places)
{
	const int len = some_divisor(state, copies), blocks = copies / len;
	int *starts = allocate(blocks, sizeof(*starts)), at = -draw(state, 5);
	MPI_Datatype type;

	for (int i = 0; i < blocks; i++) {
		const int other = draw(state, i + 1);

		starts[i] = starts[other];
		starts[other] = at;
		at += len + draw(state, 2);
	}
	for (int i = 0; i < copies; i++)
		places[i] = starts[i / len] + i % len;
	MPI_Type_create_indexed_block(blocks, len, starts, inner, &type);
	free(starts);
	return type;
}

static MPI_Datatype uneven(uint64_t *state, MPI_Datatype inner, int copies,
			   int *places)
{
	const int longest = 2 + draw(state, copies);
	const MPI_Aint extent = extent_of(inner);
	MPI_Datatype *members = allocate(copies, sizeof(MPI_Datatype)), type;
	MPI_Aint *starts = allocate(copies, sizeof(*starts));
	int *lens = allocate(copies, sizeof(*lens));
	int blocks = 0, at = draw(state, 9) - 4;

	for (int done = 0; done < copies; blocks++) {
		members[blocks] = inner;
		starts[blocks] = at * extent;
		for (int len = 1 + draw(state, longest); len-- && done < copies;
		     lens[blocks]++)
			places[done++] = at++;
		at += draw(state, 3);
	}
	if (draw(state, 2))
		MPI_Type_create_hindexed(blocks, lens, starts, inner, &type);
	else
		MPI_Type_create_struct(blocks, lens, starts, members, &type);
	free(lens);
	free(starts);
	free(members);
	return type;
}

static MPI_Datatype subarray(uint64_t *state, MPI_Datatype inner, int copies,
			     int *places)
{
	const int columns = some_divisor(state, copies);
	const int part[] = { copies / columns, columns };
	int starts[2], whole[2];
	MPI_Datatype type;

	for (int i = 0; i < 2; i++) {
		starts[i] = draw(state, 2);
		whole[i] = starts[i] + part[i] + draw(state, 2);
	}
	for (int i = 0; i < copies; i++)
		places[i] = (starts[0] + i / columns) * whole[1] + starts[1] +
			    i % columns;
	MPI_Type_create_subarray(2, whole, part, starts, MPI_ORDER_C, inner,
				 &type);
	return type;
}

/* Make @copies of the elements: at @places, or else one after the other. */
static void repeat(struct spread *spread, int copies, const int *places)
{
	const MPI_Aint extent = extent_of(spread->type);
	MPI_Aint *offsets =
		allocate((size_t)copies * spread->length, sizeof(*offsets));
	int length = 0;

	for (int copy = 0; copy < copies; copy++)
		for (int i = 0; i < spread->length; i++)
			offsets[length++] =
				(places ? places[copy] : copy) * extent +
				spread->offsets[i];
	free(spread->offsets);
	spread->offsets = offsets;
	spread->length = length;
}

static void replace_type(struct spread *spread, MPI_Datatype type)
{
	spread_free_type(spread);
	spread->type = type;
	spread->derived = true;
}

static void wrap(uint64_t *state, struct spread *spread, int copies)
{
	static constructor *const constructors[] = {
		contiguous, vector, vector, shuffled, uneven, subarray,
	};
	int *places = allocate(copies, sizeof(*places));
	MPI_Datatype type = constructors[draw(state, COUNT(constructors))](
		state, spread->type, copies, places);

	repeat(spread, copies, places);
	replace_type(spread, type);
	free(places);
}

static struct spread start(const struct element *element, int pitch)
{
	struct spread spread = {
		.type = element->type,
		.derived = pitch > 1,
		.length = 1,
		.offsets = allocate(1, sizeof(MPI_Aint)),
	};

	CHECK_EQ(extent_of(element->type), element->extent);
	if (spread.derived)
		MPI_Type_create_resized(element->type, 0,
					(MPI_Aint)pitch * element->extent,
					&spread.type);
	return spread;
}

static struct spread finish(struct spread spread, const struct element *element,
			    int length)
{
	CHECK(spread.length > 0);
	spread.count = length / spread.length;
	repeat(&spread, spread.count, NULL);
	spread.low = spread.high = spread.offsets[0];
	for (int i = 0; i < length; i++) {
		if (spread.offsets[i] < spread.low)
			spread.low = spread.offsets[i];
		if (spread.offsets[i] > spread.high)
			spread.high = spread.offsets[i];
	}
	spread.high += element->extent;
	return spread;
}

struct spread spread_plain(const struct element *element, int length, int pitch)
{
	return finish(start(element, pitch), element, length);
}

struct spread spread_draw(uint64_t *state, const struct element *element,
			  int length, int pitch)
{
	struct spread spread = start(element, pitch);

	for (int depth = draw(state, MAX_DEPTH + 1); depth--;) {
		const int left = length ? length / spread.length : 2;

		wrap(state, &spread,
		     depth || !draw(state, 3) ? some_divisor(state, left)
					      : left);
	}
	return finish(spread, element, length);
}

void spread_shift(struct spread *spread, MPI_Aint bytes)
{
	MPI_Datatype type;

	MPI_Type_create_hindexed(1, &spread->count, &bytes, spread->type,
				 &type);
	replace_type(spread, type);
	spread->count = 1;
	for (int i = 0; i < spread->length; i++)
		spread->offsets[i] += bytes;
	spread->low += bytes;
	spread->high += bytes;
}

void spread_commit(struct spread *spread)
{
	if (spread->derived)
		MPI_Type_commit(&spread->type);
}

void spread_free_type(struct spread *spread)
{
	if (spread->derived)
		MPI_Type_free(&spread->type);
	spread->derived = false;
}

void spread_free(struct spread *spread)
{
	spread_free_type(spread);
	free(spread->offsets);
}
