// SPDX-License-Identifier: BSD-3-Clause
/* Completing requests, and keeping alive what a pending request needs. */
#include "tests/mpi/message.h"

/* A receive of each length, then a null and an inactive request. */
enum {
	NULL_SLOT = LENGTHS,
	INACTIVE_SLOT,
	SLOTS
};

/*
 * Every completion call, in the form of MPI_Testsome: return how many requests
 * completed, or MPI_UNDEFINED if none was active.
 */
typedef int complete_fn(MPI_Request *requests, int *slots,
			MPI_Status *statuses);

static void check_empty(const MPI_Status *status)
{
	CHECK_STATUS(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
}

static int wait_some(MPI_Request *requests, int *slots, MPI_Status *statuses)
{
	int count;

	MPI_Waitsome(SLOTS, requests, &count, slots, statuses);
	CHECK(count != 0);
	return count;
}

static int test_some(MPI_Request *requests, int *slots, MPI_Status *statuses)
{
	int count;

	MPI_Testsome(SLOTS, requests, &count, slots, statuses);
	return count;
}

static int count_one(int slot, const MPI_Status *status)
{
	if (slot != MPI_UNDEFINED)
		return 1;
	check_empty(status);
	return MPI_UNDEFINED;
}

static int wait_any(MPI_Request *requests, int *slots, MPI_Status *statuses)
{
	MPI_Waitany(SLOTS, requests, slots, statuses);
	return count_one(*slots, statuses);
}

static int test_any(MPI_Request *requests, int *slots, MPI_Status *statuses)
{
	int done;

	MPI_Testany(SLOTS, requests, slots, &done, statuses);
	return done ? count_one(*slots, statuses) : 0;
}

static int count_all(bool active, int *slots, const MPI_Status *statuses)
{
	for (int slot = active ? NULL_SLOT : 0; slot < SLOTS; slot++)
		check_empty(&statuses[slot]);
	for (int slot = 0; slot < LENGTHS; slot++)
		slots[slot] = slot;
	return active ? LENGTHS : MPI_UNDEFINED;
}

static int wait_all(MPI_Request *requests, int *slots, MPI_Status *statuses)
{
	bool active = requests[0] != MPI_REQUEST_NULL;

	MPI_Waitall(SLOTS, requests, statuses);
	return count_all(active, slots, statuses);
}

static int test_all(MPI_Request *requests, int *slots, MPI_Status *statuses)
{
	bool active = requests[0] != MPI_REQUEST_NULL;
	int done;

	MPI_Testall(SLOTS, requests, &done, statuses);
	if (done)
		return count_all(active, slots, statuses);
	for (int slot = 0; slot < LENGTHS; slot++)
		CHECK(requests[slot] != MPI_REQUEST_NULL);
	return 0;
}

static void receive_with(complete_fn *complete)
{
	struct message in[LENGTHS];
	MPI_Request requests[SLOTS];
	MPI_Status statuses[SLOTS];
	int slots[SLOTS], count, total = 0;

	for (int i = 0; i < LENGTHS; i++) {
		in[i] = message_irecv(lengths[i], 0, i, WORLD);
		requests[i] = in[i].request;
	}
	requests[NULL_SLOT] = MPI_REQUEST_NULL;
	MPI_Recv_init(NULL, 0, MPI_BYTE, 0, 0, WORLD, &requests[INACTIVE_SLOT]);
	notify(0);

	while ((count = complete(requests, slots, statuses)) != MPI_UNDEFINED) {
		for (int i = 0; i < count; i++) {
			CHECK(slots[i] < LENGTHS && in[slots[i]].data);
			CHECK(requests[slots[i]] == MPI_REQUEST_NULL);
			message_finish(&in[slots[i]], &statuses[i]);
		}
		total += count;
	}
	CHECK_EQ(total, LENGTHS);
	MPI_Request_free(&requests[INACTIVE_SLOT]);
}

static void complete_with(complete_fn *complete)
{
	if (rank == 0) {
		await(1);
		for (int i = LENGTHS - 1; i >= 0; i--) {
			message_send(lengths[i], 1, i, WORLD);
			pause_ms(i % 2);
		}
	} else if (rank == 1) {
		receive_with(complete);
	}
}

static void waitany_and_testany(void)
{
	complete_with(wait_any);
	complete_with(test_any);
}

static void waitsome_and_testsome(void)
{
	complete_with(wait_some);
	complete_with(test_some);
}

static void waitall_and_testall(void)
{
	complete_with(wait_all);
	complete_with(test_all);
}

static void null_and_inactive(void)
{
	MPI_Request requests[] = { MPI_REQUEST_NULL, MPI_REQUEST_NULL };

	MPI_Send_init(NULL, 0, MPI_BYTE, 0, 0, WORLD, &requests[1]);
	for (int i = 0; i < COUNT(requests); i++) {
		MPI_Status waited = { 0 }, tested = { 0 };
		int done;

		MPI_Wait(&requests[i], &waited);
		check_empty(&waited);
		MPI_Test(&requests[i], &done, &tested);
		CHECK(done);
		check_empty(&tested);
	}
	MPI_Waitall(0, NULL, MPI_STATUSES_IGNORE);
	MPI_Request_free(&requests[1]);
}

/* Sends that finish at once may share one request, which must bear it. */
static void waitall_of_mixed_kinds(void)
{
	enum {
		SENDS = 20,
		BARRIER = SENDS,
		REQUESTS
	};
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	struct message out[SENDS], in[SENDS];
	MPI_Request requests[REQUESTS];

	for (int i = 0; i < SENDS; i++) {
		in[i] = message_irecv(i, previous, i, WORLD);
		out[i] = message_isend(i, next, i, WORLD);
		requests[i] = out[i].request;
	}
	MPI_Ibarrier(WORLD, &requests[BARRIER]);
	MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < REQUESTS; i++)
		CHECK(requests[i] == MPI_REQUEST_NULL);
	for (int i = 0; i < SENDS; i++)
		message_finish(&out[i], NULL);
	message_wait_all(in, SENDS);
}

