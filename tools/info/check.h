/* SPDX-License-Identifier: BSD-3-Clause */
/* weft-info --check. */
#ifndef TOOLS_INFO_CHECK_H
#define TOOLS_INFO_CHECK_H

#include "tools/info/agent.h"

/* What each node tells the others first. */
struct node {
	char version[32];
	char name[68];
	uint32_t rank;
	struct address address;
};

#define NO_NODE UINT32_MAX

/* Complete only in the process that reports. */
struct cluster {
	struct node *nodes;
	uint32_t count;
	uint32_t self; /* NO_NODE in a process that does not lead its node */
	struct findings of_nodes;
	struct findings of_links;
	struct findings overall;
};

/* Return: the exit status. */
int check(double limit, bool json);

/* All processes call this. It adds what this node sees of its own links. */
void try_links(struct cluster *cluster, struct agent *agent);

/*
 * On the reporting node, once all findings are gathered: keep one finding for
 * each link, mark the slow links, and add a summary.
 */
void grade_links(struct cluster *cluster);

enum grade worst_grade(const struct cluster *cluster);
void report_text(const struct cluster *cluster);
void report_json(const struct cluster *cluster);

#endif
