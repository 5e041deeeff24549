// SPDX-License-Identifier: BSD-3-Clause
/*
 * Programs that rely on buffering. They need a small WEFT_UNEXPECTED_LIMIT.
 *
 * How much a path swallows depends on the path and on timing, so a flood goes
 * on until its sender has had to buffer, and its last message gives the count.
 */
#include "tests/mpi/message.h"
#include "tests/mpi/probes.h"

enum {
	RECEIVER,
	SENDER,
	THIRD
};

enum {
	FLOOD_TAG,
	LAST_TAG,
	OTHER_TAG
};

enum {
	/* One travels with its envelope past an XOFF, and one does not. */
	TINY = 8,
	SHORT = 1000,
	BUFFERED = 300,
};

static void send_next(struct message *out, int *sent, bool blocking)
{
	message_reset(out, (*sent)++);
	if (blocking) {
		MPI_Send(out->data, out->len, MPI_BYTE, RECEIVER, FLOOD_TAG,
			 WORLD);
		return;
	}
	MPI_Isend(out->data, out->len, MPI_BYTE, RECEIVER, FLOOD_TAG, WORLD,
		  &out->request);
	MPI_Wait(&out->request, MPI_STATUS_IGNORE);
}

/* Return: how many were sent. */
static int flood(int len, bool blocking, unsigned int buffered)
{
	const unsigned long long goal = counter("buffered") + buffered;
	struct message out = message_out(len, FLOOD_TAG);
	int sent = 0;

	while (sent % 50 || counter("buffered") < goal)
		send_next(&out, &sent, blocking);
	message_free(&out);
	return sent;
}

static void send_count(int sent)
{
	MPI_Send(&sent, 1, MPI_INT, RECEIVER, LAST_TAG, WORLD);
}

static int receive_count(void)
{
	int sent;

	MPI_Recv(&sent, 1, MPI_INT, SENDER, LAST_TAG, WORLD, MPI_STATUS_IGNORE);
	return sent;
}

static void receive_next(struct message *in, int *received)
{
	MPI_Status status;

	message_reset(in, (*received)++);
	MPI_Recv(in->data, in->len, MPI_BYTE, SENDER, FLOOD_TAG, WORLD,
		 &status);
	message_check(in, &status);
}

static void drain(int len, int count)
{
	struct message in = message_in(len, SENDER, FLOOD_TAG);

	for (int received = 0; received < count;)
		receive_next(&in, &received);
	message_free(&in);
}

/* The same, without asking for the count ahead of its turn. */
static void drain_in_order(int len)
{
	struct message in = message_in(len, SENDER, FLOOD_TAG);
	MPI_Status status;
	int received = 0;

	for (;;) {
		MPI_Probe(SENDER, MPI_ANY_TAG, WORLD, &status);
		if (status.MPI_TAG == LAST_TAG)
			break;
		receive_next(&in, &received);
	}
	CHECK_EQ(receive_count(), received);
	message_free(&in);
}

/* @receive gets all of a flood. The sender calls @after once that is sent. */
static void each_flood(void (*receive)(int len), void (*after)(void))
{
	counters_start();
	for (int i = 0; i < 4; i++) {
		const int len = i & 1 ? SHORT : TINY;

		note("%d bytes by %s", len, i & 2 ? "MPI_Send" : "MPI_Isend");
		MPI_Barrier(WORLD);
		if (rank == RECEIVER)
			receive(len);
		if (rank != SENDER)
			continue;
		send_count(flood(len, i & 2, BUFFERED));
		if (after)
			after();
	}
}

static void probe_and_sleep(int len)
{
	for (int found = false; !found; pause_ms(20))
		MPI_Iprobe(SENDER, LAST_TAG, WORLD, &found, MPI_STATUS_IGNORE);
	drain(len, receive_count());
}

static void receiver_sleeps_between_probes(void)
{
	each_flood(probe_and_sleep, NULL);
}

static void test_and_sleep(int len)
{
	MPI_Request request;
	int sent;

	MPI_Irecv(&sent, 1, MPI_INT, MPI_ANY_SOURCE, LAST_TAG, WORLD, &request);
	for (int done = false; !done; pause_ms(20))
		MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	drain(len, sent);
}

static void receiver_sleeps_between_tests(void)
{
	each_flood(test_and_sleep, NULL);
}

static MPI_Comm pair;

static void join_barrier(void)
{
	MPI_Barrier(pair);
}

static void drain_after_barrier(int len)
{
	join_barrier();
	drain_in_order(len);
}

static void receiver_is_in_a_barrier(void)
{
	MPI_Comm_split(WORLD, rank > SENDER, 0, &pair);
	each_flood(drain_after_barrier, join_barrier);
	MPI_Comm_free(&pair);
}

static MPI_Win window;
static MPI_Group other;
static int *word;

static void put_in_an_epoch(void)
{
	const int one = 1;

	MPI_Win_start(other, 0, window);
	MPI_Put(&one, 1, MPI_INT, RECEIVER, 0, 1, MPI_INT, window);
	MPI_Win_complete(window);
}

