// SPDX-License-Identifier: BSD-3-Clause
/* Preloaded, it spoils a part of what some MPI calls receive. */
#include <mpi.h>

static _Thread_local unsigned char *last_posted;

int MPI_Irecv(void *buf, int count, MPI_Datatype type, int source, int tag,
	      MPI_Comm comm, MPI_Request *request)
{
	last_posted = buf;
	return PMPI_Irecv(buf, count, type, source, tag, comm, request);
}

int MPI_Recv(void *buf, int count, MPI_Datatype type, int source, int tag,
	     MPI_Comm comm, MPI_Status *status)
{
	const int err = PMPI_Recv(buf, count, type, source, tag, comm, status);

	if (count)
		*(unsigned char *)buf ^= 1;
	return err;
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses)
{
	const int err = PMPI_Waitall(count, requests, statuses);

	if (last_posted)
		*last_posted ^= 1;
	last_posted = NULL;
	return err;
}

int MPI_Alltoall(const void *out, int out_count, MPI_Datatype out_type,
		 void *in, int in_count, MPI_Datatype in_type, MPI_Comm comm)
{
	const int err = PMPI_Alltoall(out, out_count, out_type, in, in_count,
				      in_type, comm);

	*(unsigned char *)in ^= 1;
	return err;
}

/* Both are one element short, so the last keeps its old value. */
int MPI_Get(void *in, int in_count, MPI_Datatype in_type, int target,
	    MPI_Aint at, int count, MPI_Datatype type, MPI_Win win)
{
	return PMPI_Get(in, in_count - 1, in_type, target, at, count - 1, type,
			win);
}

int MPI_Accumulate(const void *out, int out_count, MPI_Datatype out_type,
		   int target, MPI_Aint at, int count, MPI_Datatype type,
		   MPI_Op op, MPI_Win win)
{
	return PMPI_Accumulate(out, out_count - 1, out_type, target, at,
			       count - 1, type, op, win);
}

/* The ranks' verdicts travel in place, and have to arrive. */
int MPI_Allreduce(const void *out, void *in, int count, MPI_Datatype type,
		  MPI_Op op, MPI_Comm comm)
{
	const int err = PMPI_Allreduce(out, in, count, type, op, comm);

	if (out != MPI_IN_PLACE)
		*(unsigned char *)in ^= 1;
	return err;
}
