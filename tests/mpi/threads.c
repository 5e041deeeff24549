// SPDX-License-Identifier: BSD-3-Clause
/* MPI_THREAD_MULTIPLE: threads that send, receive and sleep side by side. */
#include "tests/mpi/message.h"

#include <pthread.h>
#include <stdatomic.h>

#include "tests/tasks.h"

#define THREADS 4
/* Long enough for a waiting thread to stop spinning and go to sleep. */
#define DOZE_MS 50

struct thread {
	pthread_t handle;
	void (*body)(int id);
	int id;
};

static void *thread_main(void *arg)
{
	const struct thread *thread = arg;

	note("thread %d", thread->id);
	thread->body(thread->id);
	return NULL;
}

/* Ranks 0 and 1 each run @count threads. */
static void run_threads(int count, void (*body)(int id))
{
	struct thread threads[THREADS];

	if (rank > 1)
		return;
	for (int id = 0; id < count; id++) {
		threads[id] = (struct thread){ .body = body, .id = id };
		CHECK_EQ(pthread_create(&threads[id].handle, NULL, thread_main,
					&threads[id]),
			 0);
	}
	for (int id = 0; id < count; id++)
		CHECK_EQ(pthread_join(threads[id].handle, NULL), 0);
}

/* Mostly short, and unique to @index so that a swap shows. */
static int mixed_length(int index)
{
	return index +
	       (index % 29 == 7 ? LARGE : lengths[index % (LENGTHS - 1)]);
}

static void ping_pong_thread(int id)
{
	for (int i = 0; i < 30; i++) {
		if (rank == id % 2)
			message_send(mixed_length(i), !rank, id, WORLD);
		message_recv(mixed_length(i), !rank, id, WORLD);
		if (rank != id % 2)
			message_send(mixed_length(i), !rank, id, WORLD);
	}
}

static void ping_pongs(void)
{
	run_threads(THREADS, ping_pong_thread);
}

static void window_thread(int id)
{
	struct message messages[64];
	MPI_Request requests[COUNT(messages)];
	MPI_Status statuses[COUNT(messages)];

	for (int round = 0; round < 5; round++) {
		for (int i = 0; i < COUNT(messages); i++) {
			int len = mixed_length(round + i / 2);

			messages[i] =
				i % 2 ? message_isend(len, !rank, id, WORLD)
				      : message_irecv(len, !rank, id, WORLD);
			requests[i] = messages[i].request;
		}
		MPI_Waitall(COUNT(requests), requests, statuses);
		for (int i = 0; i < COUNT(messages); i++)
			message_finish(&messages[i], &statuses[i]);
	}
}

static void windows_keep_order(void)
{
	run_threads(THREADS, window_thread);
}

#define ITEMS 120

static atomic_int consumed[ITEMS];

/* Each consumer takes an equal share, whichever messages those are. */
static void consumer_thread(int id)
{
	int last = -1;

	(void)id;
	for (int i = 0; i < ITEMS / THREADS; i++) {
		struct message in;
		MPI_Message handle;
		MPI_Status status;

		MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &handle,
			   &status);
		CHECK(status.MPI_TAG > last && status.MPI_TAG < ITEMS);
		last = status.MPI_TAG;
		in = message_in(mixed_length(last), 0, last);
		MPI_Mrecv(in.data, in.len, MPI_BYTE, &handle, &status);
		message_finish(&in, &status);
		consumed[last]++;
	}
}

static void mprobe_consumers(void)
{
	for (int tag = 0; rank == 0 && tag < ITEMS; tag++)
		message_send(mixed_length(tag), 1, tag, WORLD);
	if (rank != 1)
		return;
	run_threads(THREADS, consumer_thread);
	for (int tag = 0; tag < ITEMS; tag++)
		CHECK_EQ(atomic_exchange(&consumed[tag], 0), 1);
}

/* No network event wakes these sleepers; the other thread has to. */
static void self_send_thread(int id)
{
	if (id == 0) {
		message_recv(SMALL, rank, 0, WORLD);
		MPI_Probe(rank, 1, WORLD, MPI_STATUS_IGNORE);
		pause_ms(DOZE_MS);
		message_recv(LARGE, rank, 1, WORLD);
	} else {
		pause_ms(DOZE_MS);
		message_send(SMALL, rank, 0, WORLD);
		pause_ms(DOZE_MS);
		message_send(LARGE, rank, 1, WORLD);
	}
}

static void woken_by_self_send(void)
{
	run_threads(2, self_send_thread);
}

static MPI_Request doomed;

static void cancel_thread(int id)
{
	MPI_Request request = doomed;
	MPI_Status status;

	if (id == 0) {
		MPI_Wait(&request, &status);
		CHECK(was_cancelled(&status));
	} else {
		pause_ms(DOZE_MS);
		MPI_Cancel(&request);
	}
}

