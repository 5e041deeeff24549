// SPDX-License-Identifier: BSD-3-Clause
/* weft-bench: check the command line and the job, then run one test. */
#include "bench/gpu.h"
#include "bench/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXIT_USAGE 2

/* Asks the launcher, not MPI, so that --help works where MPI cannot start. */
static bool is_first_process(void)
{
	const char *rank = getenv("PMIX_RANK");

	if (!rank)
		rank = getenv("PMI_RANK");
	return !rank || strcmp(rank, "0") == 0;
}

static int answer_without_mpi(const struct options *options)
{
	/*
	 * Only the first rank prints. The others exit with 0, or the launcher
	 * might kill it before it has.
	 */
	if (!is_first_process())
		return EXIT_SUCCESS;
	if (options->error[0]) {
		fprintf(stderr, PROGRAM ": %s\n", options->error);
		return EXIT_USAGE;
	}
	if (options->action == SHOW_HELP)
		options_print_help();
	else
		puts(PROGRAM " " PACKAGE_VERSION);
	return EXIT_SUCCESS;
}

/* Return what the test needs, or NULL if @count ranks will do. */
static const char *ranks_needed(const struct options *options, int count)
{
	if (options->spawned || options->test->ranks == ONE_RANK)
		return count == 1 ? NULL : "1 rank";
	if (options->test->ranks == ANY_RANKS)
		return NULL;
	if (options->test->ranks == TWO_RANKS)
		return count == 2 ? NULL : "2 ranks";
	return count % 2 == 0 ? NULL : "an even number of ranks";
}

static bool check_ranks(const struct options *options)
{
	const char *needed;
	int rank, count;

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &count);
	needed = ranks_needed(options, count);
	if (needed && rank == 0)
		fprintf(stderr,
			PROGRAM ": %s%s needs %s but has %d; start it with "
				"'mpirun -n %d'\n",
			options->test->name,
			options->spawned ? " --spawned" : "", needed, count,
			ranks_needed(options, 1) ? 2 : 1);
	return !needed;
}

static bool run_test(const struct options *options)
{
	struct family family;
	bool passed;

	if (!options->spawned)
		return options->test->run(options, MPI_COMM_WORLD);
	family_join(&family, options);
	passed = options->test->run(options, family.merged);
	family_leave(&family);
	return passed;
}

static bool start_mpi(const struct options *options, int *argc, char ***argv)
{
	int level;

	if (!options->threads)
		return MPI_Init(argc, argv) == MPI_SUCCESS;
	MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &level);
	if (level < MPI_THREAD_MULTIPLE && is_first_process())
		fputs(PROGRAM
		      ": this MPI lacks MPI_THREAD_MULTIPLE; leave out -T\n",
		      stderr);
	return level >= MPI_THREAD_MULTIPLE;
}

int main(int argc, char **argv)
{
	struct options options;
	int status = EXIT_USAGE;

	if (!options_parse(&options, argc, argv) || options.action != RUN_TEST)
		return answer_without_mpi(&options);

	if (strpbrk(options.places, "DM"))
		gpu_start();
	if (start_mpi(&options, &argc, &argv) && check_ranks(&options))
		status = run_test(&options) ? EXIT_SUCCESS : EXIT_FAILURE;
	fflush(stdout);
	MPI_Finalize();
	return status;
}
