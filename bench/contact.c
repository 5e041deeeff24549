// SPDX-License-Identifier: BSD-3-Clause
/*
 * The first-contact test: each rank sends a word to every other for the first
 * time. MPI_Alltoall would not do, as it relays short blocks over few links.
 */
#include "bench/job.h"
#include "bench/pattern.h"
#include "bench/table.h"

#include <stdio.h>
#include <stdlib.h>

#define TAG 1
/* The second pass shows what the first would take with connections made. */
#define PASSES 2

struct mesh {
	MPI_Comm comm;
	int rank, ranks;
	uint64_t *out, *in; /* a word for each rank */
	MPI_Request *requests;
};

static uint64_t word(int pass, int from, int to)
{
	return pattern_mix(pattern_mix(pass, from), to);
}

/* Return the seconds until every rank has heard from every other. */
static double time_pass(const struct mesh *mesh, int pass)
{
	const double start = MPI_Wtime();

	for (int from = 0; from < mesh->ranks; from++)
		MPI_Irecv(&mesh->in[from], 1, MPI_UINT64_T, from, TAG,
			  mesh->comm, &mesh->requests[from]);
	for (int step = 0; step < mesh->ranks; step++) {
		const int to = (mesh->rank + step) % mesh->ranks;

		mesh->out[to] = word(pass, mesh->rank, to);
		MPI_Isend(&mesh->out[to], 1, MPI_UINT64_T, to, TAG, mesh->comm,
			  &mesh->requests[mesh->ranks + to]);
	}
	MPI_Waitall(2 * mesh->ranks, mesh->requests, MPI_STATUSES_IGNORE);
	MPI_Barrier(mesh->comm);
	return MPI_Wtime() - start;
}

static bool verify_pass(const struct mesh *mesh, int pass)
{
	for (int from = 0; from < mesh->ranks; from++) {
		if (mesh->in[from] == word(pass, from, mesh->rank))
			continue;
		fprintf(stderr,
			PROGRAM ": wrong data from rank %d to rank %d\n", from,
			mesh->rank);
		return false;
	}
	return true;
}

static bool run_first_contact(const struct options *options, MPI_Comm comm)
{
	static const char *const columns[MAX_COLUMNS] = { "First (ms)",
							  "Second (ms)" };
	struct mesh mesh = { .comm = comm };
	double figures[MAX_COLUMNS] = { 0 };
	int passed = true;

	MPI_Comm_rank(comm, &mesh.rank);
	MPI_Comm_size(comm, &mesh.ranks);
	mesh.out = job_alloc(mesh.ranks, sizeof(*mesh.out));
	mesh.in = job_alloc(mesh.ranks, sizeof(*mesh.in));
	mesh.requests = job_alloc(mesh.ranks, 2 * sizeof(MPI_Request));

	/* Ranks leave MPI_Init far apart. This connects only a few pairs. */
	MPI_Barrier(comm);
	for (int pass = 0; pass < PASSES; pass++) {
		figures[pass] = time_pass(&mesh, pass) * 1e3;
		passed = passed && verify_pass(&mesh, pass);
	}
	/* The first rank to leave a barrier starts its clock earliest. */
	MPI_Allreduce(MPI_IN_PLACE, figures, PASSES, MPI_DOUBLE, MPI_MAX, comm);
	MPI_Allreduce(MPI_IN_PLACE, &passed, 1, MPI_INT, MPI_LAND, comm);
	if (mesh.rank == 0) {
		job_print_title(options);
		table_print_header(options, "Ranks", columns);
		table_print_row(options, mesh.ranks, columns, figures, passed);
	}
	free(mesh.requests);
	free(mesh.in);
	free(mesh.out);
	return passed;
}

const struct test first_contact_test = {
	.name = "first-contact",
	.summary = "time for all ranks to first reach each other (any ranks)",
	.title = "First Contact",
	.ranks = ANY_RANKS,
	.length = ONCE,
	.run = run_first_contact,
};
