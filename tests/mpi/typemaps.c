// SPDX-License-Identifier: BSD-3-Clause
/*
 * Compiled datatypes: random ones against Open MPI's convertor, which MPI_Pack
 * and MPI_Unpack use, and how long the compiled form lives.
 */
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "bench/pattern.h"
#include "tests/mpi/shape.h"

enum {
	DEFAULT_SEEDS = 400,
	MAX_SPAN = MIB,
	THREADS = 4,
};

/* One side of a transfer: memory, and the arguments that describe it. */
struct side {
	char *memory;
	size_t span;
	void *origin;
	int count;
	MPI_Datatype type;
	int bytes;
};

/* As many elements as make about @bytes, if they fit in MAX_SPAN. */
static struct side side_draw(uint64_t *state, int bytes)
{
	const struct shape shape = shape_draw(state);
	const int most = 1 + MAX_SPAN / 2 / (1 + labs(shape.extent));
	const int count = 1 + bytes / (shape.size ? shape.size : 1);
	struct side side = { .type = shape.type,
			     .count = count < most ? count : most };
	MPI_Aint address;

	side.bytes = side.count * shape.size;
	side.span = 2 * (shape.reach + side.count * labs(shape.extent));
	side.memory = allocate(side.span, 1);
	side.origin = side.memory + side.span / 2;
	if (!draw(state, 5)) {
		MPI_Datatype relative = side.type;

		MPI_Get_address(side.origin, &address);
		MPI_Type_create_struct(1, &side.count, &address, &relative,
				       &side.type);
		MPI_Type_commit(&side.type);
		MPI_Type_free(&relative);
		side.origin = MPI_BOTTOM;
		side.count = 1;
	}
	return side;
}

static void side_free(struct side *side)
{
	MPI_Type_free(&side->type);
	free(side->memory);
}

/* Return: the message that @side makes, for free(). */
static char *pack(const struct side *side)
{
	char *packed = allocate(side->bytes + 1, 1);
	int position = 0;

	MPI_Pack(side->origin, side->count, side->type, packed, side->bytes,
		 &position, WORLD);
	return packed;
}

static void unpack(const struct side *side, const char *packed)
{
	int position = 0;

	MPI_Unpack(packed, side->bytes, &position, side->origin, side->count,
		   side->type, WORLD);
}

/* MPI forbids receiving into a type that names a byte twice. */
static bool overlaps(const struct side *side)
{
	char *ones = memset(allocate(side->bytes + 1, 1), 1, side->bytes);
	int set = 0;

	unpack(side, ones);
	for (size_t i = 0; i < side->span; i++)
		set += side->memory[i];
	free(ones);
	return set != side->bytes;
}

static void send_side(const struct side *out, int mode, int dest)
{
	const int room = out->bytes + MPI_BSEND_OVERHEAD;
	void *space = allocate(room, 1);
	MPI_Request request;
	int size;

	MPI_Buffer_attach(space, room);
	if (mode == 0)
		MPI_Isend(out->origin, out->count, out->type, dest, 0, WORLD,
			  &request);
	else if (mode == 1)
		MPI_Issend(out->origin, out->count, out->type, dest, 0, WORLD,
			   &request);
	else
		MPI_Ibsend(out->origin, out->count, out->type, dest, 0, WORLD,
			   &request);
	CHECK_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
	MPI_Buffer_detach(&space, &size);
	free(space);
}

/* @in has received from @out. Replay that with the convertor, and compare. */
static void check_received(const struct side *out, const struct side *in,
			   uint64_t seed)
{
	char *got = memcpy(allocate(in->span, 1), in->memory, in->span);
	char *sent = pack(out), *wanted;

	pattern_fill(in->memory, in->span, ~seed);
	wanted = pack(in);
	memcpy(wanted, sent, out->bytes < in->bytes ? out->bytes : in->bytes);
	unpack(in, wanted);
	CHECK(memcmp(got, in->memory, in->span) == 0);
	free(wanted);
	free(sent);
	free(got);
}

/*
 * The two sides have unrelated types and lengths, so most messages are either
 * truncated or end early, inside an element.
 */
static void run_seed(uint64_t seed)
{
	uint64_t state = pattern_mix(seed, 0);
	const int bytes = draw(&state, 40 << 2 * draw(&state, 8));
	const int mode = draw(&state, 3), dest = draw(&state, 6) > 0;
	const bool unexpected = dest && draw(&state, 2);
	struct side out = side_draw(&state, bytes), in;
	MPI_Request request;
	MPI_Status status;

	note("seed %llu", (unsigned long long)seed);
	for (in = side_draw(&state, bytes); overlaps(&in);
	     in = side_draw(&state, bytes))
		side_free(&in);
	pattern_fill(out.memory, out.span, seed);
	pattern_fill(in.memory, in.span, ~seed);

	if (rank == dest && unexpected)
		MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
	if (rank == dest)
		MPI_Irecv(in.origin, in.count, in.type, 0, 0, WORLD, &request);
	if (!unexpected)
		MPI_Barrier(WORLD);
	if (rank == 0)
		send_side(&out, mode, dest);
	if (rank == dest) {
		CHECK_ERROR(MPI_Wait(&request, &status),
			    out.bytes > in.bytes ? MPI_ERR_TRUNCATE
						 : MPI_SUCCESS);
		if (out.bytes <= in.bytes)
			CHECK_STATUS(&status, 0, 0, out.bytes);
		check_received(&out, &in, seed);
	}
	side_free(&in);
	side_free(&out);
}

