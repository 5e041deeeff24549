// SPDX-License-Identifier: BSD-3-Clause
/*
 * A manager spawns a pool of workers, and gives the next task to whichever is
 * free. This is plain MPI: only the launcher knows of weft.
 *
 *	weftrun -np 1 --oversubscribe ./pool
 */
#include <mpi.h>
#include <stdio.h>

enum {
	WORKERS = 3,
	TASKS = 100,
};

enum tag {
	TASK,
	RESULT,
	STOP,
};

static void work(MPI_Comm manager)
{
	for (;;) {
		MPI_Status status;
		long number;

		MPI_Recv(&number, 1, MPI_LONG, 0, MPI_ANY_TAG, manager,
			 &status);
		if (status.MPI_TAG == STOP)
			return;
		number *= number;
		MPI_Send(&number, 1, MPI_LONG, 0, RESULT, manager);
	}
}

/* Send task @number, or STOP if none is left. Return: 1 for a task, else 0. */
static int assign(MPI_Comm pool, int worker, long number)
{
	const enum tag tag = number <= TASKS ? TASK : STOP;

	MPI_Send(&number, 1, MPI_LONG, worker, tag, pool);
	return tag == TASK;
}

static void manage(MPI_Comm pool)
{
	long next = 1, sum = 0;
	int busy = 0;

	for (int worker = 0; worker < WORKERS; worker++)
		busy += assign(pool, worker, next++);
	while (busy) {
		MPI_Status status;
		long square;

		MPI_Recv(&square, 1, MPI_LONG, MPI_ANY_SOURCE, RESULT, pool,
			 &status);
		sum += square;
		busy += assign(pool, status.MPI_SOURCE, next++) - 1;
	}
	printf("the squares of 1 to %d add up to %ld\n", TASKS, sum);
}

int main(int argc, char **argv)
{
	MPI_Comm others;

	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&others);
	if (others == MPI_COMM_NULL) {
		MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, WORKERS, MPI_INFO_NULL,
			       0, MPI_COMM_SELF, &others, MPI_ERRCODES_IGNORE);
		manage(others);
	} else {
		work(others);
	}
	MPI_Comm_disconnect(&others);
	MPI_Finalize();
	return 0;
}
