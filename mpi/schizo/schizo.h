/* SPDX-License-Identifier: BSD-3-Clause */
/* What the component in Open MPI 4.1's daemons tells each rank. */
#ifndef WEFT_MPI_SCHIZO_SCHIZO_H
#define WEFT_MPI_SCHIZO_SCHIZO_H

/* A variable: "1" if the launcher has nodes beside this one, or else "0". */
#define WEFT_SCHIZO_OTHER_NODES "OMPI_WEFT_OTHER_NODES"

#endif
