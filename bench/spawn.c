// SPDX-License-Identifier: BSD-3-Clause
/* The spawn test: the time to spawn, merge, exchange and disconnect. */
#include "bench/job.h"
#include "bench/timing.h"

#include <stdio.h>
#include <stdlib.h>

#define TAG 1

/* The parent sends @number, and the child answers with its complement. */
static bool exchange(MPI_Comm merged, bool child, long number)
{
	long answer = number;

	if (child) {
		MPI_Recv(&number, 1, MPI_LONG, 0, TAG, merged,
			 MPI_STATUS_IGNORE);
		answer = ~number;
		MPI_Send(&answer, 1, MPI_LONG, 0, TAG, merged);
	} else {
		MPI_Sendrecv(&number, 1, MPI_LONG, 1, TAG, &answer, 1, MPI_LONG,
			     1, TAG, merged, MPI_STATUS_IGNORE);
	}
	if (answer != ~number)
		fprintf(stderr,
			PROGRAM ": wrong data: the child answered %ld, not "
				"%ld\n",
			answer, ~number);
	return answer == ~number;
}

static bool cycle(const struct options *options, long number)
{
	struct family family;
	bool passed;

	family_join(&family, options);
	passed = exchange(family.merged, job_is_child(), number);
	family_leave(&family);
	return passed;
}

static double mean(const double *values, int count)
{
	double sum = 0;

	for (int i = 0; i < count; i++)
		sum += values[i];
	return sum / count;
}

/* Comparing the first and last tenth shows whether cycles get slower. */
static void print_summary(double *ms, int cycles)
{
	int tenth = cycles < 10 ? 1 : cycles / 10;
	double first = mean(ms, tenth);
	double last = mean(ms + cycles - tenth, tenth);
	double median = timing_median(ms, cycles);

	puts("# Time per cycle (ms)");
	printf("%-10s%10s%10s%10s%10s%14s%14s\n", "# Cycles", "Mean", "Median",
	       "Min", "Max", "First tenth", "Last tenth");
	printf("%-10d%10.2f%10.2f%10.2f%10.2f%14.2f%14.2f\n", cycles,
	       mean(ms, cycles), median, ms[0], ms[cycles - 1], first, last);
}

static bool run_spawn(const struct options *options, MPI_Comm comm)
{
	struct repeats repeats = options->small;
	bool passed = true;
	double *ms;

	(void)comm;
	if (job_is_child())
		return cycle(options, 0);

	job_print_title(options);
	fflush(stdout);
	ms = job_alloc(repeats.timed, sizeof(*ms));
	for (int i = -repeats.warmup; passed && i < repeats.timed; i++) {
		double start = MPI_Wtime();

		passed = cycle(options, i);
		if (i >= 0)
			ms[i] = (MPI_Wtime() - start) * 1e3;
	}
	if (passed)
		print_summary(ms, repeats.timed);
	free(ms);
	return passed;
}

const struct test spawn_test = {
	.name = "spawn",
	.summary = "cycles of spawn, merge, exchange, disconnect (1 rank)",
	.title = "Spawn",
	.ranks = ONE_RANK,
	.length = COUNTED,
	.small = { .warmup = 2, .timed = 50 },
	.run = run_spawn,
};