static int query_task(void *frees, MPI_Status *status)
{
	CHECK_EQ(*(int *)frees, 0);
	status->MPI_SOURCE = 11;
	status->MPI_TAG = 22;
	MPI_Status_set_cancelled(status, false);
	return MPI_Status_set_elements(status, MPI_BYTE, 33);
}

static int free_task(void *frees)
{
	++*(int *)frees;
	return MPI_SUCCESS;
}

static int cancel_task(void *frees, int complete)
{
	(void)frees;
	(void)complete;
	FAIL("nobody cancelled this request");
}

/* A PML that replaces the wait functions has to serve these too. */
static void generalized(void)
{
	for (int call = 0; call < 4; call++) {
		MPI_Request requests[] = { MPI_REQUEST_NULL, MPI_REQUEST_NULL };
		MPI_Status statuses[COUNT(requests)];
		int slots[COUNT(requests)], count, frees = 0;

		MPI_Grequest_start(query_task, free_task, cancel_task, &frees,
				   &requests[0]);
		CHECK(!is_complete(requests[0]));
		MPI_Grequest_complete(requests[0]);
		if (call == 0)
			MPI_Wait(requests, statuses);
		else if (call == 1)
			MPI_Waitall(2, requests, statuses);
		else if (call == 2)
			MPI_Waitany(2, requests, slots, statuses);
		else
			MPI_Waitsome(2, requests, &count, slots, statuses);
		CHECK_STATUS(&statuses[0], 11, 22, 33);
		CHECK(requests[0] == MPI_REQUEST_NULL);
		CHECK_EQ(frees, 1);
	}
}

static void communicator_freed_while_pending(void)
{
	for (int i = 0; i < LENGTHS; i++) {
		int len = lengths[i];
		struct message pending;
		MPI_Comm comm, successor;

		MPI_Comm_dup(WORLD, &comm);
		if (rank == i % 2) {
			pending = rank == 0 ? message_isend(len, 1, i, comm)
					    : message_irecv(len, 0, i, comm);
			MPI_Comm_free(&comm);
		}
		/* This one must not inherit the context that is still busy. */
		MPI_Comm_dup(WORLD, &successor);
		if (rank == i % 2)
			message_wait(&pending);
		else if (rank == 0)
			message_send(len, 1, i, comm);
		else if (rank == 1)
			message_recv(len, 0, i, comm);
		CHECK(!has_message(successor));
		MPI_Comm_free(&successor);
		if (comm != MPI_COMM_NULL)
			MPI_Comm_free(&comm);
	}
}

/* The two halves of @len bytes, the second first. */
static MPI_Datatype swapped_halves(int len)
{
	const int starts[] = { len / 2, 0 };
	MPI_Datatype type;

	MPI_Type_create_indexed_block(2, len / 2, starts, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	return type;
}

static void datatype_freed_while_pending(void)
{
	for (int i = 1; rank < 2 && i < LENGTHS; i++) {
		int len = lengths[i] / 2 * 2;
		MPI_Datatype type = swapped_halves(len), successor;
		struct message message =
			rank == 0 ? message_out(len, i) : message_in(len, 0, i);

		if (rank == 0)
			MPI_Ssend_init(message.data, 1, type, 1, i, WORLD,
				       &message.request);
		else
			MPI_Irecv(message.data, 1, type, 0, i, WORLD,
				  &message.request);
		MPI_Type_free(&type);
		/* Likely to reuse the memory of a type freed too early. */
		successor = swapped_halves(2);

		if (rank == 0) {
			await(1);
			MPI_Start(&message.request);
			MPI_Wait(&message.request, MPI_STATUS_IGNORE);
			MPI_Request_free(&message.request);
		} else {
			notify(0);
		}
		message_wait(&message);
		MPI_Type_free(&successor);
	}
}

/*
 * The same context id comes back with the ranks in another order, and a fast
 * rank sends on it before a slow one has finished creating it.
 */
static void context_reuse(void)
{
	for (int round = 0; round < 60; round++) {
		int len = lengths[round % (LENGTHS - 1)];
		struct message out;
		MPI_Comm comm;
		int me;

		if (round % 3 == 0)
			MPI_Comm_dup(WORLD, &comm);
		else
			MPI_Comm_split(WORLD, 0, (rank + round) % ranks, &comm);
		me = rank_in(comm);
		out = message_isend(len, (me + 1) % ranks, round, comm);
		message_recv(len, (me + ranks - 1) % ranks, round, comm);
		message_wait(&out);
		CHECK(!has_message(comm));
		MPI_Comm_free(&comm);
	}
}

static const struct test_case cases[] = {
	CASE(waitany_and_testany),
	CASE(waitsome_and_testsome),
	CASE(waitall_and_testall),
	CASE(null_and_inactive),
	CASE(waitall_of_mixed_kinds),
	CASE(generalized),
	CASE(communicator_freed_while_pending),
	CASE(datatype_freed_while_pending),
	CASE(context_reuse),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
