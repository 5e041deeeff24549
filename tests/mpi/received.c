// SPDX-License-Identifier: BSD-3-Clause
/* What holds for a send as soon as the program knows that it was received. */
#include <stdlib.h>

#include "tests/mpi/message.h"
#include "tests/mpi/probes.h"

enum {
	MANY = 300
};

enum test {
	TEST,
	GET_STATUS,
	TESTANY,
	TESTSOME,
	TESTALL,
	TESTS
};

typedef int isend_fn(const void *buf, int count, MPI_Datatype type, int dest,
		     int tag, MPI_Comm comm, MPI_Request *request);

/* One call must find the last of them, or all, complete. */
static bool passes(enum test test, MPI_Request *requests, int count)
{
	MPI_Request *last = &requests[count - 1];
	int flag, indices[MANY];

	switch (test) {
	case TEST:
		MPI_Test(last, &flag, MPI_STATUS_IGNORE);
		return flag;
	case GET_STATUS:
		return is_complete(*last);
	case TESTANY:
		MPI_Testany(1, last, indices, &flag, MPI_STATUS_IGNORE);
		return flag;
	case TESTSOME:
		MPI_Testsome(count, requests, &flag, indices,
			     MPI_STATUSES_IGNORE);
		return flag == count;
	default:
		MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE);
		return flag;
	}
}

static void send_to_self(isend_fn *isend, int len, int count, enum test test)
{
	char *out = allocate(len, 1), *in = allocate(len, 1);
	MPI_Request requests[MANY];

	note("%d times %d bytes, test %d", count, len, test);
	for (int i = 0; i < count; i++)
		isend(out, len, MPI_BYTE, rank, 1, WORLD, &requests[i]);
	if (isend == MPI_Ssend_init)
		MPI_Startall(count, requests);
	for (int i = 0; i < count; i++)
		MPI_Recv(in, len, MPI_BYTE, rank, 1, WORLD, MPI_STATUS_IGNORE);
	CHECK(passes(test, requests, count));
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; isend == MPI_Ssend_init && i < count; i++)
		MPI_Request_free(&requests[i]);
	free(in);
	free(out);
}

static void send_to_self_is_complete(void)
{
	isend_fn *const modes[] = { MPI_Isend, MPI_Issend, MPI_Ssend_init };

	for (int mode = 0; rank == 0 && mode < COUNT(modes); mode++) {
		for (int i = 0; i < LENGTHS * TESTS; i++) {
			const int len = lengths[i / TESTS];

			send_to_self(modes[mode], len, 1, i % TESTS);
			if (len <= MEDIUM)
				send_to_self(modes[mode], len, MANY, i % TESTS);
		}
	}
}

/*
 * Rank 0 fills its buffer, and makes no call until @receiver has taken all. It
 * hears of that by a signal, which overtakes any FIN.
 */
static void refill(int receiver, int len, int count)
{
	int room = count * (len + MPI_BSEND_OVERHEAD), pid = releasable_pid();
	char *data = allocate(count, len), *space = allocate(room, 1);

	note("%d times %d bytes to rank %d", count, len, receiver);
	MPI_Bcast(&pid, 1, MPI_INT, 0, WORLD);
	if (rank == 0) {
		MPI_Buffer_attach(space, room);
		for (int i = 0; i < count; i++)
			MPI_Bsend(data, len, MPI_BYTE, receiver, 1, WORLD);
	}
	if (rank == receiver) {
		for (int i = 0; i < count; i++)
			MPI_Recv(data, len, MPI_BYTE, 0, 1, WORLD,
				 MPI_STATUS_IGNORE);
		release(pid);
	}
	if (rank == 0) {
		stay_outside_mpi();
		MPI_Bsend(data, count * len, MPI_BYTE, receiver, 2, WORLD);
	}
	if (rank == receiver)
		MPI_Recv(data, count * len, MPI_BYTE, 0, 2, WORLD,
			 MPI_STATUS_IGNORE);
	if (rank == 0)
		MPI_Buffer_detach(&space, &room);
	free(space);
	free(data);
}

static void buffered_space_is_free(void)
{
	for (int receiver = 0; receiver < 2; receiver++) {
		refill(receiver, 1000, MANY);
		refill(receiver, MEDIUM, 100);
		refill(receiver, LARGE, 1);
	}
}

static const struct test_case cases[] = {
	CASE(send_to_self_is_complete),
	CASE(buffered_space_is_free),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
