// SPDX-License-Identifier: BSD-3-Clause
/* Partitioned sends, where the PML makes up for Open MPI 5.0's faults. */
#include "tests/mpi/harness.h"

/* 4.1 has no partitioned calls. */
#if OMPI_MAJOR_VERSION >= 5

enum {
	PARTS = 4,
	EACH = 5000,
	PEERS = 2,
};

static void send_rounds(bool progress_before_ready)
{
	static int data[PARTS * EACH];
	const int count = rank ? 1 : PEERS;
	MPI_Request requests[PEERS];

	for (int i = 0; i < count; i++) {
		if (rank)
			MPI_Precv_init(data, PARTS, EACH, MPI_INT, 0, 0, WORLD,
				       MPI_INFO_NULL, &requests[i]);
		else
			MPI_Psend_init(data, PARTS, EACH, MPI_INT, i + 1, 0,
				       WORLD, MPI_INFO_NULL, &requests[i]);
	}
	for (int round = 0; round < 5; round++) {
		for (int i = 0; i < COUNT(data); i++)
			data[i] = rank ? -1 : round + i;
		MPI_Startall(count, requests);
		for (int i = 0; !rank && i < count * PARTS; i++) {
			if (progress_before_ready)
				CHECK(!is_complete(requests[i / PARTS]));
			MPI_Pready(i % PARTS, requests[i / PARTS]);
		}
		MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
		for (int i = 0; i < COUNT(data); i++)
			CHECK_EQ(data[i], round + i);
	}
	for (int i = 0; i < count; i++)
		MPI_Request_free(&requests[i]);
}

static void started_together(void)
{
	send_rounds(false);
}

static void incomplete_until_ready(void)
{
	send_rounds(true);
}

static const struct test_case cases[] = {
	CASE(started_together),
	CASE(incomplete_until_ready),
	{ 0 },
};

const struct suite suite = { .min_ranks = PEERS + 1, .cases = cases };

#endif