static void run_seeds(uint64_t first, uint64_t count)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (uint64_t seed = first; seed < first + count; seed++)
		run_seed(seed);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void random_types(void)
{
	run_seeds(0, DEFAULT_SEEDS);
}

/* Arguments: the first seed, and how many. */
static void seeds(char **args)
{
	CHECK(args[0] && args[1]);
	run_seeds(strtoull(args[0], NULL, 10), strtoull(args[1], NULL, 10));
}

/* A vector would need no compiling, so this has two halves. */
static MPI_Datatype every_nth(int count, int n)
{
	const int first = count / 2;
	const MPI_Aint starts[] = { 0, (MPI_Aint)sizeof(int) * first * n };
	MPI_Datatype halves[2], type;

	MPI_Type_vector(first, 1, n, MPI_INT, &halves[0]);
	MPI_Type_vector(count - first, 1, n, MPI_INT, &halves[1]);
	MPI_Type_create_struct(2, (const int[]){ 1, 1 }, starts, halves, &type);
	MPI_Type_commit(&type);
	MPI_Type_free(&halves[0]);
	MPI_Type_free(&halves[1]);
	return type;
}

/* @type is every_nth() of three. */
static void send_to_self(MPI_Datatype type, int n, int tag)
{
	const int out[] = { 0, 1, 2, 3, 4, 5, 6, 7, 8 };
	int in[3] = { 0 };

	MPI_Sendrecv(out, 1, type, rank, tag, in, 3, MPI_INT, rank, tag, WORLD,
		     MPI_STATUS_IGNORE);
	CHECK_EQ(in[1], n);
	CHECK_EQ(in[2], 2 * n);
}

/* The allocator gives each new type the address of the one before. */
static void freed_types_leave_nothing(void)
{
	const int rounds = 20000;
	size_t before = 0;

	for (int i = -100; i < rounds; i++) {
		const int n = 2 + abs(i) % 3;
		MPI_Datatype type = every_nth(3, n), copy;

		if (!i)
			before = mallinfo2().uordblks;
		send_to_self(type, n, 0);
		MPI_Type_dup(type, &copy);
		MPI_Type_free(&type);
		send_to_self(copy, n, 0);
		MPI_Type_free(&copy);
	}
	CHECK(mallinfo2().uordblks < before + 16 * rounds);
}

static void freed_while_pending(void)
{
	const int count = 50000;
	int *ints = allocate(2 * count, sizeof(*ints));
	MPI_Datatype type = every_nth(count, 2), other;
	MPI_Request request = MPI_REQUEST_NULL;

	for (int i = 0; i < 2 * count && rank == 0; i++)
		ints[i] = i;
	if (rank == 0)
		MPI_Isend(ints, 1, type, 1, 0, WORLD, &request);
	else if (rank == 1)
		MPI_Recv_init(ints, 1, type, 0, 0, WORLD, &request);
	MPI_Type_free(&type);
	other = every_nth(3, 4);
	send_to_self(other, 4, 1);
	MPI_Barrier(WORLD);
	if (rank == 1)
		MPI_Start(&request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int i = 0; i < 2 * count && rank == 1; i++)
		CHECK_EQ(ints[i], i % 2 ? 0 : i);
	if (rank == 1)
		MPI_Request_free(&request);
	MPI_Type_free(&other);
	free(ints);
}

static MPI_Datatype fresh[2000];

static void *use_fresh_types(void *tag)
{
	for (int i = 0; i < COUNT(fresh); i++)
		send_to_self(fresh[i], 2 + i % 3, (int)(intptr_t)tag);
	return NULL;
}

/* One type is left for MPI_Finalize to find. */
static void first_used_by_several_threads(void)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < COUNT(fresh); i++)
		fresh[i] = every_nth(3, 2 + i % 3);
	for (intptr_t i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, use_fresh_types,
				      (void *)i));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (int i = 1; i < COUNT(fresh); i++)
		MPI_Type_free(&fresh[i]);
}

/* A receive for a terabyte, of which a few bytes come. */
static void a_huge_type_is_not_expanded(void)
{
	const int out[] = { 1, 2, 3 };
	MPI_Datatype row = every_nth(1 << 19, 2), type;
	int in[6] = { 0 };

	MPI_Type_vector(1 << 19, 1, 2, row, &type);
	MPI_Type_commit(&type);
	MPI_Sendrecv(out, 3, MPI_INT, rank, 0, in, 1, type, rank, 0, WORLD,
		     MPI_STATUS_IGNORE);
	CHECK(!memcmp(in, (const int[]){ 1, 0, 2, 0, 3, 0 }, sizeof(in)));
	MPI_Type_free(&type);
	MPI_Type_free(&row);
}

static const struct test_case cases[] = {
	CASE(random_types),
	CASE_WITH_ARGS(seeds),
	CASE(freed_types_leave_nothing),
	CASE(freed_while_pending),
	CASE(first_used_by_several_threads),
	CASE(a_huge_type_is_not_expanded),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .threaded = true, .cases = cases };
