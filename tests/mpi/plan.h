// SPDX-License-Identifier: BSD-3-Clause
/* The messages of a round of the random program. Every rank draws the same. */
#ifndef TESTS_MPI_PLAN_H
#define TESTS_MPI_PLAN_H

#include <stdint.h>

#include "tests/mpi/harness.h"

enum {
	MAX_MESSAGES = 200,
	/* Few, so that receives compete. Higher ones are each used once. */
	COMMON_TAGS = 4,
	TAGS = COMMON_TAGS + MAX_MESSAGES,
	/* The payload of all buffered sends of a round. */
	BUFFERED_BYTES = MIB,
};

enum comm {
	SHARED, /* by all threads, each with tags of its own */
	PRIVATE,
	REVERSED, /* its ranks are in the opposite order */
	COMMS
};

enum mode {
	STANDARD,
	SYNCHRONOUS,
	BUFFERED,
	READY,
	MODES
};

enum call {
	BLOCKING,
	NONBLOCKING,
	PERSISTENT,
	CALLS
};

/* Ranks are those of MPI_COMM_WORLD. A pattern may have wildcards. */
struct envelope {
	enum comm comm;
	int source;
	int tag;
};

/* No two have the same destination, envelope and length. */
struct planned {
	struct envelope envelope;
	int dest;
	int len;
	enum mode mode;
	enum call call;
	bool awaited;	/* the sender goes on only once it is complete */
	bool preposted; /* the send starts after a receive for its own tag */
	bool doomed;	/* the sender will try to cancel it */
};

struct plan {
	int count;
	int eagerness; /* the percentage of steps at which a rank receives */
	struct planned messages[MAX_MESSAGES];
};

/* Return: a number below @bound. */
int draw(uint64_t *dice, int bound);
bool chance(uint64_t *dice, int percent);

void plan_draw(struct plan *plan, uint64_t *dice);
bool matches(struct envelope pattern, struct envelope envelope);

/* Return: the message to this rank that has this envelope and length, or -1. */
int plan_find(const struct plan *plan, struct envelope envelope, int len);

/* A buffer with a random datatype, and blank bytes around and between. */
struct shape {
	unsigned char *memory;
	size_t size;
	void *base; /* this, @count and @type are for MPI */
	int count;
	MPI_Datatype type;
	int block;
	int stride;
};

struct shape shape_draw(uint64_t *dice, int len);
/* MPI allows that as soon as the operation has started. */
void shape_free_type(struct shape *shape);
/* Blank it all, and then write @len bytes that follow from @seed. */
void shape_fill(const struct shape *shape, int len, uint64_t seed);
bool shape_holds(const struct shape *shape, int len, uint64_t seed);
void shape_free(struct shape *shape);

#endif
