// SPDX-License-Identifier: BSD-3-Clause
/* Spawning, memory and the title line, shared by all tests. */
#include "bench/job.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool job_is_child(void)
{
	MPI_Comm parent;

	MPI_Comm_get_parent(&parent);
	return parent != MPI_COMM_NULL;
}

static MPI_Comm spawn_copy(const struct options *options)
{
	char path[PATH_MAX];
	const char *program = realpath("/proc/self/exe", path);
	MPI_Comm child;

	MPI_Comm_spawn(program ? program : program_invocation_name,
		       options->args, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF,
		       &child, MPI_ERRCODES_IGNORE);
	return child;
}

void family_join(struct family *family, const struct options *options)
{
	bool child = job_is_child();

	if (child)
		MPI_Comm_get_parent(&family->inter);
	else
		family->inter = spawn_copy(options);
	MPI_Intercomm_merge(family->inter, child, &family->merged);
}

void family_leave(struct family *family)
{
	MPI_Comm_free(&family->merged);
	MPI_Comm_disconnect(&family->inter);
}

void job_fail(const char *format, ...)
{
	char text[512];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, PROGRAM ": %s\n", text);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	exit(EXIT_FAILURE);
}

void *job_alloc(size_t count, size_t size)
{
	size_t bytes = count * size;
	void *memory;

	if (posix_memalign(&memory, sysconf(_SC_PAGESIZE), bytes))
		job_fail("cannot allocate %zu bytes; ask for less with -m, -W "
			 "or -i",
			 bytes);
	/*
	 * Untouched pages all map the kernel's zero page, so reading them would
	 * always hit the cache and inflate the results.
	 */
	return memset(memory, JOB_FRESH_BYTE, bytes);
}

void job_print_title(const struct options *options)
{
	printf("# Weft MPI %s Test v%s\n", options->test->title,
	       PACKAGE_VERSION);
	if (options->spawned)
		puts("# Between a parent and its spawned child");
	if (options->threads)
		printf("# Threads in each rank: %d\n", options->threads);
	if (options->pause_ms)
		printf("# Computing in each iteration: %d ms\n",
		       options->pause_ms);
	if (options->rewrite)
		puts("# Buffers are rewritten and read in the timed loop");
}
