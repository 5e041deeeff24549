// SPDX-License-Identifier: BSD-3-Clause
/*
 * The datatype tests: two ranks swap the same cells of an array, which a
 * derived datatype selects. A size counts the bytes sent, and is rounded up to
 * whole elements.
 */
#include "bench/job.h"
#include "bench/pattern.h"
#include "bench/sweep.h"

#include <stdlib.h>
#include <string.h>

#define TAG 1
#define CELL sizeof(double)
#define DEFAULT_SIZE (8192 * CELL)

/* One cell in so many is sent, by the strided and scattered tests. */
#define STRIDE 4

/* A block of a 3-D grid, inside one layer of ghost cells. */
#define HEIGHT 64
#define DEPTH 8
#define PADDED(cells) ((cells) + 2)

/* Its position and its number are sent. */
struct particle {
	double position[3];
	double velocity[3];
	int32_t number;
};

#define POSITION_BYTES sizeof(((struct particle *)NULL)->position)

struct layout {
	size_t payload;			/* bytes that an element sends */
	size_t (*extent)(size_t count); /* bytes that the array spans */
	MPI_Datatype (*type)(int count);
	/* Copy what one element sends, with no help from MPI. */
	void (*copy)(void *to, const void *from, size_t index);
};

/* A process runs one test. */
static const struct layout *layout;

static void copy_cell(void *to, const void *from, size_t cell)
{
	memcpy((double *)to + cell, (const double *)from + cell, CELL);
}

static size_t strided_extent(size_t count)
{
	return count * STRIDE * CELL;
}

static MPI_Datatype strided_type(int count)
{
	MPI_Datatype type;

	MPI_Type_vector(count, 1, STRIDE, MPI_DOUBLE, &type);
	return type;
}

static void strided_copy(void *to, const void *from, size_t index)
{
	copy_cell(to, from, index * STRIDE);
}

/* Ascending and irregular, as the boundary of an unstructured mesh is. */
static size_t scattered_cell(size_t index)
{
	return index * STRIDE + pattern_mix(pattern_mix(0, index), 0) % STRIDE;
}

static MPI_Datatype scattered_type(int count)
{
	int *cells = job_alloc(count + 1, sizeof(*cells));
	MPI_Datatype type;

	for (int i = 0; i < count; i++)
		cells[i] = (int)scattered_cell(i);
	MPI_Type_create_indexed_block(count, 1, cells, MPI_DOUBLE, &type);
	free(cells);
	return type;
}

static void scattered_copy(void *to, const void *from, size_t index)
{
	copy_cell(to, from, scattered_cell(index));
}

static size_t face_extent(size_t count)
{
	return PADDED(count) * PADDED(HEIGHT) * PADDED(DEPTH) * CELL;
}

/* The face across the fastest axis, where no two cells are adjacent. */
static MPI_Datatype face_type(int count)
{
	const int sizes[] = { PADDED(count), PADDED(HEIGHT), PADDED(DEPTH) };
	const int face[] = { count, HEIGHT, 1 }, starts[] = { 1, 1, 1 };
	MPI_Datatype type;

	MPI_Type_create_subarray(3, sizes, face, starts, MPI_ORDER_C,
				 MPI_DOUBLE, &type);
	return type;
}

static void face_copy(void *to, const void *from, size_t index)
{
	const size_t plane = (index + 1) * PADDED(HEIGHT);

	for (size_t row = 1; row <= HEIGHT; row++)
		copy_cell(to, from, (plane + row) * PADDED(DEPTH) + 1);
}

static size_t structs_extent(size_t count)
{
	return count * sizeof(struct particle);
}

static MPI_Datatype structs_type(int count)
{
	const int lengths[] = { 3, 1 };
	const MPI_Aint offsets[] = { offsetof(struct particle, position),
				     offsetof(struct particle, number) };
	const MPI_Datatype types[] = { MPI_DOUBLE, MPI_INT32_T };
	MPI_Datatype fields, particle, array;

	MPI_Type_create_struct(2, lengths, offsets, types, &fields);
	MPI_Type_create_resized(fields, 0, sizeof(struct particle), &particle);
	MPI_Type_contiguous(count, particle, &array);
	MPI_Type_free(&particle);
	MPI_Type_free(&fields);
	return array;
}

static void structs_copy(void *to, const void *from, size_t index)
{
	const struct particle *source = (const struct particle *)from + index;
	struct particle *target = (struct particle *)to + index;

	memcpy(target->position, source->position, POSITION_BYTES);
	target->number = source->number;
}

