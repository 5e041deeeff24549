// SPDX-License-Identifier: BSD-3-Clause
/* The noise tests: how often a rank that never blocks loses its core. */
#include "bench/job.h"
#include "bench/table.h"
#include "bench/timing.h"

#include <errno.h>
#include <sys/resource.h>
#include <time.h>

#define DEFAULT_MS 2000
/* The launcher and the library's threads stay busy a little past MPI_Init. */
#define SETTLING_SHARE 0.2

static void poll_for(double seconds)
{
	const double end = MPI_Wtime() + seconds;
	int found;

	while (MPI_Wtime() < end)
		MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found,
			   MPI_STATUS_IGNORE);
}

static long preemptions(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nivcsw;
}

static void sleep_for(double seconds)
{
	struct timespec left = { .tv_sec = (time_t)seconds };

	left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
	while (nanosleep(&left, &left) && errno == EINTR)
		continue;
}

/*
 * Rank 0 counts. The others sleep, so that the system's own tasks find a free
 * core and are not blamed on the library.
 */
static bool run_noise(void (*occupy)(double seconds),
		      const struct options *options, MPI_Comm comm)
{
	static const char *const columns[MAX_COLUMNS] = { "Preemptions/s" };
	const double seconds =
		(options->budget_ms ? options->budget_ms : DEFAULT_MS) / 1e3;
	double figures[MAX_COLUMNS] = { 0 };
	int rank, ranks;
	long before;

	MPI_Comm_rank(comm, &rank);
	MPI_Comm_size(comm, &ranks);
	/* This also makes connections, which a library may tend by a timer. */
	MPI_Barrier(comm);
	if (rank) {
		/* Past the count, which the next call would disturb. */
		sleep_for(seconds * (1 + 2 * SETTLING_SHARE));
		return true;
	}
	occupy(seconds * SETTLING_SHARE);
	before = preemptions();
	occupy(seconds);
	figures[0] = (double)(preemptions() - before) / seconds;

	job_print_title(options);
	table_print_header(options, "Ranks", columns);
	table_print_row(options, ranks, columns, figures, true);
	return true;
}

static bool run_poll_noise(const struct options *options, MPI_Comm comm)
{
	return run_noise(poll_for, options, comm);
}

static bool run_compute_noise(const struct options *options, MPI_Comm comm)
{
	return run_noise(timing_compute, options, comm);
}

const struct test poll_noise_test = {
	.name = "poll-noise",
	.summary = "preemptions a second of a rank that polls (any ranks)",
	.title = "Polling Noise",
	.ranks = ANY_RANKS,
	.length = TIMED,
	.no_data = true,
	.run = run_poll_noise,
};

const struct test compute_noise_test = {
	.name = "compute-noise",
	.summary = "the same of one that only computes (any ranks)",
	.title = "Computing Noise",
	.ranks = ANY_RANKS,
	.length = TIMED,
	.no_data = true,
	.run = run_compute_noise,
};
