// SPDX-License-Identifier: BSD-3-Clause
/*
 * Derived datatypes. MPI_Pack and MPI_Unpack, which involve no transport, say
 * what each transfer must leave in memory, gaps and surroundings included.
 */
#include "tests/mpi/message.h"

#include <stdlib.h>
#include <string.h>

/* How one side describes its data. */
enum form {
	TYPED,
	PACKED,
	ABSOLUTE, /* by address, from MPI_BOTTOM */
};

struct transfer {
	MPI_Datatype type;
	int count;
	int tag;
	enum form sent_as, received_as;
	enum arrival arrival;
};

/* Memory, and the arguments that describe it to MPI. */
struct region {
	struct message memory;
	void *origin;
	int count;
	MPI_Datatype type;
};

static int bytes_of(MPI_Datatype type, int count)
{
	int size;

	MPI_Type_size(type, &size);
	return size * count;
}

/* Filled if there is no @source, else blank. */
static struct region region_create(const struct transfer *transfer,
				   enum form form, int source)
{
	struct region region = { .count = transfer->count };
	MPI_Datatype type = transfer->type;
	MPI_Aint lower, extent, first, span, address;

	if (form == PACKED) {
		region.count = bytes_of(type, region.count);
		type = MPI_PACKED;
	}
	MPI_Type_get_extent(type, &lower, &extent);
	MPI_Type_get_true_extent(type, &first, &span);
	span += (region.count - 1) * extent;
	region.memory = source == MPI_UNDEFINED
				? message_out(span, transfer->tag)
				: message_in(span, source, transfer->tag);
	region.origin = region.memory.data - first;
	region.type = type;

	if (form == ABSOLUTE) {
		MPI_Get_address(region.origin, &address);
		MPI_Type_create_hindexed_block(1, region.count, &address, type,
					       &region.type);
		MPI_Type_commit(&region.type);
		region.origin = MPI_BOTTOM;
		region.count = 1;
	}
	return region;
}

static void region_destroy(struct region *region)
{
	if (region->origin == MPI_BOTTOM)
		MPI_Type_free(&region->type);
	message_free(&region->memory);
}

static void check_region(const struct transfer *transfer,
			 const struct region *got, const MPI_Status *status)
{
	int source = got->memory.source;
	struct region from =
		region_create(transfer, transfer->sent_as, MPI_UNDEFINED);
	struct region wanted =
		region_create(transfer, transfer->received_as, source);
	int bytes = bytes_of(transfer->type, transfer->count);
	void *packed = allocate(bytes, 1);
	int written = 0, read = 0, count;

	MPI_Pack(from.origin, from.count, from.type, packed, bytes, &written,
		 WORLD);
	MPI_Unpack(packed, bytes, &read, wanted.origin, wanted.count,
		   wanted.type, WORLD);

	CHECK_STATUS(status, source, transfer->tag, bytes);
	MPI_Get_count(status, got->type, &count);
	CHECK_EQ(count, got->count);
	CHECK(memcmp(got->memory.data - GUARD, wanted.memory.data - GUARD,
		     GUARD + got->memory.len + GUARD) == 0);
	free(packed);
	region_destroy(&wanted);
	region_destroy(&from);
}

static void send_region(const struct transfer *transfer, int dest)
{
	struct region out =
		region_create(transfer, transfer->sent_as, MPI_UNDEFINED);

	MPI_Send(out.origin, out.count, out.type, dest, transfer->tag, WORLD);
	message_check(&out.memory, NULL);
	region_destroy(&out);
}

static void receive_region(const struct transfer *transfer, int source)
{
	struct region in =
		region_create(transfer, transfer->received_as, source);
	MPI_Request request;
	MPI_Status status;

	if (source != rank)
		before_receive(transfer->arrival, source, transfer->tag);
	MPI_Irecv(in.origin, in.count, in.type, source, transfer->tag, WORLD,
		  &request);
	if (source != rank)
		after_receive(transfer->arrival, source);
	else
		send_region(transfer, rank);
	MPI_Wait(&request, &status);
	check_region(transfer, &in, &status);
	region_destroy(&in);
}

static void run_transfer(const struct transfer *transfer)
{
	note("count %d, form %d to %d, %s", transfer->count, transfer->sent_as,
	     transfer->received_as, arrival_names[transfer->arrival]);
	if (rank == 0) {
		await(1);
		send_region(transfer, 1);
		if (transfer->arrival == EXPECTED)
			receive_region(transfer, 0);
	} else if (rank == 1) {
		receive_region(transfer, 0);
	}
}

/* Move @type at several sizes and in every form, then free it. */
static void exercise(MPI_Datatype type)
{
	const int sizes[] = { 0, 500, 40 * KIB, 2 * BULK + 100 * KIB };
	static const enum form forms[][2] = {
		{ TYPED, TYPED },
		{ TYPED, PACKED },
		{ PACKED, TYPED },
		{ ABSOLUTE, ABSOLUTE },
	};
	/* Carries on from type to type, to vary the arrival of long ones. */
	static int turn;
	struct transfer transfer = { .type = type };

	MPI_Type_commit(&transfer.type);
	for (int i = 0; i < COUNT(sizes) * COUNT(forms); i++) {
		int size = sizes[i / COUNT(forms)];

		transfer.count = 1 + size / bytes_of(type, 1);
		transfer.sent_as = forms[i % COUNT(forms)][0];
		transfer.received_as = forms[i % COUNT(forms)][1];
		for (int n = size > BULK ? 1 : ARRIVALS; n > 0; n--) {
			transfer.arrival = turn++ % ARRIVALS;
			run_transfer(&transfer);
			transfer.tag++;
		}
	}
	turn++;
	MPI_Type_free(&transfer.type);
}

