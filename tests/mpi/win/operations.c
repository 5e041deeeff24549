// SPDX-License-Identifier: BSD-3-Clause
/* Every operation on every type that MPI allows, and any datatype on a put. */
#include <stdlib.h>
#include <string.h>

#include "bench/pattern.h"
#include "tests/mpi/probes.h"
#include "tests/mpi/shape.h"
#include "tests/mpi/win/epoch.h"

enum {
	LENGTH = 24,
	ARRAY_BYTES = 2 * LENGTH * 32
};

/*
 * Each rank accesses the next. All start from the same values and use the same
 * operands, so one model stands for the target's part and for the rank's own.
 */
static void check_one(const struct window *w, const struct element *element,
		      const struct operation *operation, uint64_t seed)
{
	const struct array array = {
		.element = element,
		.end = 2L * LENGTH * element->extent,
		.seed = seed,
	};
	struct access accesses[CALLS];
	char model[ARRAY_BYTES];
	int count = 0;

	pattern_fill(model, sizeof(model), seed);
	array_fill(&array, model);
	memcpy(w->memory, model, sizeof(model));
	MPI_Win_fence(0, w->win);
	for (enum call call = ACCUMULATE; call < CALLS; call++) {
		struct access *access = &accesses[count];

		if ((call == ACCUMULATE && operation->op == MPI_NO_OP) ||
		    (call == SWAP && (operation->op != MPI_REPLACE ||
				      !element_allows_swap(element))))
			continue;
		*access = (struct access){
			.call = call,
			.element = element,
			.operation = operation,
			.origin = w->me,
			.target = next_of(w),
			.remote = spread_plain(element,
					       call < FETCH_AND_OP ? LENGTH : 1,
					       call == GET_ACCUMULATE ? 2 : 1),
			.unit = 1,
		};
		access_prepare(access, w, pattern_mix(seed, call), model);
		access_start(access, w);
		count++;
	}
	MPI_Win_fence(0, w->win);
	for (int i = 0; i < count; i++) {
		access_finish(&accesses[i]);
		access_free(&accesses[i]);
	}
	for (MPI_Aint at = 0; at < array.end; at += element->extent) {
		element_normalize(element, model + at);
		element_normalize(element, (char *)w->memory + at);
	}
	CHECK(!memcmp(w->memory, model, sizeof(model)));
}

static void check_all(const struct window *w)
{
	for (int e = 0; e < element_count; e++) {
		for (int o = 0; o < operation_count; o++) {
			if (!(operations[o].groups & elements[e].group) ||
			    !element_is_tested(&elements[e]))
				continue;
			note("%s window, %s of %s", flavor_names[w->flavor],
			     operations[o].name, elements[e].name);
			check_one(w, &elements[e], &operations[o],
				  pattern_mix(e, o));
		}
	}
}

static void each_operation_on_each_type(void)
{
	on_each_flavor(WORLD, ARRAY_BYTES, check_all);
}

enum {
	SHAPE_BYTES = MIB,
	MIDDLE = SHAPE_BYTES / 2
};

/* MPI_Pack() and MPI_Unpack() say what a transfer of @shape must do. */
static void copy_shape(const struct shape *shape, char *to, const char *from)
{
	char *packed = allocate(shape->size, 1);
	int at = 0;

	MPI_Pack(from + MIDDLE, 1, shape->type, packed, shape->size, &at,
		 MPI_COMM_SELF);
	at = 0;
	MPI_Unpack(packed, shape->size, &at, to + MIDDLE, 1, shape->type,
		   MPI_COMM_SELF);
	free(packed);
}

/* MPI forbids a datatype that overlaps itself as a destination. */
static bool is_legal(const struct shape *shape, char *to, char *from)
{
	int written = 0;

	memset(from, 1, SHAPE_BYTES);
	memset(to, 0, SHAPE_BYTES);
	copy_shape(shape, to, from);
	for (MPI_Aint at = -shape->reach; at < shape->reach; at++)
		written += to[MIDDLE + at];
	return shape->size && written == shape->size;
}

static void put_and_get_shape(const struct window *w, const struct shape *shape,
			      char *mine, char *model)
{
	const int next = next_of(w);

	pattern_fill(mine, SHAPE_BYTES, 1);
	memset(w->memory, 2, SHAPE_BYTES);
	memset(model, 2, SHAPE_BYTES);
	copy_shape(shape, model, mine);
	MPI_Win_fence(0, w->win);
	MPI_Put(mine + MIDDLE, 1, shape->type, next, w->bases[next] + MIDDLE, 1,
		shape->type, w->win);
	MPI_Win_fence(0, w->win);
	CHECK(!memcmp(w->memory, model, SHAPE_BYTES));

	memset(mine, 3, SHAPE_BYTES);
	memset(model, 3, SHAPE_BYTES);
	copy_shape(shape, model, w->memory);
	MPI_Get(mine + MIDDLE, 1, shape->type, next, w->bases[next] + MIDDLE, 1,
		shape->type, w->win);
	MPI_Win_fence(0, w->win);
	CHECK(!memcmp(mine, model, SHAPE_BYTES));
}

static void put_and_get_shapes(const struct window *w)
{
	char *mine = allocate(SHAPE_BYTES, 1),
	     *model = allocate(SHAPE_BYTES, 1);
	uint64_t state = w->flavor;

	for (int done = 0; done < scaled(30, 2);) {
		struct shape shape = shape_draw(&state);

		note("%s window, shape %d", flavor_names[w->flavor], done);
		if (is_legal(&shape, mine, model)) {
			put_and_get_shape(w, &shape, mine, model);
			done++;
		}
		MPI_Type_free(&shape.type);
	}
	free(model);
	free(mine);
}

static void datatypes_of_mixed_members(void)
{
	on_each_flavor(WORLD, SHAPE_BYTES, put_and_get_shapes);
}

static const struct test_case cases[] = {
	CASE(each_operation_on_each_type),
	CASE(datatypes_of_mixed_members),
	{ 0 },
};

const struct suite suite = { .min_ranks = 1, .cases = cases };
