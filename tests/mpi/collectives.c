// SPDX-License-Identifier: BSD-3-Clause
/* Collectives, blocking and not, on several kinds of communicator. */
#include "tests/mpi/message.h"

#include <stdlib.h>
#include <string.h>

/* Call MPI_@now, or MPI_@later with the request of @job. */
#define START(job, now, later, ...)                    \
	((job)->blocking                               \
		 ? MPI_##now(__VA_ARGS__, (job)->comm) \
		 : MPI_##later(__VA_ARGS__, (job)->comm, &(job)->request))

/* One collective. Each buffer has a block of @count ints for every rank. */
struct job {
	MPI_Comm comm;
	int me, size, root;
	int count;
	bool blocking;
	MPI_Request request;
	int *out, *in;
};

/* What rank @owner has at @index of its outgoing buffer. */
static int value(int owner, int index)
{
	return 31 * index + 1009 * owner + 1;
}

static int *block(const struct job *job, int *buffer, int number)
{
	return buffer + (size_t)number * job->count;
}

static void finish(struct job *job)
{
	MPI_Wait(&job->request, MPI_STATUS_IGNORE);
}

/* Incoming block @at must be the sum of block @from of ranks @first..@last. */
static void check_sum(const struct job *job, int at, int from, int first,
		      int last)
{
	const int *got = block(job, job->in, at);

	for (int i = 0; i < job->count; i++) {
		int sum = 0;

		for (int owner = first; owner <= last; owner++)
			sum += value(owner, from * job->count + i);
		if (got[i] != sum)
			FAIL("int %d of block %d is %d, not %d", i, at, got[i],
			     sum);
	}
}

static void check_copy(const struct job *job, int at, int from, int owner)
{
	check_sum(job, at, from, owner, owner);
}

static void run_bcast(struct job *job)
{
	if (job->me == job->root)
		memcpy(job->in, job->out, job->count * sizeof(int));
	START(job, Bcast, Ibcast, job->in, job->count, MPI_INT, job->root);
	finish(job);
	check_copy(job, 0, 0, job->root);
}

static void run_gather(struct job *job)
{
	START(job, Gather, Igather, job->out, job->count, MPI_INT, job->in,
	      job->count, MPI_INT, job->root);
	finish(job);
	for (int peer = 0; job->me == job->root && peer < job->size; peer++)
		check_copy(job, peer, 0, peer);
}

static void run_scatter(struct job *job)
{
	START(job, Scatter, Iscatter, job->out, job->count, MPI_INT, job->in,
	      job->count, MPI_INT, job->root);
	finish(job);
	check_copy(job, 0, job->me, job->root);
}

static void run_allgather(struct job *job)
{
	START(job, Allgather, Iallgather, job->out, job->count, MPI_INT,
	      job->in, job->count, MPI_INT);
	finish(job);
	for (int peer = 0; peer < job->size; peer++)
		check_copy(job, peer, 0, peer);
}

static void run_alltoall(struct job *job)
{
	START(job, Alltoall, Ialltoall, job->out, job->count, MPI_INT, job->in,
	      job->count, MPI_INT);
	finish(job);
	for (int peer = 0; peer < job->size; peer++)
		check_copy(job, peer, job->me, peer);
}

/* Blocks are stored last first at both ends. */
static void run_alltoallv(struct job *job)
{
	int *counts = allocate(job->size, sizeof(*counts));
	int *starts = allocate(job->size, sizeof(*starts));
	int last = job->size - 1;

	for (int peer = 0; peer <= last; peer++) {
		counts[peer] = job->count;
		starts[peer] = (last - peer) * job->count;
	}
	START(job, Alltoallv, Ialltoallv, job->out, counts, starts, MPI_INT,
	      job->in, counts, starts, MPI_INT);
	finish(job);
	for (int peer = 0; peer <= last; peer++)
		check_copy(job, last - peer, last - job->me, peer);
	free(starts);
	free(counts);
}

static void run_reduce(struct job *job)
{
	START(job, Reduce, Ireduce, job->out, job->in, job->count, MPI_INT,
	      MPI_SUM, job->root);
	finish(job);
	if (job->me == job->root)
		check_sum(job, 0, 0, 0, job->size - 1);
}

static void run_allreduce(struct job *job)
{
	memcpy(job->in, job->out, job->count * sizeof(int));
	START(job, Allreduce, Iallreduce, MPI_IN_PLACE, job->in, job->count,
	      MPI_INT, MPI_SUM);
	finish(job);
	check_sum(job, 0, 0, 0, job->size - 1);
}

static void run_reduce_scatter(struct job *job)
{
	START(job, Reduce_scatter_block, Ireduce_scatter_block, job->out,
	      job->in, job->count, MPI_INT, MPI_SUM);
	finish(job);
	check_sum(job, 0, job->me, 0, job->size - 1);
}

static void run_scan(struct job *job)
{
	START(job, Scan, Iscan, job->out, job->in, job->count, MPI_INT,
	      MPI_SUM);
	finish(job);
	check_sum(job, 0, 0, 0, job->me);
}

static struct job job_create(MPI_Comm comm, int count, bool blocking)
{
	struct job job = {
		.comm = comm,
		.me = rank_in(comm),
		.size = size_of(comm),
		.root = count % size_of(comm),
		.count = count,
		.blocking = blocking,
		.request = MPI_REQUEST_NULL,
		.out = allocate(size_of(comm), count * sizeof(int)),
		.in = allocate(size_of(comm), count * sizeof(int)),
	};

	for (int i = 0; i < job.size * count; i++)
		job.out[i] = value(job.me, i);
	return job;
}

static void job_destroy(struct job *job)
{
	free(job->in);
	free(job->out);
}

static void run_all(MPI_Comm comm, bool blocking)
{
	static const struct {
		const char *name;
		void (*run)(struct job *job);
	} collectives[] = {
		{ "bcast", run_bcast },
		{ "gather", run_gather },
		{ "scatter", run_scatter },
		{ "allgather", run_allgather },
		{ "alltoall", run_alltoall },
		{ "alltoallv", run_alltoallv },
		{ "reduce", run_reduce },
		{ "allreduce", run_allreduce },
		{ "reduce_scatter", run_reduce_scatter },
		{ "scan", run_scan },
	};
	/* Open MPI picks its algorithm by size. */
	static const int counts[] = { 1, 702, 9003, 100000 };

	for (int i = 0; i < COUNT(collectives); i++) {
		for (int n = 0; n < COUNT(counts); n++) {
			struct job job = job_create(comm, counts[n], blocking);

			note("%s of %d ints", collectives[i].name, counts[n]);
			collectives[i].run(&job);
			job_destroy(&job);
		}
	}
}

static void blocking(void)
{
	run_all(WORLD, true);
}

static void nonblocking(void)
{
	run_all(WORLD, false);
}

static void barrier_holds_everyone(void)
{
	MPI_Request request;

	if (rank == 0)
		for (int peer = 1; peer < ranks; peer++)
			await(peer);
	MPI_Ibarrier(WORLD, &request);
	if (rank != 0) {
		pause_ms(10);
		CHECK(!is_complete(request));
		notify(0);
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Blocking point-to-point calls must keep a pending collective going. */
static void overlapping(void)
{
	struct job jobs[8];

	for (int i = 0; i < COUNT(jobs); i++) {
		jobs[i] = job_create(WORLD, 1 << (2 * i), false);
		MPI_Iallreduce(jobs[i].out, jobs[i].in, jobs[i].count, MPI_INT,
			       MPI_SUM, WORLD, &jobs[i].request);
	}
	if (rank == 0)
		message_recv(SMALL, 1, 0, WORLD);
	for (int i = COUNT(jobs) - 1; i >= 0; i--) {
		finish(&jobs[i]);
		check_sum(&jobs[i], 0, 0, 0, ranks - 1);
		job_destroy(&jobs[i]);
	}
	if (rank == 1)
		message_send(SMALL, 0, 0, WORLD);
}

/* The even and the odd ranks, each in descending order. */
static MPI_Comm split_by_parity(void)
{
	MPI_Comm half;

	MPI_Comm_split(WORLD, rank % 2, -rank, &half);
	CHECK_EQ(rank_in(half), (ranks - 1 - rank) / 2);
	return half;
}

static void split(void)
{
	MPI_Comm half = split_by_parity();

	run_all(half, true);
	MPI_Comm_free(&half);
}

/* Rank 0 faces all the others, so the two groups differ in size. */
static MPI_Comm one_against_the_rest(void)
{
	MPI_Comm side, inter;

	MPI_Comm_split(WORLD, rank > 0, rank, &side);
	MPI_Intercomm_create(side, 0, WORLD, !rank, 0, &inter);
	MPI_Comm_free(&side);
	return inter;
}

static void inter_point_to_point(void)
{
	MPI_Comm inter = one_against_the_rest();

	for (int i = 0; i < LENGTHS; i++) {
		if (rank > 0)
			message_swap(lengths[i], 0, rank - 1, inter);
		for (int n = 1; rank == 0 && n < ranks; n++) {
			MPI_Status status;

			/* The source is a rank of the remote group. */
			MPI_Probe(MPI_ANY_SOURCE, n - 1, inter, &status);
			CHECK_STATUS(&status, n - 1, n - 1, lengths[i]);
			message_swap(lengths[i], n - 1, n - 1, inter);
		}
	}
	MPI_Comm_free(&inter);
}

static void inter_collectives(void)
{
	MPI_Comm inter = one_against_the_rest();

	for (int i = 0; i < 4; i++) {
		struct job job = job_create(WORLD, i < 2 ? 3 : 100000, i % 2);

		job.comm = inter;
		START(&job, Allreduce, Iallreduce, job.out, job.in, job.count,
		      MPI_INT, MPI_SUM);
		finish(&job);
		check_sum(&job, 0, 0, !rank, rank ? 0 : ranks - 1);

		START(&job, Bcast, Ibcast,
		      rank ? block(&job, job.in, 1) : job.out, job.count,
		      MPI_INT, rank ? 0 : MPI_ROOT);
		finish(&job);
		if (rank > 0)
			check_copy(&job, 1, 0, 0);
		MPI_Barrier(inter);
		job_destroy(&job);
	}
	MPI_Comm_free(&inter);
}

static void inter_merge(void)
{
	MPI_Comm inter = one_against_the_rest(), merged;

	MPI_Intercomm_merge(inter, rank == 0, &merged);
	MPI_Comm_free(&inter);
	CHECK_EQ(rank_in(merged), (rank + ranks - 1) % ranks);
	run_all(merged, true);
	MPI_Comm_free(&merged);
}

static const struct test_case cases[] = {
	CASE(blocking),
	CASE(nonblocking),
	CASE(barrier_holds_everyone),
	CASE(overlapping),
	CASE(split),
	CASE(inter_point_to_point),
	CASE(inter_collectives),
	CASE(inter_merge),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
