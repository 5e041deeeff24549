// SPDX-License-Identifier: BSD-3-Clause
/* The method behind all sized tests: buffers, timing, validation, output. */
#include "bench/sweep.h"

#include "bench/job.h"
#include "bench/pattern.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_COLUMN_WIDTH 10
#define COLUMN_WIDTH 20

struct trial {
	const struct sweep *sweep;
	const struct options *options;
	struct link link;
	long iteration; /* counts the warm-up too */
	int passed;
};

static struct lane lane_create(const struct link *link, bool separate_slots)
{
	size_t page = sysconf(_SC_PAGESIZE);
	size_t bytes =
		link->size ? (link->size + page - 1) / page * page : page;

	return (struct lane){
		.memory = job_alloc(separate_slots ? link->window : 1, bytes),
		.stride = separate_slots ? bytes : 0,
		.requests = job_alloc(link->window, sizeof(MPI_Request)),
	};
}

static void lane_destroy(struct lane *lane)
{
	free(lane->memory);
	free(lane->requests);
}

static uint64_t seed_of(const struct trial *trial, int sender, int slot)
{
	uint64_t seed = pattern_mix(0, trial->link.size);

	seed = pattern_mix(seed, trial->iteration);
	seed = pattern_mix(seed, sender);
	return pattern_mix(seed, slot);
}

static void fill_window(const struct trial *trial)
{
	const struct link *link = &trial->link;

	for (int slot = 0; slot < link->window; slot++)
		pattern_fill(lane_slot(&link->out, slot), link->size,
			     seed_of(trial, link->rank, slot));
}

static bool verify_window(const struct trial *trial)
{
	const struct link *link = &trial->link;
	size_t size = link->size;

	for (int slot = 0; slot < link->window; slot++) {
		size_t bad = pattern_verify(lane_slot(&link->in, slot), size,
					    seed_of(trial, link->peer, slot));

		if (bad == size)
			continue;
		fprintf(stderr,
			PROGRAM ": wrong data from rank %d to rank %d: first "
				"bad byte at offset %zu of %zu, iteration %ld, "
				"window slot %d\n",
			link->peer, link->rank, bad, size, trial->iteration,
			slot);
		return false;
	}
	return true;
}

static double time_plain(struct trial *trial, int iterations)
{
	double start = MPI_Wtime();

	for (int i = 0; i < iterations; i++)
		trial->sweep->exchange(&trial->link);
	return MPI_Wtime() - start;
}

static double time_validated(struct trial *trial, int iterations)
{
	double seconds = 0;

	for (int i = 0; i < iterations; i++, trial->iteration++) {
		if (trial->link.out.memory)
			fill_window(trial);
		/* Keep the peer's filling and checking off our clock too. */
		MPI_Barrier(trial->link.comm);
		seconds += time_plain(trial, 1);
		/* Nor may its checking delay the end of our iteration. */
		MPI_Barrier(trial->link.comm);
		if (trial->link.in.memory && trial->passed)
			trial->passed = verify_window(trial);
	}
	return seconds;
}

/* Return the seconds that one iteration takes, averaged over the pairs. */
static double measure(struct trial *trial)
{
	const struct options *options = trial->options;
	const struct link *link = &trial->link;
	struct repeats repeats =
		link->size > LARGE_SIZE ? options->large : options->small;
	double (*time_loop)(struct trial *, int) =
		options->validate ? time_validated : time_plain;
	double seconds;

	MPI_Barrier(link->comm);
	time_loop(trial, repeats.warmup);
	/* The warm-up leaves one pair in step, but not several. */
	if (link->pairs > 1)
		MPI_Barrier(link->comm);
	seconds = time_loop(trial, repeats.timed);

	if (!link->leads)
		seconds = 0;
	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_SUM,
		      link->comm);
	MPI_Allreduce(MPI_IN_PLACE, &trial->passed, 1, MPI_INT, MPI_LAND,
		      link->comm);
	return seconds / link->pairs / repeats.timed;
}

static void print_header(const struct trial *trial)
{
	const char *const *columns = trial->sweep->columns;

	job_print_title(trial->options);
	if (trial->options->test->ranks == RANK_PAIRS)
		printf("# [ pairs: %d ] [ window size: %d ]\n",
		       trial->link.pairs, trial->link.window);
	printf("%-*s", FIRST_COLUMN_WIDTH, "# Size");
	for (int i = 0; i < MAX_COLUMNS && columns[i]; i++)
		printf("%*s", COLUMN_WIDTH, columns[i]);
	if (trial->options->validate)
		printf("%*s", COLUMN_WIDTH, "Validation");
	putchar('\n');
	fflush(stdout);
}

static void print_row(const struct trial *trial, double seconds)
{
	double figures[MAX_COLUMNS];

	trial->sweep->figures(&trial->link, seconds, figures);
	printf("%-*d", FIRST_COLUMN_WIDTH, trial->link.size);
	for (int i = 0; i < MAX_COLUMNS && trial->sweep->columns[i]; i++)
		printf("%*.2f", COLUMN_WIDTH, figures[i]);
	if (trial->options->validate)
		printf("%*s", COLUMN_WIDTH, trial->passed ? "Pass" : "Fail");
	putchar('\n');
	fflush(stdout);
}

static bool run_size(struct trial trial, int size)
{
	struct link *link = &trial.link;
	double seconds;

	link->size = size;
	if (link->leads || trial.sweep->both_ways)
		link->out = lane_create(link, trial.options->validate);
	if (!link->leads || trial.sweep->both_ways)
		link->in = lane_create(link, trial.options->validate);

	seconds = measure(&trial);
	if (link->rank == 0)
		print_row(&trial, seconds);

	lane_destroy(&link->in);
	lane_destroy(&link->out);
	return trial.passed;
}

/* Each rank of the lower half leads the same rank of the upper half. */
static struct link pair_up(MPI_Comm comm, int window)
{
	struct link link = { .comm = comm, .window = window };
	int ranks;

	MPI_Comm_rank(comm, &link.rank);
	MPI_Comm_size(comm, &ranks);
	link.pairs = ranks / 2;
	link.leads = link.rank < link.pairs;
	link.peer = (link.rank + link.pairs) % ranks;
	return link;
}

bool sweep_run(const struct sweep *sweep, const struct options *options,
	       MPI_Comm comm)
{
	const struct trial trial = {
		.sweep = sweep,
		.options = options,
		.link = pair_up(comm, options->window),
		.passed = true,
	};

	if (trial.link.rank == 0)
		print_header(&trial);
	for (int64_t size = options->min_size; size <= options->max_size;
	     size = size ? 2 * size : 1)
		if (!run_size(trial, (int)size))
			return false;
	return true;
}
