/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One simulated run: its clock, dice and allocator. All that happens in it
 * follows from the seed.
 */
#ifndef SIM_WORLD_H
#define SIM_WORLD_H

#include "core/env.h"
#include "core/util.h"

struct world {
	uint64_t now;
	uint64_t dice;
	struct node *running; /* whose library code is on the stack */
	size_t allocations;
	size_t doomed_allocation; /* counts from 1 */
	char replay[96];	  /* the arguments that repeat this run */
};

extern struct world world;
extern const struct weft_env world_env;
extern const char *world_program;
extern bool world_traced;

void world_begin(uint64_t seed);
void world_end(void);

_Noreturn void fail(const char *format, ...) WEFT_PRINTF(1, 2);
void trace(const char *format, ...) WEFT_PRINTF(1, 2);

#define expect(condition)  \
	((condition)       \
		 ? (void)0 \
		 : fail("%s:%d: expected %s", __FILE__, __LINE__, #condition))

/* Return: a number below @bound, or zero if that is zero. */
uint64_t roll(uint64_t bound);
bool chance(unsigned int percent);

#define ONE_OF(...)                              \
	((const uint64_t[]){ __VA_ARGS__ }[roll( \
		WEFT_COUNT(((const uint64_t[]){ __VA_ARGS__ })))])

/* realloc() for the simulation's own memory, which never runs out. */
void *resize(void *memory, size_t size);

/* Calls that are due together run in the order in which they were asked for. */
void call_at(uint64_t when, void (*call)(void *arg), void *arg);
void run_for(uint64_t duration);

#endif
