// SPDX-License-Identifier: BSD-3-Clause
/* Numbers on the command line. */
#ifndef BENCH_SCAN_H
#define BENCH_SCAN_H

/* Return what follows the digits, or NULL without a number that fits. */
const char *scan_number(const char *text, int *number);

/* The same for a number with an optional unit: 512, 512B, 64k, 4MiB. */
const char *scan_size(const char *text, int *size);

#endif
