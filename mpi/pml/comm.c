// SPDX-License-Identifier: BSD-3-Clause
/* Communicators: their peers, and what they leave behind. */
#include "mpi/pml/pml.h"

#include "ompi/mca/pml/base/base.h"

/* Peers are added on first use, so only the choice of PML needs a look. */
int weft_pml_add_procs(ompi_proc_t **procs, size_t count)
{
	return count ? mca_pml_base_pml_check_selected("weft", procs, count)
		     : OMPI_SUCCESS;
}

static int rank_count(const ompi_communicator_t *comm)
{
	return comm->c_remote_group->grp_proc_count;
}

/* Return: the process, or NULL if it is of our own job. Creates no record. */
static ompi_proc_t *stranger_at(ompi_communicator_t *comm, int rank)
{
	const opal_process_name_t name =
		ompi_group_get_proc_name(comm->c_remote_group, rank);

	return name.jobid == OMPI_PROC_MY_NAME->jobid
		       ? NULL
		       : ompi_comm_peer_lookup(comm, rank);
}

/* Undo weft_pml_add_comm() as far as it got: the first @count ranks. */
static void release(ompi_communicator_t *comm, int count)
{
	for (int rank = 0; rank < count; rank++)
		if (stranger_at(comm, rank))
			weft_mpi_release_peer(stranger_at(comm, rank));
	free(comm->c_pml_comm);
	comm->c_pml_comm = NULL;
}

/*
 * Open MPI disconnects a communicator that spans jobs with a PMIx fence over
 * its local and its remote group. In a merged one they are the same, and PMIx
 * waits for ever for each process to arrive a second time. Without the flag it
 * uses a barrier, which is enough for weft. Open MPI counts the flags in a
 * private variable, so a blank communicator takes this one away.
 */
static void avoid_fence(ompi_communicator_t *comm)
{
	ompi_communicator_t *blank = OBJ_NEW(ompi_communicator_t);

	if (!blank)
		return;
	comm->c_flags &= ~(uint32_t)OMPI_COMM_DYNAMIC;
	OMPI_COMM_SET_DYNAMIC(blank);
	/* Its constructor leaves the one unset, and the other unretained. */
	blank->super.s_info = NULL;
	blank->error_handler = NULL;
	ompi_comm_free(&blank);
}

int weft_pml_add_comm(ompi_communicator_t *comm)
{
	uint32_t context;

	if (!weft_mpi_context(comm, &context)) {
		weft_mpi_complain("this communicator's id does not fit a tag; "
				  "use Open MPI 5.0.7 or later");
		return MPI_ERR_UNSUPPORTED_OPERATION;
	}
	comm->c_pml_comm = calloc(1, sizeof(*comm->c_pml_comm) +
					     (size_t)rank_count(comm) *
						     sizeof(weft_peer_t));
	if (!comm->c_pml_comm)
		return OMPI_ERR_OUT_OF_RESOURCE;
	comm->c_pml_comm->context = (uint64_t)context << 32;
	for (int rank = 0; rank < rank_count(comm); rank++) {
		ompi_proc_t *proc = stranger_at(comm, rank);

		if (proc && weft_mpi_hold_peer(proc)) {
			release(comm, rank);
			return OMPI_ERR_OUT_OF_RESOURCE;
		}
	}
	if (OMPI_COMM_IS_DYNAMIC(comm) && OMPI_COMM_IS_INTRA(comm))
		avoid_fence(comm);
	return OMPI_SUCCESS;
}

WEFT_MPI_APART int weft_pml_resolve(ompi_communicator_t *comm, int rank,
				    weft_peer_t *peer)
{
	const int err = weft_mpi_peer(ompi_comm_peer_lookup(comm, rank), peer);

	if (!err)
		atomic_store(&comm->c_pml_comm->peers[rank], *peer);
	/* In making a communicator, 4.1 drops errors and tries for ever. */
	else if (comm->error_handler == MPI_ERRORS_ARE_FATAL)
		OMPI_ERRHANDLER_INVOKE(comm, err, "weft's look-up of a peer");
	return err;
}

void weft_pml_discard(uint64_t tag, uint64_t ignore,
		      void (*before)(const struct weft_completion *message))
{
	struct weft_completion found;
	const struct weft_recv_args claim = {
		.size = sizeof(claim),
		.tag = tag,
		.ignore = ignore,
		.flags = WEFT_RECV_CLAIM | WEFT_RECV_IMMEDIATE,
		.result = &found,
	};

	while (weft_recv_ex(weft_mpi_worker, &claim) == WEFT_DONE) {
		const struct weft_recv_args discard = {
			.size = sizeof(discard),
			.message = found.message,
		};

		if (before)
			before(&found);
		weft_recv_ex(weft_mpi_worker, &discard);
	}
}

int weft_pml_del_comm(ompi_communicator_t *comm)
{
	if (comm->c_pml_comm) {
		/* The id will be used again, and must start out empty. */
		weft_pml_discard(weft_pml_tag(comm, 0), UINT32_MAX, NULL);
		release(comm, rank_count(comm));
	}
	return OMPI_SUCCESS;
}
