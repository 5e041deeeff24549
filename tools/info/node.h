/* SPDX-License-Identifier: BSD-3-Clause */
/* The checks of one node. @limit is in seconds, for each step. */
#ifndef TOOLS_INFO_NODE_H
#define TOOLS_INFO_NODE_H

#include "tools/info/agent.h"

/* What the transfers have shown of the paths that register memory. */
struct pinning {
	bool needed;
	bool tried;
	bool cached;
	bool copied;
};

/* Starts @agent with a job's own settings, and leaves it running. */
void check_paths(struct findings *found, struct agent *agent,
		 struct pinning *pinning);

void check_memlock(struct findings *found, const struct pinning *pinning);
void check_userfaultfd(struct findings *found, const struct pinning *pinning);
void check_cma(struct findings *found, double limit);
void check_open_mpi(struct findings *found, double limit);

#endif
