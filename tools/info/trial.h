/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Checked and timed transfers between two workers. Both ends make the same
 * calls: each step is an exchange, so both directions are tried at once.
 */
#ifndef TOOLS_INFO_TRIAL_H
#define TOOLS_INFO_TRIAL_H

#include <weft.h>

#include "tools/info/finding.h"

struct address {
	uint32_t len; /* zero if the worker did not open */
	unsigned char bytes[WEFT_ADDRESS_MAX];
};

enum verdict {
	PASSED,
	NO_GPU,	     /* nothing was tried */
	UNREACHABLE, /* the two share no path */
	DEAD,
	STALLED, /* connected, but data does not arrive */
	CORRUPT,
	STUCK, /* the process hung or crashed */
};

struct outcome {
	enum verdict verdict;
	char reason[1024];
	char path[16];
	struct speed speed;
	char gpu_route[16]; /* empty if staged */
	bool cached;	    /* a registration was used again */
	bool copied;	    /* one failed */
};

struct trials;

/* Each step ends within @limit seconds, or trials_settle() a little later. */
struct trials *trials_new(struct weft_worker *worker, double limit, bool gpu);

/*
 * Start to connect to a partner; the first one is number 0. Meeting all before
 * the first trial makes any number of dead links cost one time limit.
 */
void trials_meet(struct trials *trials, const struct address *address);

/* Wait until each has answered or failed. */
void trials_settle(struct trials *trials);

void trials_run(struct trials *trials, uint32_t partner,
		struct outcome *outcome);

/* After the worker has closed. */
void trials_free(struct trials *trials);

#endif
