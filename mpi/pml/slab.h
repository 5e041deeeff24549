/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Blocks of memory that go back to the system once they have lain idle for a
 * second. A program that repeats a large burst so finds its pages still mapped,
 * and one that does not gets its memory back, even if it never calls MPI again.
 */
#ifndef WEFT_MPI_PML_SLAB_H
#define WEFT_MPI_PML_SLAB_H

#define WEFT_PML_SLAB_BYTES (256 * 1024)

/*
 * Return: a slab, or NULL. A new one is all zero. One that is reused is as it
 * was put, but for its first WEFT_PML_SLAB_HEADER bytes.
 */
#define WEFT_PML_SLAB_HEADER 16
void *weft_pml_slab_get(void);
void weft_pml_slab_put(void *slab);

/* Unmap all idle slabs now, and end the thread that would have. */
void weft_pml_slabs_unmap(void);

#endif
