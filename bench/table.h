// SPDX-License-Identifier: BSD-3-Clause
/* The table of results, in the columns of the OSU benchmarks. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include "bench/options.h"

#define MAX_COLUMNS 3

/* Each row starts with a whole number, which @key names. */
void table_print_header(const struct options *options, const char *key,
			const char *const columns[MAX_COLUMNS]);

/* @figures has one for each of @columns that is not NULL. */
void table_print_row(const struct options *options, int key,
		     const char *const columns[MAX_COLUMNS],
		     const double figures[MAX_COLUMNS], bool passed);

#endif
