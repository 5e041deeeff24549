/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether a blocked process is idle, judged by counting events in all of its
 * threads. The limits are upper bounds that grow with the time that passes, so
 * a busy machine only makes them easier to meet.
 */
#ifndef TESTS_IDLE_H
#define TESTS_IDLE_H

#include <stdbool.h>
#include <stdint.h>

struct activity {
	int64_t ms;
	int64_t wake_ups; /* voluntary context switches */
	/* Each waiting loop of weft's reads the clock once a turn or more. */
	int64_t clock_reads;
};

struct activity activity_so_far(void);

/*
 * Call it from a thread that is not blocked. It lets a second pass, waits until
 * it has seen each other thread asleep, and prints the counts since @start.
 */
bool stays_idle(struct activity start);

#endif