static const struct layout strided = { CELL, strided_extent, strided_type,
				       strided_copy };
static const struct layout scattered = { CELL, strided_extent, scattered_type,
					 scattered_copy };
static const struct layout face = { HEIGHT * CELL, face_extent, face_type,
				    face_copy };
static const struct layout structs = { POSITION_BYTES + sizeof(int32_t),
				       structs_extent, structs_type,
				       structs_copy };

/* At least one, since a subarray cannot be empty. */
static int element_count(const struct link *link)
{
	return link->size ? (int)((link->size - 1) / layout->payload + 1) : 1;
}

static size_t array_bytes(const struct link *link)
{
	return layout->extent(element_count(link));
}

/* The array, and behind it room to pack by hand. */
static size_t lane_bytes(const struct link *link)
{
	return array_bytes(link) + element_count(link) * layout->payload;
}

static MPI_Datatype committed_type(const struct link *link)
{
	MPI_Datatype type = layout->type(element_count(link));

	MPI_Type_commit(&type);
	return type;
}

static void fill_array(const struct link *link, uint64_t seed)
{
	pattern_fill(link->out.memory, array_bytes(link),
		     pattern_mix(seed, link->rank));
}

/* The gaps between the cells must be untouched. */
static size_t verify_array(const struct link *link, uint64_t seed)
{
	const size_t bytes = array_bytes(link);
	char *theirs = job_alloc(1, bytes), *wanted = job_alloc(1, bytes);
	size_t good = 0;

	pattern_fill(theirs, bytes, pattern_mix(seed, link->peer));
	for (int i = 0; i < element_count(link); i++)
		layout->copy(wanted, theirs, i);
	while (good < bytes && link->in.memory[good] == wanted[good])
		good++;
	free(wanted);
	free(theirs);
	return good < bytes ? good : lane_bytes(link);
}

static void swap(const struct link *link, const void *out, void *in, int count,
		 MPI_Datatype type)
{
	MPI_Request requests[2];

	MPI_Irecv(in, count, type, link->peer, TAG, link->comm, &requests[0]);
	MPI_Isend(out, count, type, link->peer, TAG, link->comm, &requests[1]);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void swap_by_type(const struct link *link)
{
	swap(link, link->out.memory, link->in.memory, 1, link->type);
}

static void swap_by_hand(const struct link *link)
{
	const size_t count = element_count(link);
	double *source = lane_slot(&link->out, 0),
	       *target = lane_slot(&link->in, 0);
	double *out = source + count * STRIDE, *in = target + count * STRIDE;

	for (size_t i = 0; i < count; i++)
		out[i] = source[i * STRIDE];
	swap(link, out, in, (int)count, MPI_DOUBLE);
	for (size_t i = 0; i < count; i++)
		target[i * STRIDE] = in[i];
}

static bool run_layout(const struct options *options, MPI_Comm comm)
{
	static const struct contents array = {
		.bytes = lane_bytes,
		.type = committed_type,
		.fill = fill_array,
		.verify = verify_array,
	};
	const struct test *test = options->test;

	layout = test == &scattered_test ? &scattered
		 : test == &face_test	 ? &face
		 : test == &structs_test ? &structs
					 : &strided;
	return sweep_run_group(test == &hand_packed_test ? swap_by_hand
							 : swap_by_type,
			       &array, options, comm);
}

#define LAYOUT_DEFAULTS                                             \
	.ranks = TWO_RANKS, ONE_SIZE(DEFAULT_SIZE), GROUP_DEFAULTS, \
	.run = run_layout

const struct test strided_test = {
	.name = "strided",
	.summary = "time to swap every fourth double of an array (2 ranks)",
	.title = "Strided Exchange",
	LAYOUT_DEFAULTS,
};

const struct test hand_packed_test = {
	.name = "hand-packed",
	.summary = "the same, packed and unpacked by plain loops (2 ranks)",
	.title = "Hand-packed Exchange",
	LAYOUT_DEFAULTS,
};

const struct test scattered_test = {
	.name = "scattered",
	.summary = "the same for doubles at irregular places (2 ranks)",
	.title = "Scattered Exchange",
	LAYOUT_DEFAULTS,
};

const struct test face_test = {
	.name = "face",
	.summary = "the same for a face of a 3-D array (2 ranks)",
	.title = "Subarray Face Exchange",
	LAYOUT_DEFAULTS,
};

const struct test structs_test = {
	.name = "structs",
	.summary = "the same for two fields of an array of structs (2 ranks)",
	.title = "Struct Exchange",
	LAYOUT_DEFAULTS,
};
