// SPDX-License-Identifier: BSD-3-Clause
/* A pending send can be cancelled until it has matched, and no longer. */
#include "tests/mpi/message.h"
#include "tests/mpi/probes.h"

enum {
	MANY = 200
};

/* The sends that stay pending without a receive. */
static const struct kind {
	const char *name;
	__typeof__(MPI_Isend) *start;
	bool is_long;
	bool persistent;
} kinds[] = {
	{ "long MPI_Isend", MPI_Isend, true, false },
	{ "short MPI_Issend", MPI_Issend, false, false },
	{ "long MPI_Issend", MPI_Issend, true, false },
	{ "long MPI_Send_init", MPI_Send_init, true, true },
	{ "short MPI_Ssend_init", MPI_Ssend_init, false, true },
};

static int len_of(const struct kind *kind)
{
	return kind->is_long ? 33 * KIB : SMALL;
}

static void start(const struct kind *kind, const struct message *out, int dest,
		  MPI_Request *request)
{
	kind->start(out->data, out->len, MPI_BYTE, dest, out->tag, WORLD,
		    request);
	if (kind->persistent)
		MPI_Start(request);
}

static void receive_replacement(const struct kind *kind)
{
	struct message in = message_in(len_of(kind), 0, 1);
	MPI_Status status;

	message_reset(&in, 1);
	MPI_Recv(in.data, in.len, MPI_BYTE, 0, 1, WORLD, &status);
	message_finish(&in, &status);
	CHECK(!has_message(WORLD));
}

/* Rank 0 cancels @count sends, after they have arrived if @late. */
static void cancel_all(const struct kind *kind, int dest, int count, bool late,
		       pid_t away)
{
	struct message out = message_out(len_of(kind), 1);
	MPI_Request requests[MANY];
	MPI_Status statuses[MANY];

	for (int i = 0; i < count; i++)
		start(kind, &out, dest, &requests[i]);
	if (late) {
		MPI_Request behind;

		MPI_Issend(NULL, 0, MPI_BYTE, dest, 2, WORLD, &behind);
		if (dest == rank)
			MPI_Recv(NULL, 0, MPI_BYTE, 0, 2, WORLD,
				 MPI_STATUS_IGNORE);
		MPI_Wait(&behind, MPI_STATUS_IGNORE);
	}
	for (int i = 0; i < count; i++)
		MPI_Cancel(&requests[i * 7 % count]);
	MPI_Waitall(count, requests, statuses);
	for (int i = 0; i < count; i++)
		CHECK(was_cancelled(&statuses[i]));
	if (away)
		release(away);
	else if (dest != rank)
		notify(dest);

	/* Other bytes under the same envelope, which is all that may arrive. */
	message_reset(&out, 1);
	if (kind->persistent)
		MPI_Start(&requests[0]);
	else
		start(kind, &out, dest, &requests[0]);
	if (dest == rank)
		receive_replacement(kind);
	MPI_Wait(&requests[0], statuses);
	CHECK(!was_cancelled(statuses));
	for (int i = 0; kind->persistent && i < count; i++)
		MPI_Request_free(&requests[i]);
	message_finish(&out, NULL);
}

/* @away is the receiver's process if that stays outside MPI, or else 0. */
static void cancel_each_kind(int dest, pid_t away)
{
	for (int i = 0; i < 4 * COUNT(kinds); i++) {
		const struct kind *kind = &kinds[i / 4];
		const int count = i & 1 ? MANY : 1;
		const bool late = i & 2;
		MPI_Request behind = MPI_REQUEST_NULL;

		note("%d times %s, %s", count, kind->name,
		     late ? "late" : "at once");
		MPI_Barrier(WORLD);
		if (rank == 0)
			cancel_all(kind, dest, count, late, away);
		if (rank == 0 || rank != dest)
			continue;
		if (late)
			MPI_Irecv(NULL, 0, MPI_BYTE, 0, 2, WORLD, &behind);
		if (away)
			stay_outside_mpi();
		else
			await(0);
		MPI_Wait(&behind, MPI_STATUS_IGNORE);
		receive_replacement(kind);
	}
}

static void to_another_rank(void)
{
	cancel_each_kind(1, 0);
}

static void to_self(void)
{
	cancel_each_kind(0, 0);
}

static void to_a_rank_outside_mpi(void)
{
	int pid = releasable_pid();

	MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD);
	cancel_each_kind(1, pid);
}

/* After a matched probe the send is still pending, so the cancel is tried. */
static void cancel_too_late(const struct kind *kind, int dest, bool claims)
{
	struct message out = message_out(len_of(kind), 1);
	struct message in = message_in(len_of(kind), 0, 1);
	MPI_Message claimed;
	MPI_Status status;

	note("%s to rank %d, %s", kind->name, dest,
	     claims ? "claimed" : "receive posted");
	if (rank == dest && !claims)
		MPI_Irecv(in.data, in.len, MPI_BYTE, 0, 1, WORLD, &in.request);
	if (rank == 0)
		start(kind, &out, dest, &out.request);
	if (rank == dest && claims)
		MPI_Mprobe(0, 1, WORLD, &claimed, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	if (rank == 0)
		MPI_Cancel(&out.request);
	MPI_Barrier(WORLD);
	if (rank == dest && claims)
		MPI_Imrecv(in.data, in.len, MPI_BYTE, &claimed, &in.request);
	if (rank == dest)
		message_wait(&in);
	else
		message_free(&in);
	if (rank == 0) {
		MPI_Wait(&out.request, &status);
		CHECK(!was_cancelled(&status));
		if (kind->persistent)
			MPI_Request_free(&out.request);
	}
	message_finish(&out, NULL);
}

static void matched_send_stays(void)
{
	for (int i = 0; i < 4 * COUNT(kinds); i++)
		cancel_too_late(&kinds[i / 4], i & 1, i & 2);
}

static const struct test_case cases[] = {
	CASE(to_another_rank),	  CASE(to_self), CASE(to_a_rank_outside_mpi),
	CASE(matched_send_stays), { 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
