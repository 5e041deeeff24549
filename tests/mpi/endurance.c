// SPDX-License-Identifier: BSD-3-Clause
/* Checked traffic for scripts that starve the adapter or break its links. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/mpi/message.h"

/* Each rank has one partner at a time, in a cycle, as in MPI_Alltoall. */
static void all_to_all(void)
{
	for (int round = 0; round < 3; round++) {
		for (int step = 1; step < ranks; step++) {
			const int len = round == 1 ? 70 * KIB : SMALL;
			struct message pair[] = {
				message_irecv(len,
					      (rank + ranks - step) % ranks,
					      step, WORLD),
				message_isend(len, (rank + step) % ranks, step,
					      WORLD),
			};

			message_wait_all(pair, 2);
		}
	}
}

/* All have one tag, so a message that is lost, late or repeated shows. */
static void exchange_burst(int round)
{
	const int sizes[] = { 8, 3000, 0, 600, 15000, 40, 300 * KIB };
	struct message messages[2 * COUNT(sizes)];

	for (int i = 0; i < COUNT(messages); i += 2) {
		struct message *in = &messages[i], *out = in + 1;

		*in = message_in(sizes[i / 2], 1 - rank, 1);
		*out = message_out(sizes[i / 2], 1);
		message_reset(in, round);
		message_reset(out, round);
		MPI_Irecv(in->data, in->len, MPI_BYTE, 1 - rank, 1, WORLD,
			  &in->request);
		MPI_Isend(out->data, out->len, MPI_BYTE, 1 - rank, 1, WORLD,
			  &out->request);
	}
	message_wait_all(messages, COUNT(messages));
}

/* Rank 0 prints a line for each round, until it finds the file args[0]. */
static void exchange_until(char **args)
{
	for (int round = 0, over = 0; !over; round++) {
		exchange_burst(round);
		if (!rank) {
			printf("round %d\n", round);
			fflush(stdout);
			over = !access(args[0], F_OK);
		}
		MPI_Bcast(&over, 1, MPI_INT, 0, WORLD);
	}
	CHECK(!has_message(WORLD));
}

static const struct test_case cases[] = {
	CASE(all_to_all),
	CASE_WITH_ARGS(exchange_until),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
