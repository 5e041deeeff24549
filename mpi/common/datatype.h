/* SPDX-License-Identifier: BSD-3-Clause */
/* MPI's datatypes as weft's layouts. */
#ifndef WEFT_MPI_COMMON_DATATYPE_H
#define WEFT_MPI_COMMON_DATATYPE_H

#include "mpi/common/common.h"

#include "ompi/datatype/ompi_datatype.h"

/* Any number of such a datatype is one block of memory. */
#define WEFT_MPI_DENSE \
	(OPAL_DATATYPE_FLAG_CONTIGUOUS | OPAL_DATATYPE_FLAG_NO_GAPS)

static inline bool weft_mpi_contiguous(const ompi_datatype_t *type,
				       size_t count)
{
	const unsigned int flags = type->super.flags;

	return OPAL_LIKELY((flags & WEFT_MPI_DENSE) == WEFT_MPI_DENSE) ||
	       (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS && count == 1) ||
	       !count || !type->super.size;
}

/* As integers, since @buf may be MPI_BOTTOM. */
static inline void *weft_mpi_first_byte(const void *buf,
					const ompi_datatype_t *type)
{
	return (void *)((uintptr_t)buf + (uintptr_t)type->super.true_lb);
}

/* compiled.c. Call weft_mpi_compiled_fini() once no operation is pending. */
void weft_mpi_compiled_init(void);
void weft_mpi_compiled_fini(void);

/*
 * Describe a buffer of @count of @type that is not contiguous. *@base is its
 * weft_mpi_first_byte(), and is moved to where the layout starts.
 *
 * Return: @room, filled in; a layout that lasts as long as @type; or NULL if
 * @type cannot be compiled.
 */
const struct weft_layout *weft_mpi_layout(ompi_datatype_t *type, size_t count,
					  void **base,
					  struct weft_layout *room);

#endif
