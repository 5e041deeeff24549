/* SPDX-License-Identifier: BSD-3-Clause */
/* What a rank can find out about itself: weft's counters, time and memory. */
#ifndef WEFT_TESTS_MPI_PROBES_H
#define WEFT_TESTS_MPI_PROBES_H

#include "tests/mpi/harness.h"
#include "tests/self.h"

/* MPI_T counts from here. */
void counters_start(void);

/* One of weft's counters. */
unsigned long long counter(const char *format, ...)
	__attribute__((format(printf, 1, 2)));

/* Of all the process's threads. */
double cpu_seconds(void);

#endif
