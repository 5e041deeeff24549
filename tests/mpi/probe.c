// SPDX-License-Identifier: BSD-3-Clause
/* Looking at messages before receiving them: probes and matched probes. */
#include "tests/mpi/message.h"

/* Rank 0 sends one message of each length, tagged with its index. */
static void send_each_length(void)
{
	struct message out[LENGTHS];

	for (int i = 0; i < LENGTHS; i++)
		out[i] = message_isend(lengths[i], 1, i, WORLD);
	message_wait_all(out, LENGTHS);
}

static void receive_matched(MPI_Message *handle, int len, int source, int tag)
{
	struct message in = message_in(len, source, tag);
	MPI_Status status;

	MPI_Mrecv(in.data, len + GUARD, MPI_BYTE, handle, &status);
	CHECK(*handle == MPI_MESSAGE_NULL);
	message_finish(&in, &status);
}

static void probe_leaves_the_message(void)
{
	MPI_Status status;

	if (rank == 0)
		send_each_length();
	for (int i = LENGTHS - 1; rank == 1 && i >= 0; i--) {
		MPI_Probe(0, i, WORLD, &status);
		CHECK_STATUS(&status, 0, i, lengths[i]);
		MPI_Probe(MPI_ANY_SOURCE, i, WORLD, &status);
		CHECK_STATUS(&status, 0, i, lengths[i]);
		/* With no tag to go by, it finds the oldest. */
		MPI_Probe(0, MPI_ANY_TAG, WORLD, &status);
		CHECK_STATUS(&status, 0, 0, lengths[0]);
		message_recv(lengths[i], 0, i, WORLD);
	}
}

/* Polling alone must make progress. */
static void iprobe_finds_only_matches(void)
{
	MPI_Status status;
	int found;

	if (rank == 0)
		send_each_length();
	for (int i = 0; rank == 1 && i < LENGTHS; i++) {
		do
			MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found,
				   &status);
		while (!found);
		CHECK_STATUS(&status, 0, i, lengths[i]);

		MPI_Iprobe(0, LENGTHS, WORLD, &found, &status);
		CHECK(!found);
		MPI_Iprobe(1, i, WORLD, &found, &status);
		CHECK(!found);
		CHECK(!has_message(MPI_COMM_SELF));
		message_recv(lengths[i], 0, i, WORLD);
	}
}

static void probe_skips_what_a_receive_took(void)
{
	if (rank == 0) {
		await(1);
		send_each_length();
	} else if (rank == 1) {
		struct message in = message_irecv(lengths[0], 0, 0, WORLD);
		MPI_Status status;

		notify(0);
		for (int i = 1; i < LENGTHS; i++) {
			MPI_Probe(0, MPI_ANY_TAG, WORLD, &status);
			CHECK_STATUS(&status, 0, i, lengths[i]);
			message_recv(lengths[i], 0, i, WORLD);
		}
		message_wait(&in);
	}
}

static void mprobe_takes_the_message(void)
{
	MPI_Message handles[LENGTHS];
	MPI_Status status;

	if (rank == 0)
		send_each_length();
	if (rank != 1)
		return;
	for (int i = 0; i < LENGTHS; i++) {
		MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &handles[i],
			   &status);
		CHECK_STATUS(&status, 0, i, lengths[i]);
	}
	CHECK(!has_message(WORLD));
	for (int i = LENGTHS - 1; i >= 0; i--)
		receive_matched(&handles[i], lengths[i], 0, i);
}

static void improbe_and_imrecv(void)
{
	struct message in[LENGTHS];
	MPI_Message handle;
	MPI_Status status;
	int found;

	if (rank == 0)
		send_each_length();
	if (rank != 1)
		return;
	for (int i = LENGTHS - 1; i >= 0; i--) {
		do
			MPI_Improbe(0, i, WORLD, &found, &handle, &status);
		while (!found);
		CHECK_STATUS(&status, 0, i, lengths[i]);

		in[i] = message_in(lengths[i], 0, i);
		MPI_Imrecv(in[i].data, lengths[i], MPI_BYTE, &handle,
			   &in[i].request);
		CHECK(handle == MPI_MESSAGE_NULL);
		MPI_Improbe(0, i, WORLD, &found, &handle, &status);
		CHECK(!found);
	}
	message_wait_all(in, LENGTHS);
}

/* The receive starts with MPI_Mrecv, so the send cannot complete before. */
static void mprobe_of_synchronous_send(void)
{
	for (int i = 0; i < LENGTHS; i++) {
		if (rank == 0) {
			struct message out = message_out(lengths[i], i);

			MPI_Issend(out.data, out.len, MPI_BYTE, 1, i, WORLD,
				   &out.request);
			await(1);
			CHECK(!is_complete(out.request));
			notify(1);
			message_wait(&out);
		} else if (rank == 1) {
			MPI_Message handle;

			MPI_Mprobe(0, i, WORLD, &handle, MPI_STATUS_IGNORE);
			notify(0);
			await(0);
			receive_matched(&handle, lengths[i], 0, i);
		}
	}
}

static void mprobe_of_self_send(void)
{
	for (int i = 0; i < LENGTHS; i++) {
		struct message out = message_isend(lengths[i], rank, i, WORLD);
		MPI_Message handle;
		MPI_Status status;

		MPI_Mprobe(rank, MPI_ANY_TAG, WORLD, &handle, &status);
		CHECK_STATUS(&status, rank, i, lengths[i]);
		receive_matched(&handle, lengths[i], rank, i);
		message_wait(&out);
	}
}

static void mprobe_of_null_process(void)
{
	MPI_Message handle;
	MPI_Status status;

	MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &handle, &status);
	CHECK(handle == MPI_MESSAGE_NO_PROC);
	MPI_Mrecv(NULL, 0, MPI_BYTE, &handle, &status);
	CHECK_STATUS(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
}

static const struct test_case cases[] = {
	CASE(probe_leaves_the_message),
	CASE(iprobe_finds_only_matches),
	CASE(probe_skips_what_a_receive_took),
	CASE(mprobe_takes_the_message),
	CASE(improbe_and_imrecv),
	CASE(mprobe_of_synchronous_send),
	CASE(mprobe_of_self_send),
	CASE(mprobe_of_null_process),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
