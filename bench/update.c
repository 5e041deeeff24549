// SPDX-License-Identifier: BSD-3-Clause
/*
 * One-sided updates of doubles: of a matrix's column in one call, or of an
 * array in a stream of short accumulates. A size counts the bytes of one call,
 * and is rounded up to whole doubles.
 */
#include "bench/pattern.h"
#include "bench/sweep.h"

#define CELL ((int)sizeof(double))
#define ROW_CELLS 16

/* A process runs one test. */
static size_t stride;
static bool adds;

/* At least one. */
static int cells_of_call(const struct link *link)
{
	return (link->size - 1) / CELL + 1;
}

static size_t array_cells(const struct link *link)
{
	return stride * cells_of_call(link) * link->window;
}

static size_t array_bytes(const struct link *link)
{
	return array_cells(link) * CELL;
}

static MPI_Datatype column_type(const struct link *link)
{
	MPI_Datatype type;

	MPI_Type_vector(cells_of_call(link), 1, ROW_CELLS, MPI_DOUBLE, &type);
	MPI_Type_commit(&type);
	return type;
}

/* A whole number, so that sums are exact. */
static double first_value(uint64_t seed, bool at_origin, size_t cell)
{
	return (double)(pattern_mix(pattern_mix(seed, at_origin), cell) >> 32);
}

static void fill_array(const struct link *link, uint64_t seed)
{
	double *cells = lane_slot(link->leads ? &link->out : &link->in, 0);

	for (size_t i = 0; i < array_cells(link); i++)
		cells[i] = first_value(seed, link->leads, i);
}

/* The other columns must be untouched. */
static size_t verify_array(const struct link *link, uint64_t seed)
{
	const double *cells = (const void *)link->in.memory;

	for (size_t i = 0; cells && i < array_cells(link); i++) {
		double wanted = first_value(seed, false, i);

		if (i % stride == 0)
			wanted = (adds ? wanted : 0) +
				 first_value(seed, true, i);
		if (cells[i] != wanted)
			return i * CELL;
	}
	return array_bytes(link);
}

static void update_column(const struct link *link)
{
	if (adds)
		MPI_Accumulate(link->out.memory, 1, link->type, link->peer, 0,
			       1, link->type, MPI_SUM, link->win);
	else
		MPI_Put(link->out.memory, 1, link->type, link->peer, 0, 1,
			link->type, link->win);
	MPI_Win_flush(link->peer, link->win);
}

static void add_stream(const struct link *link)
{
	const int count = cells_of_call(link);

	for (int call = 0; call < link->window; call++) {
		const MPI_Aint at = (MPI_Aint)call * count * CELL;

		MPI_Accumulate(link->out.memory + at, count, MPI_DOUBLE,
			       link->peer, at, count, MPI_DOUBLE, MPI_SUM,
			       link->win);
	}
	MPI_Win_flush(link->peer, link->win);
}

static bool run_update(const struct options *options, MPI_Comm comm)
{
	const bool streams = options->test == &acc_stream_test;
	const struct contents array = {
		.bytes = array_bytes,
		.type = streams ? NULL : column_type,
		.fill = fill_array,
		.verify = verify_array,
	};
	const struct sweep sweep = {
		.flow = PUTS,
		.columns = { "Latency (us)" },
		.contents = &array,
		.exchange = streams ? add_stream : update_column,
		.figures = sweep_microseconds,
	};

	stride = streams ? 1 : ROW_CELLS;
	adds = options->test != &put_column_test;
	return sweep_run(&sweep, options, comm);
}

#define UPDATE .ranks = TWO_RANKS, .one_sided = true, .run = run_update

const struct test put_column_test = {
	.name = "put-column",
	.summary = "time to put a matrix's column of doubles (2 ranks)",
	.title = "Strided Put",
	UPDATE,
	ONE_SIZE(4096 * CELL),
	GROUP_DEFAULTS,
};

const struct test acc_column_test = {
	.name = "acc-column",
	.summary = "the same for an accumulate (2 ranks)",
	.title = "Strided Accumulate",
	UPDATE,
	ONE_SIZE(4096 * CELL),
	GROUP_DEFAULTS,
};

const struct test acc_stream_test = {
	.name = "acc-stream",
	.summary = "time of each of many short accumulates (2 ranks)",
	.title = "Accumulate Stream",
	UPDATE,
	ONE_SIZE(64),
	WINDOWED_DEFAULTS,
	.window = 5000,
};
