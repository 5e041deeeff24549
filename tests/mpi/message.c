// SPDX-License-Identifier: BSD-3-Clause
/* Make, move and check the tests' messages. */
#include "tests/mpi/message.h"

#include "bench/pattern.h"

#include <stdlib.h>
#include <string.h>

/* Coprime, so that consecutive tags go through every pair of offsets. */
#define SEND_OFFSETS 8
#define RECV_OFFSETS 9

bool light;
int lengths[LENGTHS] = { 0, 5, 1000, 8 * KIB + 1 };

const char *const arrival_names[ARRIVALS] = { "expected", "unexpected" };

__attribute__((constructor)) static void choose_lengths(void)
{
	light = getenv("TEST_LIGHT");
	lengths[LENGTHS - 2] = MEDIUM + 7;
	lengths[LENGTHS - 1] = LARGE;
}

static uint64_t seed_of(const struct message *message)
{
	uint64_t seed = pattern_mix(0, message->len);

	return pattern_mix(pattern_mix(seed, message->tag), message->round);
}

static struct message create(struct message message, size_t offset)
{
	message.request = MPI_REQUEST_NULL;
	message.block = malloc(offset + GUARD + message.len + GUARD);
	CHECK(message.block);
	message.data = (unsigned char *)message.block + offset + GUARD;
	memset(message.data - GUARD, BLANK, GUARD);
	memset(message.data + message.len, BLANK, GUARD);
	message_reset(&message, 0);
	return message;
}

struct message message_out(int len, int tag)
{
	return create((struct message){ .len = len, .tag = tag },
		      tag % SEND_OFFSETS);
}

struct message message_in(int len, int source, int tag)
{
	struct message message = {
		.len = len,
		.tag = tag,
		.source = source,
		.incoming = true,
	};

	return create(message, tag % RECV_OFFSETS);
}

void message_reset(struct message *message, int round)
{
	message->round = round;
	if (message->incoming)
		memset(message->data, BLANK, message->len);
	else
		pattern_fill(message->data, message->len, seed_of(message));
}

bool is_blank(const void *bytes, size_t len)
{
	const unsigned char *first = bytes;

	return !len || (*first == BLANK && !memcmp(first, first + 1, len - 1));
}

bool message_is_blank(const struct message *message)
{
	return is_blank(message->data - GUARD, GUARD + message->len + GUARD);
}

void message_check(const struct message *message, const MPI_Status *status)
{
	size_t len = message->len;
	size_t bad = pattern_verify(message->data, len, seed_of(message));

	if (message->incoming)
		CHECK_STATUS(status, message->source, message->tag, len);
	if (bad < len)
		FAIL("byte %zu of %zu %s is wrong (tag %d, round %d)", bad, len,
		     message->incoming ? "received" : "sent", message->tag,
		     message->round);
	CHECK(is_blank(message->data - GUARD, GUARD));
	CHECK(is_blank(message->data + len, GUARD));
}

void message_free(struct message *message)
{
	/* Spoil the data for a transport that completed before reading it. */
	if (!message->incoming)
		explicit_bzero(message->data, message->len);
	free(message->block);
	message->block = message->data = NULL;
}

void message_finish(struct message *message, const MPI_Status *status)
{
	message_check(message, status);
	message_free(message);
}

void message_wait(struct message *message)
{
	MPI_Status status;

	MPI_Wait(&message->request, &status);
	CHECK(message->request == MPI_REQUEST_NULL);
	message_finish(message, &status);
}

void message_wait_all(struct message *messages, int count)
{
	for (int i = 0; i < count; i++)
		message_wait(&messages[i]);
}

struct message message_isend(int len, int dest, int tag, MPI_Comm comm)
{
	struct message out = message_out(len, tag);

	MPI_Isend(out.data, len, MPI_BYTE, dest, tag, comm, &out.request);
	return out;
}

struct message message_irecv(int len, int source, int tag, MPI_Comm comm)
{
	struct message in = message_in(len, source, tag);

	MPI_Irecv(in.data, len, MPI_BYTE, source, tag, comm, &in.request);
	return in;
}

void message_send(int len, int dest, int tag, MPI_Comm comm)
{
	struct message out = message_out(len, tag);

	MPI_Send(out.data, len, MPI_BYTE, dest, tag, comm);
	message_finish(&out, NULL);
}

void message_recv(int len, int source, int tag, MPI_Comm comm)
{
	struct message in = message_in(len, source, tag);
	MPI_Status status;

	MPI_Recv(in.data, len, MPI_BYTE, source, tag, comm, &status);
	message_finish(&in, &status);
}

void message_swap(int len, int peer, int tag, MPI_Comm comm)
{
	struct message out = message_isend(len, peer, tag, comm);

	message_recv(len, peer, tag, comm);
	message_wait(&out);
}

void before_receive(enum arrival arrival, int source, int tag)
{
	if (arrival == UNEXPECTED) {
		notify(source);
		MPI_Probe(source, tag, WORLD, MPI_STATUS_IGNORE);
	}
}

void after_receive(enum arrival arrival, int source)
{
	if (arrival == EXPECTED)
		notify(source);
}

void message_recv_as(enum arrival arrival, int len, int source, int tag)
{
	struct message in = message_in(len, source, tag);

	before_receive(arrival, source, tag);
	MPI_Irecv(in.data, len + GUARD, MPI_BYTE, source, tag, WORLD,
		  &in.request);
	after_receive(arrival, source);
	message_wait(&in);
}
