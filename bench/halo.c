// SPDX-License-Identifier: BSD-3-Clause
/*
 * The halo test: the ranks form a ring, and each sends the edge columns of its
 * tile to the ghost columns of its neighbours' next tiles. A size is that of
 * one column.
 */
#include "bench/job.h"
#include "bench/pattern.h"
#include "bench/sweep.h"

enum column {
	LEFT_GHOST,
	LEFT_EDGE,
	RIGHT_EDGE = 6,
	RIGHT_GHOST,
	COLUMNS
};

static size_t row_count(const struct link *link)
{
	return (link->size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
}

static size_t tile_bytes(const struct link *link)
{
	return row_count(link) * COLUMNS * sizeof(uint64_t);
}

static MPI_Datatype column_type(const struct link *link)
{
	MPI_Datatype type;

	MPI_Type_vector((int)row_count(link), 1, COLUMNS, MPI_UINT64_T, &type);
	MPI_Type_commit(&type);
	return type;
}

static int neighbour(const struct link *link, int step)
{
	return (link->rank + link->pairs + step) % link->pairs;
}

/* With one or two ranks both neighbours are the same, so tags name the side. */
static void exchange_edges(const struct link *link)
{
	const int left = neighbour(link, -1), right = neighbour(link, 1);
	const uint64_t *tile = lane_slot(&link->out, 0);
	uint64_t *next = lane_slot(&link->in, 0);
	MPI_Request requests[4];

	MPI_Irecv(next + LEFT_GHOST, 1, link->type, left, RIGHT_EDGE,
		  link->comm, &requests[0]);
	MPI_Irecv(next + RIGHT_GHOST, 1, link->type, right, LEFT_EDGE,
		  link->comm, &requests[1]);
	MPI_Isend(tile + RIGHT_EDGE, 1, link->type, right, RIGHT_EDGE,
		  link->comm, &requests[2]);
	MPI_Isend(tile + LEFT_EDGE, 1, link->type, left, LEFT_EDGE, link->comm,
		  &requests[3]);
	MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static uint64_t cell(uint64_t seed, int rank, size_t index)
{
	return pattern_mix(pattern_mix(seed, rank), index);
}

static void fill_tile(const struct link *link, uint64_t seed)
{
	uint64_t *tile = lane_slot(&link->out, 0);

	for (size_t i = 0; i < row_count(link) * COLUMNS; i++)
		tile[i] = cell(seed, link->rank, i);
}

/* The expected value of a cell. All but the ghost columns must be untouched. */
static uint64_t wanted(const struct link *link, uint64_t seed, size_t index)
{
	const size_t row = index - index % COLUMNS;

	if (index == row + LEFT_GHOST)
		return cell(seed, neighbour(link, -1), row + RIGHT_EDGE);
	if (index == row + RIGHT_GHOST)
		return cell(seed, neighbour(link, 1), row + LEFT_EDGE);
	return UINT64_MAX / 0xff * JOB_FRESH_BYTE;
}

static size_t verify_tile(const struct link *link, uint64_t seed)
{
	const uint64_t *next = lane_slot(&link->in, 0);
	size_t i = 0;

	while (i < row_count(link) * COLUMNS &&
	       next[i] == wanted(link, seed, i))
		i++;
	return i * sizeof(*next);
}

static bool run_halo(const struct options *options, MPI_Comm comm)
{
	static const struct contents tile = {
		.bytes = tile_bytes,
		.type = column_type,
		.fill = fill_tile,
		.verify = verify_tile,
	};

	return sweep_run_group(exchange_edges, &tile, options, comm);
}

const struct test halo_test = {
	.name = "halo",
	.summary = "time to swap strided columns round a ring (any ranks)",
	.title = "Halo Exchange",
	.run = run_halo,
	GROUP_OF_SIZES(8),
};