static void woken_by_cancel(void)
{
	if (rank > 1)
		return;
	/* Persistent, so that the wait cannot free it under the cancel. */
	MPI_Recv_init(NULL, 0, MPI_BYTE, !rank, 0, WORLD, &doomed);
	MPI_Start(&doomed);
	run_threads(2, cancel_thread);
	MPI_Request_free(&doomed);
}

/* Each thread blocks in a different call, and says when it has woken. */
static void sleeper_thread(int id)
{
	int len = id % 2 ? LARGE : SMALL;

	if (id == 0)
		MPI_Probe(0, id, WORLD, MPI_STATUS_IGNORE);
	if (id < 2) {
		message_recv(len, 0, id, WORLD);
	} else {
		struct message in = message_irecv(len, 0, id, WORLD);
		MPI_Status status;
		int index;

		if (id == 2)
			MPI_Waitany(1, &in.request, &index, &status);
		else
			MPI_Waitall(1, &in.request, &status);
		message_finish(&in, &status);
	}
	message_send(SMALL, 0, id, WORLD);
}

/* One at a time, so that whoever polls for the others must hand over. */
static void sleepers_woken_in_turn(void)
{
	for (int pass = 0; pass < 2; pass++) {
		if (rank == 1)
			run_threads(THREADS, sleeper_thread);
		for (int i = 0; rank == 0 && i < THREADS; i++) {
			int id = pass ? THREADS - 1 - i : i;

			pause_ms(DOZE_MS);
			message_send(id % 2 ? LARGE : SMALL, 1, id, WORLD);
			message_recv(SMALL, 1, id, WORLD);
		}
	}
}

static MPI_Comm thread_comms[THREADS];

static void dup_thread(int id)
{
	for (int round = 0; round < 5; round++) {
		MPI_Comm comm;

		MPI_Comm_dup(thread_comms[id], &comm);
		/* One tag for all, so only the context keeps threads apart. */
		message_swap(mixed_length(round * THREADS + id), !rank, 0,
			     comm);
		MPI_Comm_free(&comm);
	}
}

static void concurrent_dup(void)
{
	for (int id = 0; id < THREADS; id++)
		MPI_Comm_split(WORLD, rank < 2, rank, &thread_comms[id]);
	run_threads(THREADS, dup_thread);
	for (int id = 0; id < THREADS; id++)
		MPI_Comm_free(&thread_comms[id]);
}

static MPI_Comm doomed_comm;
static MPI_Datatype doomed_type;

/* MPI lets a pending call finish after its handles are freed. */
static void free_under_receive_thread(int id)
{
	static _Atomic pid_t receiver;
	MPI_Datatype decoy;
	int words[4] = { 0 };
	MPI_Status status;

	if (id == 0) {
		receiver = gettid();
		MPI_Recv(words, 1, doomed_type, 0, 1, doomed_comm, &status);
		CHECK_STATUS(&status, 0, 1, 2 * sizeof(int));
		CHECK(words[0] == 7 && !words[1] && !words[2] && words[3] == 9);
		return;
	}
	while (!receiver)
		pause_ms(1);
	/* It wakes every 10 ms once its receive is posted. */
	task_await_sleeps(receiver, 20);
	MPI_Type_free(&doomed_type);
	MPI_Comm_free(&doomed_comm);
	/* It would take the place of a type that was freed too soon. */
	MPI_Type_vector(2, 1, 2, MPI_INT, &decoy);
	MPI_Type_commit(&decoy);
	notify(0);
	await(0);
	MPI_Type_free(&decoy);
}

static void handles_freed_under_a_receive(void)
{
	static const int words[] = { 7, 9 };

	MPI_Comm_dup(WORLD, &doomed_comm);
	if (rank == 1) {
		MPI_Type_vector(2, 1, 3, MPI_INT, &doomed_type);
		MPI_Type_commit(&doomed_type);
		run_threads(2, free_under_receive_thread);
		return;
	}
	if (rank == 0) {
		await(1);
		MPI_Ssend(words, 2, MPI_INT, 1, 1, doomed_comm);
		notify(1);
	}
	MPI_Comm_free(&doomed_comm);
}

static const struct test_case cases[] = {
	CASE(ping_pongs),
	CASE(windows_keep_order),
	CASE(mprobe_consumers),
	CASE(woken_by_self_send),
	CASE(woken_by_cancel),
	CASE(sleepers_woken_in_turn),
	CASE(concurrent_dup),
	CASE(handles_freed_under_a_receive),
	{ 0 },
};

const struct suite suite = {
	.min_ranks = 2,
	.threaded = true,
	.cases = cases,
};
