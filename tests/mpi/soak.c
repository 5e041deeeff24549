// SPDX-License-Identifier: BSD-3-Clause
/* Time a long spawn loop at both of its ends. It runs on any PML. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/mpi/message.h"

static void visit(MPI_Comm other)
{
	message_swap(SMALL, 0, 1, other);
	message_swap(LARGE, 0, 2, other);
	MPI_Comm_disconnect(&other);
}

/* Return: the mean of a cycle, in microseconds. */
static long run(int cycles)
{
	const double start = MPI_Wtime();
	char program[PATH_MAX];

	CHECK(realpath("/proc/self/exe", program));
	for (int i = 0; i < cycles; i++) {
		MPI_Comm child;

		MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0,
			       MPI_COMM_SELF, &child, MPI_ERRCODES_IGNORE);
		visit(child);
	}
	return cycles ? (long)((MPI_Wtime() - start) * 1e6 / cycles) : 0;
}

/* cycles N */
static void cycles(char **args)
{
	const int count = args[0] ? (int)strtol(args[0], NULL, 10) : 0;
	const int end = count < 200 ? count / 2 : 100;
	long first;

	CHECK(count >= 2);
	first = run(end);
	run(count - 2 * end);
	printf("ends %d %ld %ld\n", end, first, run(end));
}

static void child(MPI_Comm parent, char **args)
{
	(void)args;
	visit(parent);
}

static const struct test_case cases[] = { CASE_WITH_ARGS(cycles), { 0 } };

const struct suite suite = { .min_ranks = 1, .child = child, .cases = cases };
