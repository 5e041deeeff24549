// SPDX-License-Identifier: BSD-3-Clause
/* What every test needs from the MPI job around it. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include "bench/options.h"

#include <stddef.h>

/* What job_alloc() fills its memory with. */
#define JOB_FRESH_BYTE 0xa5

/* This process and a spawned copy of it. */
struct family {
	MPI_Comm inter;
	MPI_Comm merged; /* the parent is rank 0 and the child rank 1 */
};

bool job_is_child(void);

/* In the parent, spawn the child. In both, merge the intercommunicator. */
void family_join(struct family *family, const struct options *options);
void family_leave(struct family *family);

/* Print a line, and end the job. */
__attribute__((noreturn, format(printf, 1, 2))) void
job_fail(const char *format, ...);

/* Page-aligned, touched memory for free(). Ends the job if there is none. */
void *job_alloc(size_t count, size_t size);

void job_print_title(const struct options *options);

#endif
