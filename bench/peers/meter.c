// SPDX-License-Identifier: BSD-3-Clause
/* Measures the heap by mallinfo, system calls by ptrace, mappings by /proc. */
#include "bench/peers/meter.h"

#include "bench/peers/procs.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

/* The tracer starts or stops counting at this signal, and swallows it. */
#define MARK SIGUSR1
#define CALL_STOP (SIGTRAP | 0x80)
#define HEAP_RESERVE (1 << 28)

static pid_t traced;
static volatile long *stops; /* one as a call begins, and one as it ends */

long meter_heap(void)
{
#if __GLIBC_PREREQ(2, 33)
	const struct mallinfo2 info = mallinfo2();
#else
	const struct mallinfo info = mallinfo();
#endif

	return (long)(info.uordblks + info.hblkhd);
}

/* Return the status with which the child ends. */
static int trace_child(pid_t child)
{
	bool counting = false;
	int status = 0;

	while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
		long signal = WSTOPSIG(status);

		if (signal == MARK) {
			ptrace(PTRACE_SETOPTIONS, child, 0L,
			       (long)PTRACE_O_TRACESYSGOOD);
			counting = !counting;
		}
		*stops += signal == CALL_STOP;
		if (signal == MARK || signal == CALL_STOP)
			signal = 0;
		ptrace(counting ? PTRACE_SYSCALL : PTRACE_CONT, child, 0L,
		       signal);
	}
	if (!WIFEXITED(status))
		die("the traced process ended with: %s",
		    strsignal(WTERMSIG(status)));
	return WEXITSTATUS(status);
}

void meter_trace(void)
{
	void *volatile block;
	pid_t child;

	stops = procs_shared_alloc(1, sizeof(*stops));
	child = procs_fork();
	if (child)
		_exit(trace_child(child));
	traced = getpid();
	if (ptrace(PTRACE_TRACEME, 0, 0L, 0L))
		die("cannot count system calls: %s; allow ptrace of children",
		    strerror(errno));
	/*
	 * Grow the heap now and never trim it, so that malloc() makes no system
	 * calls that would be counted.
	 */
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, -1);
	block = malloc(HEAP_RESERVE);
	free(block);
}

void meter_calls_begin(void)
{
	*stops = 0;
	kill(traced, MARK);
}

long meter_calls_end(void)
{
	kill(traced, MARK);
	/* That kill() is counted too, so two stops are the least possible. */
	if (*stops < 2)
		die("the tracer saw no system call, not even its own mark");
	return *stops / 2 - 1;
}

size_t meter_mappings(struct mapping *mappings, size_t max)
{
	FILE *file = fopen("/proc/self/smaps", "re");
	struct mapping *current = NULL;
	char line[4352];
	size_t count = 0;

	if (!file)
		die("cannot read /proc/self/smaps: %s", strerror(errno));
	while (fgets(line, sizeof(line), file)) {
		unsigned long start, end, major, minor, inode, kib;
		char rights[5];

		if (current && sscanf(line, "Pss: %lu", &kib) == 1)
			current->resident = kib << 10;
		if (sscanf(line, "%lx-%lx %4s %*x %lx:%lx %lu", &start, &end,
			   rights, &major, &minor, &inode) != 6)
			continue;
		current = NULL;
		if (rights[3] != 's' || strstr(line, " /dev/zero"))
			continue;
		if (count == max)
			die("a process has over %zu shared mappings", max);
		current = &mappings[count++];
		*current = (struct mapping){ major << 32 | minor, inode,
					     end - start, 0 };
	}
	fclose(file);
	return count;
}
