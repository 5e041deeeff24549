// SPDX-License-Identifier: BSD-3-Clause
/*
 * 8-byte messages from rank 0 to rank 1 of one node, for callgrind to count
 * counted(). The ranks take turns through a shared word, so that no counted
 * call waits for the other rank, or for the adapter. Prints how many messages
 * were counted.
 */
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
	WINDOW = 32,
	WARM_UP = 3000,
	MESSAGES = 6400,
};

/* Null except on the verbs double: waits until what was posted has arrived. */
void hca_settle(void) __attribute__((weak));

static double words[WINDOW];
static MPI_Request requests[WINDOW];
static atomic_int *turn;
static int rank;

static void wait_all(void)
{
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
}

static void send_window(void)
{
	for (int i = 0; i < WINDOW; i++)
		MPI_Isend(&words[i], 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD,
			  &requests[i]);
	wait_all();
}

static void post_receives(void)
{
	for (int i = 0; i < WINDOW; i++)
		MPI_Irecv(&words[i], 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD,
			  &requests[i]);
}

static void send_one(void)
{
	MPI_Send(words, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
}

static void receive_one(void)
{
	MPI_Recv(words, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void counted(void (*act)(void))
{
	act();
}

static void step(int actor, void (*act)(void), bool warm)
{
	/* Volatile, so that the function keeps its name and its call. */
	static void (*const volatile count)(void (*)(void)) = counted;
	static int steps;

	if (rank == actor) {
		while (*turn != steps)
			;
		if (warm)
			count(act);
		else
			act();
		if (hca_settle)
			hca_settle();
		++*turn;
	}
	steps++;
}

static void exchange(bool windowed)
{
	const int each = windowed ? WINDOW : 1;

	for (int sent = -WARM_UP / each * each; sent < MESSAGES; sent += each) {
		if (windowed)
			step(1, post_receives, sent >= 0);
		step(0, windowed ? send_window : send_one, sent >= 0);
		step(1, windowed ? wait_all : receive_one, sent >= 0);
	}
}

int main(int argc, char **argv)
{
	MPI_Aint size;
	MPI_Win win;
	int unit;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Win_allocate_shared(rank ? 0 : sizeof(*turn), 1, MPI_INFO_NULL,
				MPI_COMM_WORLD, &turn, &win);
	MPI_Win_shared_query(win, 0, &size, &unit, &turn);
	*turn = 0;
	/* Transports set up their fast paths only after some traffic. */
	for (int i = 0; i < WARM_UP; i++)
		MPI_Barrier(MPI_COMM_WORLD);
	exchange(argc > 1 && !strcmp(argv[1], "window"));
	if (!rank)
		printf("%d\n", MESSAGES);
	MPI_Win_free(&win);
	MPI_Finalize();
	return 0;
}
