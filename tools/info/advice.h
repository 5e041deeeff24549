/* SPDX-License-Identifier: BSD-3-Clause */
/* Turning what the library said into a finding with a remedy. */
#ifndef TOOLS_INFO_ADVICE_H
#define TOOLS_INFO_ADVICE_H

#include "tools/info/agent.h"

#define MEMLOCK_REMEDY                                                \
	"set memlock to unlimited in /etc/security/limits.conf, and " \
	"LimitMEMLOCK=infinity for the launch daemon; give Slurm "    \
	"--propagate=NONE"

/* Return: a finding with the check and the remedy for a library @message. */
struct finding advise_on(enum grade grade, const char *message);

/* The same for a step that did not pass. */
struct finding advise_on_outcome(const char *check,
				 const struct outcome *outcome);

/*
 * Add a finding for each warning in an agent's @log. @no_rdma says that the
 * node is left without an RDMA path, which makes an unusable device a failure
 * and not a warning.
 */
void advise_on_log(struct findings *found, const char *log, bool no_rdma);

#endif
