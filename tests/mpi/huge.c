// SPDX-License-Identifier: BSD-3-Clause
/* A message whose length does not fit 32 bits. Each rank needs 4 GiB. */
#include "tests/mpi/message.h"

#include "bench/pattern.h"

#include <string.h>
#include <sys/mman.h>

#define WORDS ((1 << 29) + 1)
#define BYTES (WORDS * sizeof(uint64_t))
#define SEED 1

static void beyond_four_gib(void)
{
	unsigned char *data;
	MPI_Datatype type;
	MPI_Status status;
	int count;

	if (rank > 1)
		return;
	data = mmap(NULL, BYTES + GUARD, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(data != MAP_FAILED);
	/* Only for speed: page faults would take most of the time. */
	madvise(data, BYTES + GUARD, MADV_HUGEPAGE);
	MPI_Type_contiguous(WORDS, MPI_UINT64_T, &type);
	MPI_Type_commit(&type);

	if (rank == 0) {
		pattern_fill(data, BYTES, SEED);
		MPI_Send(data, 1, type, 1, 0, WORLD);
	} else {
		memset(data + BYTES, BLANK, GUARD);
		MPI_Probe(0, 0, WORLD, &status);
		CHECK_STATUS(&status, 0, 0, BYTES);
		MPI_Recv(data, 1, type, 0, 0, WORLD, &status);
		CHECK_STATUS(&status, 0, 0, BYTES);
		MPI_Get_count(&status, type, &count);
		CHECK_EQ(count, 1);
		CHECK_EQ(pattern_verify(data, BYTES, SEED), BYTES);
		CHECK(is_blank(data + BYTES, GUARD));
	}
	MPI_Type_free(&type);
	munmap(data, BYTES + GUARD);
}

static const struct test_case cases[] = {
	CASE(beyond_four_gib),
	{ 0 },
};

const struct suite suite = { .min_ranks = 2, .cases = cases };
