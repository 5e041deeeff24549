// SPDX-License-Identifier: BSD-3-Clause
/* Standard sends of every size, between any two ranks and from any memory. */
#include "tests/mpi/message.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/*
 * A transport changes protocol at a power of two, or where its header and the
 * payload together reach one.
 */
static void for_each_size(void (*transfer)(int len, int tag))
{
	static const int offsets[] = { -41, -40, -17, -16, -1, 0, 1 };
	int tag = 0;

	for (int power = 1; power <= 8 * BULK; power *= 2)
		for (int i = 0; i < COUNT(offsets); i++)
			if (power + offsets[i] >= 0)
				transfer(power + offsets[i], tag++);
	transfer(9 * BULK, tag);
}

static void transfer_as(enum arrival arrival, int len, int tag)
{
	note("%d bytes, %s", len, arrival_names[arrival]);
	if (rank == 0) {
		await(1);
		message_send(len, 1, tag, WORLD);
	} else if (rank == 1) {
		message_recv_as(arrival, len, 0, tag);
	}
}

static void transfer_expected(int len, int tag)
{
	transfer_as(EXPECTED, len, tag);
}

static void transfer_unexpected(int len, int tag)
{
	transfer_as(UNEXPECTED, len, tag);
}

static void transfer_to_self(int len, int tag)
{
	struct message in = message_irecv(len, rank, tag, WORLD);

	note("%d bytes", len);
	message_send(len, rank, tag, WORLD);
	message_wait(&in);
	message_swap(len, 0, tag, MPI_COMM_SELF);
}

static void sizes_expected(void)
{
	for_each_size(transfer_expected);
}

static void sizes_unexpected(void)
{
	for_each_size(transfer_unexpected);
}

/* Not on rank 0, where a rank mistaken for another would go unnoticed. */
static void sizes_to_self(void)
{
	if (rank == 1)
		for_each_size(transfer_to_self);
}

/* Inline and packed formats have their limits at no particular length. */
static void every_short_length(void)
{
	for (int len = 0; len <= 300; len++)
		transfer_as(len % ARRIVALS, len, len);
}

static void alignments(void)
{
	for (int tag = 0; tag < 72; tag++)
		transfer_as(tag % ARRIVALS, MEDIUM + tag, tag);
}

static void all_pairs_at_once(void)
{
	struct message *out = allocate(ranks, sizeof(*out));

	for (int i = 0; i < LENGTHS; i++) {
		for (int peer = 0; peer < ranks; peer++)
			out[peer] = message_isend(lengths[i], peer,
						  rank * ranks + peer, WORLD);
		for (int peer = 0; peer < ranks; peer++)
			message_recv(lengths[i], peer, peer * ranks + rank,
				     WORLD);
		message_wait_all(out, ranks);
	}
	free(out);
}

/* Map fresh pages, in place of those at @address unless that is NULL. */
static void *map_pages(void *address, size_t len)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
	void *pages = mmap(address, len, PROT_READ | PROT_WRITE, flags, -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

/* Such memory cannot be registered with write access. */
static void read_only_source(void)
{
	for (int i = 1; i < LENGTHS; i++) {
		int len = lengths[i];

		if (rank == 0) {
			struct message out = message_out(len, i);
			void *pages = map_pages(NULL, len);

			memcpy(pages, out.data, len);
			CHECK_EQ(mprotect(pages, len, PROT_READ), 0);
			MPI_Send(pages, len, MPI_BYTE, 1, i, WORLD);
			munmap(pages, len);
			message_free(&out);
		} else if (rank == 1) {
			message_recv(len, 0, i, WORLD);
		}
	}
}

/* A cached registration would still point at the pages of the last round. */
static void remapped_buffers(void)
{
	const int len = LARGE;
	void *pages = NULL;
	MPI_Status status;

	for (int tag = 0; tag < 4; tag++) {
		struct message out = message_out(len, tag);

		pages = map_pages(pages, len);
		if (rank == 0) {
			memcpy(pages, out.data, len);
			MPI_Send(pages, len, MPI_BYTE, 1, tag, WORLD);
		} else if (rank == 1) {
			MPI_Recv(pages, len, MPI_BYTE, 0, tag, WORLD, &status);
			CHECK_STATUS(&status, 0, tag, len);
			CHECK(memcmp(pages, out.data, len) == 0);
		}
		message_free(&out);
	}
	munmap(pages, len);
}

static void null_process(void)
{
	struct message in = message_in(SMALL, MPI_PROC_NULL, 1);
	MPI_Status status;

	message_send(LARGE, MPI_PROC_NULL, 1, WORLD);
	MPI_Recv(in.data, in.len, MPI_BYTE, MPI_PROC_NULL, 1, WORLD, &status);
	CHECK_STATUS(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);

	MPI_Irecv(in.data, in.len, MPI_BYTE, MPI_PROC_NULL, 1, WORLD,
		  &in.request);
	MPI_Wait(&in.request, &status);
	CHECK_STATUS(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);

	MPI_Recv_init(in.data, in.len, MPI_BYTE, MPI_PROC_NULL, 1, WORLD,
		      &in.request);
	MPI_Start(&in.request);
	MPI_Wait(&in.request, MPI_STATUS_IGNORE);
	MPI_Request_free(&in.request);

	MPI_Probe(MPI_PROC_NULL, 1, WORLD, &status);
	CHECK_STATUS(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
	CHECK(message_is_blank(&in));
	message_free(&in);
}

/* Each rank passes a message, tagged with its rank, to the next one. */
static void shift_around_ring(int len, bool replace)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	struct message out = message_out(len, rank);
	struct message in = message_in(len, previous, previous);
	MPI_Status status;

	if (replace) {
		memcpy(in.data, out.data, len);
		MPI_Sendrecv_replace(in.data, len, MPI_BYTE, next, rank,
				     previous, previous, WORLD, &status);
	} else {
		MPI_Sendrecv(out.data, len, MPI_BYTE, next, rank, in.data, len,
			     MPI_BYTE, previous, previous, WORLD, &status);
	}
	message_finish(&in, &status);
	message_finish(&out, NULL);
}

static void sendrecv(void)
{
	for (int i = 0; i < LENGTHS; i++)
		shift_around_ring(lengths[i], false);
}

static void sendrecv_replace(void)
{
	for (int i = 0; i < LENGTHS; i++)
		shift_around_ring(lengths[i], true);
}

static const struct test_case cases[] = {
	CASE(all_pairs_at_once),  CASE(sizes_expected),
	CASE(sizes_unexpected),	  CASE(sizes_to_self),
	CASE(every_short_length), CASE(alignments),
	CASE(read_only_source),	  CASE(remapped_buffers),
	CASE(null_process),	  CASE(sendrecv),
	CASE(sendrecv_replace),	  { 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
