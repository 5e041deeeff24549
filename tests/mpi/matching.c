// SPDX-License-Identifier: BSD-3-Clause
/* Which receive gets which message: order, wildcards, tags and contexts. */
#include "tests/mpi/message.h"

#include "bench/pattern.h"

#include <stdlib.h>

#define SCRIPT_LENGTH 120
#define CROWD 3000

/*
 * Messages from rank 1 and the receives that rank 0 posts for them. With one
 * sender, MPI fixes which gets which, however the two sides interleave.
 */
struct script {
	struct {
		int len, tag;
		bool taken;
	} sends[SCRIPT_LENGTH];
	struct {
		int source, tag;
		int gets; /* an index into the sends */
	} receives[SCRIPT_LENGTH];
};

static int draw(uint64_t *state, int choices)
{
	*state = pattern_mix(*state, 0);
	return (int)((*state >> 32) % choices);
}

/* The first message from @start on, wrapping, that a receive of @tag gets. */
static int first_match(const struct script *script, int start, int tag)
{
	int i = start;

	while (script->sends[i].taken ||
	       (tag != MPI_ANY_TAG && tag != script->sends[i].tag))
		i = (i + 1) % SCRIPT_LENGTH;
	return i;
}

static struct script write_script(uint64_t seed, int tags, bool wildcards)
{
	struct script script = { 0 };

	for (int i = 0; i < SCRIPT_LENGTH; i++) {
		/* Adding the index makes each message of a tag unique. */
		script.sends[i].len =
			i + (i % 40 == 5 ? LARGE
					 : lengths[draw(&seed, LENGTHS - 1)]);
		script.sends[i].tag = draw(&seed, tags);
	}
	for (int i = 0; i < SCRIPT_LENGTH; i++) {
		int some = first_match(&script, draw(&seed, SCRIPT_LENGTH),
				       MPI_ANY_TAG);
		bool any_source = wildcards && draw(&seed, 2);
		bool any_tag = wildcards && draw(&seed, 2);
		int tag = any_tag ? MPI_ANY_TAG : script.sends[some].tag;
		int gets = first_match(&script, 0, tag);

		script.receives[i].source = any_source ? MPI_ANY_SOURCE : 1;
		script.receives[i].tag = tag;
		script.receives[i].gets = gets;
		script.sends[gets].taken = true;
	}
	return script;
}

/* The first @early receives are posted before any send, the rest after all. */
static void play_script(const struct script *script, int early)
{
	struct message messages[SCRIPT_LENGTH];

	if (rank == 1) {
		await(0);
		for (int i = 0; i < SCRIPT_LENGTH; i++)
			messages[i] =
				message_isend(script->sends[i].len, 0,
					      script->sends[i].tag, WORLD);
		notify(0);
		message_wait_all(messages, SCRIPT_LENGTH);
		return;
	}
	for (int i = 0; i < SCRIPT_LENGTH; i++) {
		int gets = script->receives[i].gets;
		struct message *in = &messages[i];

		if (i == early) {
			notify(1);
			await(1);
		}
		*in = message_in(script->sends[gets].len, 1,
				 script->sends[gets].tag);
		MPI_Irecv(in->data, in->len, MPI_BYTE,
			  script->receives[i].source, script->receives[i].tag,
			  WORLD, &in->request);
	}
	message_wait_all(messages, SCRIPT_LENGTH);
}

static void play_scripts(int tags, bool wildcards)
{
	static const int early[] = { 0, SCRIPT_LENGTH / 2, SCRIPT_LENGTH - 1 };

	for (int seed = 0; rank < 2 && seed < 2 * COUNT(early); seed++) {
		struct script script = write_script(seed, tags, wildcards);

		note("script %d", seed);
		play_script(&script, early[seed % COUNT(early)]);
	}
}

static void order_of_mixed_sizes(void)
{
	play_scripts(1, false);
}

static void order_within_tags(void)
{
	play_scripts(5, false);
}

static void wildcards_among_exact_receives(void)
{
	play_scripts(5, true);
}

/* Blocking calls often take a short cut, which must not jump the queue. */
static void blocking_after_nonblocking(void)
{
	struct message queued[LENGTHS];

	for (int i = 0; rank < 2 && i < LENGTHS; i++)
		queued[i] = rank == 0 ? message_isend(lengths[i], 1, 0, WORLD)
				      : message_irecv(lengths[i], 0, 0, WORLD);
	if (rank == 0)
		message_send(SMALL, 1, 0, WORLD);
	else if (rank == 1)
		message_recv(SMALL, 0, 0, WORLD);
	if (rank < 2)
		message_wait_all(queued, LENGTHS);
}

static void receive_from_anyone(int len, int each)
{
	int *received = allocate(ranks, sizeof(*received));

	for (int i = 0; i < each * (ranks - 1); i++) {
		struct message in = message_in(len, MPI_ANY_SOURCE, 0);
		MPI_Status status;

		MPI_Recv(in.data, len, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG,
			 WORLD, &status);
		in.source = status.MPI_SOURCE;
		CHECK(in.source > 0 && in.source < ranks);
		in.tag = in.source * each + received[in.source]++;
		message_finish(&in, &status);
	}
	free(received);
}