static MPI_Datatype int_vector(int blocks, int block_len, int stride)
{
	MPI_Datatype type;

	MPI_Type_vector(blocks, block_len, stride, MPI_INT, &type);
	return type;
}

/* @count ints that start @offset bytes from the buffer's address. */
static MPI_Datatype displaced_ints(int count, MPI_Aint offset)
{
	MPI_Datatype type;

	MPI_Type_create_hindexed_block(1, count, &offset, MPI_INT, &type);
	return type;
}

static MPI_Datatype with_bounds(MPI_Datatype inner, int lower, int extent)
{
	MPI_Datatype type;

	MPI_Type_create_resized(inner, lower, extent, &type);
	MPI_Type_free(&inner);
	return type;
}

static void vector(void)
{
	exercise(int_vector(7, 5, 8));
}

static void negative_stride(void)
{
	exercise(int_vector(5, 9, -11));
}

static void indexed(void)
{
	const int lens[] = { 3, 0, 40, 1, 9 }, starts[] = { 60, 2, 10, 0, 51 };
	MPI_Datatype type;

	MPI_Type_indexed(COUNT(lens), lens, starts, MPI_INT, &type);
	exercise(type);
}

/* 61 bytes, so that fragments end in the middle of members. */
static void odd_struct(void)
{
	const int lens[] = { 3, 5, 1, 4 };
	const MPI_Aint starts[] = { 0, 8, 50, 52 };
	const MPI_Datatype members[] = { MPI_CHAR, MPI_DOUBLE, MPI_SHORT,
					 MPI_INT };
	MPI_Datatype type;

	MPI_Type_create_struct(COUNT(lens), lens, starts, members, &type);
	exercise(type);
}

/* One element is contiguous, but several are not. */
static void resized(void)
{
	exercise(with_bounds(displaced_ints(25, 0), -12, 128));
}

/* Contiguous, but the data does not start at the buffer's address. */
static void positive_lower_bound(void)
{
	exercise(displaced_ints(25, 1000));
}

static void negative_lower_bound(void)
{
	exercise(displaced_ints(25, -1000));
}

/* Size equals extent, as in a contiguous type, but the order is reversed. */
static void dense_but_reordered(void)
{
	exercise(int_vector(4, 16, -16));
}

static void subarray(void)
{
	const int whole[] = { 5, 6, 20 }, part[] = { 4, 4, 15 };
	const int starts[] = { 1, 2, 3 };
	MPI_Datatype type;

	MPI_Type_create_subarray(COUNT(whole), whole, part, starts, MPI_ORDER_C,
				 MPI_DOUBLE, &type);
	exercise(type);
}

/* A predefined type with padding, which invites a wrong short cut. */
static void padded_pair(void)
{
	for (int count = 1; count < 100000; count *= 30)
		run_transfer(&(struct transfer){ .type = MPI_DOUBLE_INT,
						 .count = count });
}

static void zero_size(void)
{
	MPI_Datatype types[] = { int_vector(0, 3, 4), int_vector(3, 0, 4),
				 int_vector(2, 3, 4) };
	const int counts[] = { 5, 1000000, 0 };
	struct message in = message_in(SMALL, rank ^ 1, 0);
	MPI_Status status;

	for (int i = 0; i < COUNT(types); i++) {
		MPI_Type_commit(&types[i]);
		if (rank < 2) {
			MPI_Sendrecv(&rank, counts[i], types[i], !rank, i,
				     in.data, counts[i], types[i], !rank, i,
				     WORLD, &status);
			CHECK_STATUS(&status, !rank, i, 0);
			CHECK(message_is_blank(&in));
		}
		MPI_Type_free(&types[i]);
	}
	message_free(&in);
}

/* Into elements of three ints and a gap, of which the last is not filled. */
static void receive_partially(int sent, enum arrival arrival)
{
	MPI_Datatype type =
		with_bounds(displaced_ints(3, 0), 0, 4 * sizeof(int));
	int room = sent / 3 + 10, count;
	int *ints = allocate(4 * room, sizeof(*ints));
	MPI_Request request;
	MPI_Status status;

	MPI_Type_commit(&type);
	before_receive(arrival, 0, 0);
	MPI_Irecv(ints, room, type, 0, 0, WORLD, &request);
	after_receive(arrival, 0);
	MPI_Wait(&request, &status);

	MPI_Get_count(&status, type, &count);
	CHECK_EQ(count, MPI_UNDEFINED);
	MPI_Get_elements(&status, type, &count);
	CHECK_EQ(count, sent);
	for (int i = 0; i < 4 * room; i++) {
		int index = i - i / 4;

		CHECK_EQ(ints[i], i % 4 < 3 && index < sent ? index + 1 : 0);
	}
	MPI_Type_free(&type);
	free(ints);
}

static void partial_receive(void)
{
	static const int counts[] = { 1, 302, 10000, 600001 };

	for (int i = 0; i < ARRIVALS * COUNT(counts); i++) {
		int sent = counts[i / ARRIVALS];

		if (rank == 0) {
			int *ints = allocate(sent, sizeof(*ints));

			for (int n = 0; n < sent; n++)
				ints[n] = n + 1;
			await(1);
			MPI_Send(ints, sent, MPI_INT, 1, 0, WORLD);
			free(ints);
		} else if (rank == 1) {
			receive_partially(sent, i % ARRIVALS);
		}
	}
}

static const struct test_case cases[] = {
	CASE(vector),
	CASE(negative_stride),
	CASE(indexed),
	CASE(odd_struct),
	CASE(resized),
	CASE(positive_lower_bound),
	CASE(negative_lower_bound),
	CASE(dense_but_reordered),
	CASE(subarray),
	CASE(padded_pair),
	CASE(zero_size),
	CASE(partial_receive),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
