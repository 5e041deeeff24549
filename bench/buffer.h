// SPDX-License-Identifier: BSD-3-Clause
/* Message buffers, on the host or on a GPU as the command line says. */
#ifndef BENCH_BUFFER_H
#define BENCH_BUFFER_H

#include "bench/options.h"

#include <stddef.h>
#include <stdint.h>

/*
 * Choose host or GPU memory for this rank. A rank that @leads, one in the lower
 * half, takes the first of the two letters of -d.
 */
void buffer_choose(const struct options *options, bool leads);
void buffer_print_places(const struct options *options);

/* As job_alloc(), free(), pattern_fill() and pattern_verify(). */
void *buffer_alloc(size_t count, size_t size);
void buffer_free(void *buffer);
void buffer_fill(void *buffer, size_t len, uint64_t seed);
size_t buffer_verify(const void *buffer, size_t len, uint64_t seed);

#endif
