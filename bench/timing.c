// SPDX-License-Identifier: BSD-3-Clause
/* Time budgets, loops on many threads, medians, and standing in for work. */
#include "bench/timing.h"

#include "bench/job.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The most that a batch may grow, since a short one predicts the pace badly. */
#define GROWTH 8.0
/* An iteration this long needs no warm-up: one-time costs are negligible. */
#define LONG_SECONDS 2.0

struct runner {
	pthread_t thread;
	pthread_barrier_t *start;
	timed_loop *loop;
	void *state;
	int iterations;
	double seconds;
};

static double least(double a, double b)
{
	return a < b ? a : b;
}

double timing_within(double budget, timed_loop *loop, void *state,
		     MPI_Comm comm)
{
	double wanted = 1;
	int count = 1;

	/* The first batch connects, registers and faults pages in. */
	for (bool warm = false;; warm = true) {
		const double start = MPI_Wtime();
		const double seconds = loop(state, count);
		double pace = (MPI_Wtime() - start) / count;

		MPI_Allreduce(MPI_IN_PLACE, &pace, 1, MPI_DOUBLE, MPI_MAX,
			      comm);
		/* The best pace so far: one stall must not end the search. */
		if (pace * wanted < budget)
			wanted = least(budget / pace, INT_MAX);
		if ((warm || pace > LONG_SECONDS) && 2.0 * count >= wanted)
			return seconds / count;
		count = (int)least(count * GROWTH, wanted);
	}
}

static void *run_thread(void *argument)
{
	struct runner *runner = argument;

	pthread_barrier_wait(runner->start);
	runner->seconds = runner->loop(runner->state, runner->iterations);
	return NULL;
}

double timing_in_threads(timed_loop *loop, void *states, size_t size, int count,
			 int iterations)
{
	struct runner *runners;
	pthread_barrier_t start;
	double seconds = 0;

	if (count == 1)
		return loop(states, iterations);
	runners = job_alloc(count, sizeof(*runners));
	pthread_barrier_init(&start, NULL, count);
	for (int i = 0; i < count; i++) {
		int err;

		runners[i] = (struct runner){
			.start = &start,
			.loop = loop,
			.state = (char *)states + i * size,
			.iterations = iterations,
		};
		err = pthread_create(&runners[i].thread, NULL, run_thread,
				     &runners[i]);
		if (err)
			job_fail("cannot start thread %d: %s; ask for fewer "
				 "with -T",
				 i + 1, strerror(err));
	}
	for (int i = 0; i < count; i++) {
		pthread_join(runners[i].thread, NULL);
		seconds += runners[i].seconds;
	}
	pthread_barrier_destroy(&start);
	free(runners);
	return seconds / count;
}

static int compare_doubles(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

double timing_median(double *values, int count)
{
	qsort(values, count, sizeof(*values), compare_doubles);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void timing_compute(double seconds)
{
	const double end = MPI_Wtime() + seconds;

	while (MPI_Wtime() < end)
		continue;
}
