/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Talking to the job's other processes through the launcher's daemons, by PMIx.
 * MPI would not do: its messages may take the very link that is dead.
 */
#ifndef TOOLS_INFO_LAUNCHER_H
#define TOOLS_INFO_LAUNCHER_H

#include "tools/info/util.h"

struct launch {
	uint32_t rank;
	uint32_t size;
	/* The first rank on its node, which runs the node's checks. */
	bool leads;
};

/*
 * With no launcher, the job is this process alone.
 *
 * Return: NULL, or why a job that has other processes is out of reach.
 */
const char *launcher_join(struct launch *launch);
void launcher_leave(void);

/* All processes call the next two, in the same order. Failure is fatal. */
void launcher_barrier(void);
void launcher_publish(const char *key, const void *bytes, size_t len);

/* Return: a copy of what @rank has published. Free it. */
void *launcher_fetch(uint32_t rank, const char *key, size_t *len);

#endif
