// SPDX-License-Identifier: BSD-3-Clause
/* Data for a GPU is written and checked on the host, and copied. */
#include "bench/buffer.h"

#include "bench/gpu.h"
#include "bench/job.h"
#include "bench/pattern.h"

#include <stdio.h>
#include <stdlib.h>

static enum place place = ON_HOST;

void buffer_choose(const struct options *options, bool leads)
{
	if (options->places[0])
		place = (unsigned char)options->places[!leads];
}

static const char *name_of(enum place which)
{
	return which == ON_HOST	  ? "HOST"
	       : which == MANAGED ? "MANAGED"
				  : "DEVICE";
}

void buffer_print_places(const struct options *options)
{
	const char *places = options->places;

	if (places[0])
		printf("# Send Buffer on %s (%c) and Receive Buffer on %s "
		       "(%c)\n",
		       name_of(places[0]), places[0], name_of(places[1]),
		       places[1]);
}

void *buffer_alloc(size_t count, size_t size)
{
	void *host = job_alloc(count, size), *buffer;

	if (place == ON_HOST)
		return host;
	buffer = gpu_alloc(place, count * size);
	gpu_copy(buffer, host, count * size);
	free(host);
	return buffer;
}

void buffer_free(void *buffer)
{
	if (place == ON_HOST)
		free(buffer);
	else if (buffer)
		gpu_free(buffer);
}

void buffer_fill(void *buffer, size_t len, uint64_t seed)
{
	void *host = place == ON_HOST ? buffer : job_alloc(1, len + 1);

	pattern_fill(host, len, seed);
	if (place == ON_HOST)
		return;
	gpu_copy(buffer, host, len);
	free(host);
}

size_t buffer_verify(const void *buffer, size_t len, uint64_t seed)
{
	size_t good;
	void *host;

	if (place == ON_HOST)
		return pattern_verify(buffer, len, seed);
	host = job_alloc(1, len + 1);
	gpu_copy(host, buffer, len);
	good = pattern_verify(host, len, seed);
	free(host);
	return good;
}
