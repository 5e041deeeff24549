// SPDX-License-Identifier: BSD-3-Clause
/* Test data that shows where a byte came from and where it belongs. */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include <stddef.h>
#include <stdint.h>

/* Fold one more fact about a message into its seed. */
uint64_t pattern_mix(uint64_t seed, uint64_t fact);

/* @buf may have any alignment. */
void pattern_fill(void *buf, size_t len, uint64_t seed);

/* Return the offset of the first wrong byte, or @len if there is none. */
size_t pattern_verify(const void *buf, size_t len, uint64_t seed);

#endif