static void drain_after_epoch(int len)
{
	*word = 0;
	MPI_Win_post(other, 0, window);
	MPI_Win_wait(window);
	CHECK_EQ(*word, 1);
	drain_in_order(len);
}

static void receiver_waits_on_a_window(void)
{
	MPI_Group all;

	MPI_Comm_group(WORLD, &all);
	MPI_Group_incl(all, 1, &(int){ !rank }, &other);
	word = allocate(1, sizeof(*word));
	MPI_Win_create(word, sizeof(*word), 1, MPI_INFO_NULL, WORLD, &window);
	each_flood(drain_after_epoch, put_in_an_epoch);
	MPI_Win_free(&window);
	free(word);
	MPI_Group_free(&other);
	MPI_Group_free(&all);
}

static int receiver_pid;

static void share_pid(void)
{
	receiver_pid = releasable_pid();
	MPI_Bcast(&receiver_pid, 1, MPI_INT, RECEIVER, WORLD);
}

static void release_receiver(void)
{
	release(receiver_pid);
}

static void drain_once_released(int len)
{
	stay_outside_mpi();
	drain_in_order(len);
}

static void receiver_is_outside_mpi(void)
{
	share_pid();
	each_flood(drain_once_released, release_receiver);
}

/* It does not return, since the harness would wait for the receiver. */
static void sender_finalizes(void)
{
	share_pid();
	counters_start();
	if (rank == SENDER) {
		send_count(flood(SHORT, true, BUFFERED));
		release_receiver();
	} else if (rank == RECEIVER) {
		stay_outside_mpi();
		pause_ms(100);
		drain_in_order(SHORT);
		puts("received all");
	}
	MPI_Finalize();
	exit(EXIT_SUCCESS);
}

/* The third rank speaks only once the sender has buffered all this. */
static void wait_for_third_rank(int source)
{
	const int buffered = scaled(40000, 4000);
	const long long before = status_figure("VmRSS:");
	long long stored, growth;
	int sent;

	counters_start();
	MPI_Barrier(WORLD);
	if (rank == SENDER) {
		sent = flood(SHORT, true, buffered);
		MPI_Send(&sent, 1, MPI_INT, THIRD, OTHER_TAG, WORLD);
	} else if (rank == THIRD) {
		MPI_Recv(&sent, 1, MPI_INT, SENDER, OTHER_TAG, WORLD,
			 MPI_STATUS_IGNORE);
		MPI_Send(&sent, 1, MPI_INT, RECEIVER, OTHER_TAG, WORLD);
	} else if (rank == RECEIVER) {
		MPI_Recv(&sent, 1, MPI_INT, source, OTHER_TAG, WORLD,
			 MPI_STATUS_IGNORE);
		stored = (long long)counter("unexpected");
		growth = status_figure("VmRSS:") - before;
		printf("stored %lld of %d, and grew by %lld KiB\n", stored,
		       sent, growth / KIB);
		CHECK_EQ(counter("holds"), 1);
		/* Beside those of the flood, the barrier's may have counted. */
		CHECK(stored <= sent - buffered + ranks);
		/* What was on its way: TCP's buffers hold up to 10 MiB. */
		CHECK(stored * SHORT < 16 * MIB);
		CHECK(growth < 24 * MIB);
		drain(SHORT, sent);
	}
}

static void bounded_while_waiting_by_name(void)
{
	wait_for_third_rank(THIRD);
}

static void bounded_while_waiting_for_anyone(void)
{
	wait_for_third_rank(MPI_ANY_SOURCE);
}

/* Given WEFT_BUFFER_LIMIT, and a file that appears once weft has warned. */
static void at_the_buffer_limit(char **args)
{
	const unsigned long long limit = strtoull(args[0], NULL, 10);
	struct message out = message_out(SHORT, FLOOD_TAG);
	int sent = 0;

	counters_start();
	MPI_Barrier(WORLD);
	if (rank == RECEIVER) {
		while (access(args[1], F_OK))
			pause_ms(10);
		drain_in_order(SHORT);
	} else if (rank == SENDER) {
		for (;;) {
			const unsigned long long buffered = counter("buffered");

			if (!access(args[1], F_OK))
				break;
			CHECK(buffered * SHORT <= limit);
			send_next(&out, &sent, true);
		}
		for (int i = 0; i < BUFFERED; i++)
			send_next(&out, &sent, true);
		send_count(sent);
	}
	message_free(&out);
}

static const struct test_case cases[] = {
	CASE(receiver_sleeps_between_probes),
	CASE(receiver_sleeps_between_tests),
	CASE(receiver_is_in_a_barrier),
	CASE(receiver_waits_on_a_window),
	CASE(receiver_is_outside_mpi),
	CASE_BY_NAME(sender_finalizes),
	CASE_BY_NAME(bounded_while_waiting_by_name),
	CASE_BY_NAME(bounded_while_waiting_for_anyone),
	CASE_WITH_ARGS(at_the_buffer_limit),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
