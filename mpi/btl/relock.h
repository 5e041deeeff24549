/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Works around a self-deadlock of osc/rdma, up to Open MPI 4.1.4, on a dynamic
 * window of another node. osc/rdma takes the lock on the peer's list of regions
 * exclusively (a compare-and-swap), gets the region count two words past the
 * lock, and then asks for the same lock in shared mode (a fetch-and-add of 1),
 * which it can never get.
 *
 * These functions track that sequence for each thread. At its last step, the
 * BTL reports an old value of zero, so osc/rdma sees the shared lock as
 * granted.
 */
#ifndef WEFT_MPI_BTL_RELOCK_H
#define WEFT_MPI_BTL_RELOCK_H

#include "mpi/btl/btl.h"

#define WEFT_BTL_RELOCKS                                       \
	(OMPI_MAJOR_VERSION == 4 && OMPI_MINOR_VERSION <= 1 && \
	 OMPI_RELEASE_VERSION <= 4)
#define WEFT_BTL_EXCLUSIVE (UINT64_C(1) << 63)

/* A thread's latest exclusive lock. */
struct weft_btl_lock {
	const struct mca_btl_base_endpoint_t *endpoint; /* NULL once released */
	uint64_t address;
	uint64_t found; /* zero if it was free, and so is now ours */
	bool read_count;
};

/* Return: where the old value of this compare and swap is wanted, or NULL. */
static inline uint64_t *
weft_btl_note_swap(struct weft_btl_lock *lock,
		   const struct mca_btl_base_endpoint_t *endpoint,
		   uint64_t address, uint64_t compare, uint64_t value)
{
	if (!WEFT_BTL_RELOCKS || compare || value != WEFT_BTL_EXCLUSIVE)
		return NULL;
	*lock = (struct weft_btl_lock){ endpoint, address, value, false };
	return &lock->found;
}

static inline void
weft_btl_note_get(struct weft_btl_lock *lock,
		  const struct mca_btl_base_endpoint_t *endpoint,
		  uint64_t address, size_t len)
{
	if (WEFT_BTL_RELOCKS && endpoint == lock->endpoint &&
	    address == lock->address + 2 * sizeof(uint64_t) &&
	    len == sizeof(uint64_t))
		lock->read_count = true;
}

/*
 * Call for every atomic other than compare-and-swap. Return: whether it is the
 * request for a shared lock that ends the sequence.
 */
static inline bool
weft_btl_is_relock(struct weft_btl_lock *lock,
		   const struct mca_btl_base_endpoint_t *endpoint,
		   uint64_t address, mca_btl_base_atomic_op_t op,
		   uint64_t operand)
{
	if (!WEFT_BTL_RELOCKS || endpoint != lock->endpoint ||
	    address != lock->address)
		return false;
	lock->endpoint = NULL;
	return !lock->found && lock->read_count && op == MCA_BTL_ATOMIC_ADD &&
	       operand == 1;
}

#endif