static void any_source_keeps_each_order(void)
{
	for (int i = 0; i < LENGTHS; i++) {
		int each = lengths[i] < LARGE ? 50 : 4;

		if (rank == 0)
			receive_from_anyone(lengths[i], each);
		for (int n = 0; rank > 0 && n < each; n++)
			message_send(lengths[i], 0, rank * each + n, WORLD);
		MPI_Barrier(WORLD);
	}
}

/* Rank 1's message is there first, but the receive names rank 2. */
static void sources_kept_apart(void)
{
	for (int i = 0; i < LENGTHS; i++) {
		if (rank == 0) {
			struct message in;

			MPI_Probe(1, i, WORLD, MPI_STATUS_IGNORE);
			in = message_irecv(lengths[i] + 2, 2, i, WORLD);
			notify(2);
			message_wait(&in);
			message_recv(lengths[i] + 1, 1, i, WORLD);
		} else if (rank <= 2) {
			if (rank == 2)
				await(0);
			message_send(lengths[i] + rank, 0, i, WORLD);
		}
	}
}

static void communicators_kept_apart(void)
{
	struct message out[40];
	MPI_Comm comms[COUNT(out)];

	for (int i = 0; i < COUNT(comms); i++)
		MPI_Comm_dup(WORLD, &comms[i]);
	if (rank == 0) {
		for (int i = 0; i < COUNT(comms); i++)
			out[i] = message_isend(i * KIB, 1, 0, comms[i]);
		message_wait_all(out, COUNT(out));
	}
	for (int i = COUNT(comms) - 1; i >= 0; i--) {
		if (rank == 1)
			message_recv(i * KIB, 0, 0, comms[i]);
		MPI_Comm_free(&comms[i]);
	}
}

/* Open MPI's collectives use the same communicator, with negative tags. */
static void any_tag_spares_collectives(void)
{
	struct message in = message_in(SMALL, (rank + ranks - 1) % ranks, 3);
	MPI_Request barrier;
	int sum = 1;

	MPI_Ibarrier(WORLD, &barrier);
	do
		CHECK(!has_message(WORLD));
	while (!is_complete(barrier));
	MPI_Wait(&barrier, MPI_STATUS_IGNORE);

	MPI_Irecv(in.data, in.len, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
		  &in.request);
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
	CHECK_EQ(sum, ranks);
	CHECK(!is_complete(in.request));
	MPI_Barrier(WORLD);

	message_send(SMALL, (rank + 1) % ranks, 3, WORLD);
	message_wait(&in);
}

/* Tags one bit away from the largest collide if that bit is not matched. */
static void every_tag_bit_counts(void)
{
	struct message out[32];
	int tags[COUNT(out)], count = 0;
	int *upper, found;

	MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &upper, &found);
	CHECK(found && *upper >= 32767);
	for (int bit = 0; bit < 31; bit++)
		if (*upper & (1 << bit))
			tags[count++] = *upper ^ (1 << bit);
	tags[count++] = *upper;

	if (rank == 0) {
		for (int i = 0; i < count; i++)
			out[i] = message_isend(SMALL, 1, tags[i], WORLD);
		message_wait_all(out, count);
	}
	while (rank == 1 && count--)
		message_recv(SMALL, 0, tags[count], WORLD);
}

static int crowd_length(int tag)
{
	return tag % 100 == 0 ? 70 * KIB : tag % 500;
}

static void posted_matched_last_first(void)
{
	struct message *in = allocate(CROWD, sizeof(*in));

	if (rank == 0) {
		for (int tag = 0; tag < CROWD; tag++)
			in[tag] =
				message_irecv(crowd_length(tag), 1, tag, WORLD);
		notify(1);
		message_wait_all(in, CROWD);
	} else if (rank == 1) {
		await(0);
		for (int tag = CROWD - 1; tag >= 0; tag--)
			message_send(crowd_length(tag), 0, tag, WORLD);
	}
	free(in);
}

static void unexpected_matched_last_first(void)
{
	struct message *out = allocate(CROWD, sizeof(*out));

	if (rank == 0) {
		for (int tag = CROWD - 1; tag >= 0; tag--)
			for (int peer = 1; peer < ranks; peer++)
				message_recv(crowd_length(tag), peer, tag,
					     WORLD);
	} else {
		for (int tag = 0; tag < CROWD; tag++)
			out[tag] =
				message_isend(crowd_length(tag), 0, tag, WORLD);
		message_wait_all(out, CROWD);
	}
	free(out);
}

/* Both sides run out of credits and buffers before either receives. */
static void flood_both_ways(void)
{
	struct message *out = allocate(CROWD, sizeof(*out));

	if (rank < 2) {
		for (int i = 0; i < CROWD; i++)
			out[i] = message_isend(i, !rank, 0, WORLD);
		for (int i = 0; i < CROWD; i++)
			message_recv(i, !rank, 0, WORLD);
		message_wait_all(out, CROWD);
	}
	free(out);
}

static const struct test_case cases[] = {
	CASE(order_of_mixed_sizes),
	CASE(order_within_tags),
	CASE(wildcards_among_exact_receives),
	CASE(blocking_after_nonblocking),
	CASE(any_source_keeps_each_order),
	CASE(sources_kept_apart),
	CASE(communicators_kept_apart),
	CASE(any_tag_spares_collectives),
	CASE(every_tag_bit_counts),
	CASE(posted_matched_last_first),
	CASE(unexpected_matched_last_first),
	CASE(flood_both_ways),
	{ 0 },
};

const struct suite suite = { .min_ranks = 3, .cases = cases };
