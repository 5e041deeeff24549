// SPDX-License-Identifier: BSD-3-Clause
/* Cancelling: either the operation happens or the cancel does, never both. */
#include "tests/mpi/message.h"

static bool cancel_and_wait(MPI_Request *request, MPI_Status *status)
{
	MPI_Cancel(request);
	MPI_Wait(request, status);
	return was_cancelled(status);
}

static void cancel_unmatched(struct message *in)
{
	MPI_Status status;

	CHECK(cancel_and_wait(&in->request, &status));
	CHECK(message_is_blank(in));
}

/* The message must go to the next receive, not to a cancelled one. */
static void unmatched_receive(void)
{
	for (int i = 0; i < LENGTHS; i++) {
		if (rank == 0) {
			await(1);
			message_send(lengths[i], 1, i, WORLD);
		} else if (rank == 1) {
			struct message any = message_in(lengths[i], 0, i);
			struct message exact, kept;

			MPI_Irecv(any.data, any.len, MPI_BYTE, MPI_ANY_SOURCE,
				  MPI_ANY_TAG, WORLD, &any.request);
			exact = message_irecv(lengths[i], 0, i, WORLD);
			kept = message_irecv(lengths[i], 0, i, WORLD);
			cancel_unmatched(&exact);
			cancel_unmatched(&any);
			notify(0);
			message_wait(&kept);
			message_free(&exact);
			message_free(&any);
		}
	}
}

/* Each restart must forget that the round before was cancelled. */
static void persistent_receive(void)
{
	for (int i = 0; i < 3 * LENGTHS && rank == 0; i++) {
		await(1);
		message_send(lengths[i / 3], 1, 0, WORLD);
	}
	for (int i = 0; i < LENGTHS && rank == 1; i++) {
		struct message in = message_in(lengths[i], 0, 0);
		MPI_Status status;

		MPI_Recv_init(in.data, in.len, MPI_BYTE, 0, 0, WORLD,
			      &in.request);
		for (int round = 0; round < 3; round++) {
			message_reset(&in, 0);
			MPI_Start(&in.request);
			cancel_unmatched(&in);

			MPI_Start(&in.request);
			notify(0);
			MPI_Wait(&in.request, &status);
			message_check(&in, &status);
		}
		MPI_Request_free(&in.request);
		message_free(&in);
	}
}

/* Once a later message has passed this receive, it is too late to cancel. */
static void matched_receive(void)
{
	for (int i = 0; i < LENGTHS; i++) {
		if (rank == 0) {
			struct message out =
				message_isend(lengths[i], 1, i, WORLD);

			message_send(SMALL, 1, i, WORLD);
			message_wait(&out);
		} else if (rank == 1) {
			struct message in =
				message_irecv(lengths[i], 0, i, WORLD);
			MPI_Status status;

			message_recv(SMALL, 0, i, WORLD);
			CHECK(!cancel_and_wait(&in.request, &status));
			message_finish(&in, &status);
		}
	}
}

static void race_one_receive(int len, int tag)
{
	struct message in = message_irecv(len, 0, tag, WORLD);
	MPI_Status status;

	notify(0);
	for (int polls = tag; polls > 0 && !is_complete(in.request); polls--)
		;
	if (cancel_and_wait(&in.request, &status)) {
		CHECK(message_is_blank(&in));
		MPI_Recv(in.data, len, MPI_BYTE, 0, tag, WORLD, &status);
	}
	message_finish(&in, &status);
}

static void receive_racing_its_message(void)
{
	for (int tag = 0; tag < 100; tag++) {
		int len = lengths[tag % (LENGTHS - 1)];

		if (rank == 0) {
			await(1);
			message_send(len, 1, tag, WORLD);
		} else if (rank == 1) {
			race_one_receive(len, tag);
		}
	}
}

static void cancel_send(int len, int tag, bool synchronous)
{
	struct message out = message_out(len, tag);
	MPI_Status status;
	bool cancelled;

	(synchronous ? MPI_Issend : MPI_Isend)(out.data, len, MPI_BYTE, 1, tag,
					       WORLD, &out.request);
	MPI_Cancel(&out.request);
	/* A send that was not cancelled may need its receive to complete. */
	notify(1);
	MPI_Wait(&out.request, &status);
	cancelled = was_cancelled(&status);
	MPI_Send(&cancelled, 1, MPI_C_BOOL, 1, tag + 1, WORLD);
	message_finish(&out, NULL);
}

static void receive_unless_cancelled(int len, int tag)
{
	struct message in;
	bool cancelled;

	await(0);
	in = message_irecv(len, 0, tag, WORLD);
	MPI_Recv(&cancelled, 1, MPI_C_BOOL, 0, tag + 1, WORLD,
		 MPI_STATUS_IGNORE);
	if (cancelled) {
		cancel_unmatched(&in);
		message_free(&in);
	} else {
		message_wait(&in);
	}
}

static void send_either_way(void)
{
	for (int i = 0; i < 2 * LENGTHS; i++) {
		if (rank == 0)
			cancel_send(lengths[i / 2], 2 * i, i % 2);
		else if (rank == 1)
			receive_unless_cancelled(lengths[i / 2], 2 * i);
	}
}

static const struct test_case cases[] = {
	CASE(unmatched_receive), CASE(persistent_receive),
	CASE(matched_receive),	 CASE(receive_racing_its_message),
	CASE(send_either_way),	 { 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
