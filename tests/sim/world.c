// SPDX-License-Identifier: BSD-3-Clause
/* The virtual clock, the dice, and an allocator that counts and can fail. */
#include "tests/sim/world.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/sim/adapter.h"
#include "tests/sim/op.h"
#include "tests/sim/rma.h"

struct world world;
const char *world_program;
bool world_traced;

struct appointment {
	uint64_t when;
	uint64_t serial;
	void (*call)(void *arg);
	void *arg;
};

/* A binary heap, soonest first. */
static struct {
	struct appointment *at;
	size_t count;
	size_t capacity;
	uint64_t serial;
} agenda;

void fail(const char *format, ...)
{
	va_list args;

	fflush(stdout);
	fprintf(stderr, "sim: at %.6f s: ", (double)world.now / WEFT_SECOND);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fprintf(stderr, "\nsim: replay with: %s --trace %s\n", world_program,
		world.replay);
	/* A leak report for the abandoned run would bury the message. */
	_exit(1);
}

void trace(const char *format, ...)
{
	va_list args;

	if (!world_traced)
		return;
	printf("%11.6f ", (double)world.now / WEFT_SECOND);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
}

/* SplitMix64. */
static uint64_t next_random(void)
{
	uint64_t x = world.dice += UINT64_C(0x9e3779b97f4a7c15);

	x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
	return x ^ x >> 31;
}

uint64_t roll(uint64_t bound)
{
	return bound ? next_random() % bound : 0;
}

bool chance(unsigned int percent)
{
	return percent && roll(100) < percent;
}

void *resize(void *memory, size_t size)
{
	memory = realloc(memory, weft_max(size, 1));
	if (!memory)
		fail("the simulation itself is out of memory");
	return memory;
}

static bool sooner(const struct appointment *a, const struct appointment *b)
{
	return a->when != b->when ? a->when < b->when : a->serial < b->serial;
}

void call_at(uint64_t when, void (*call)(void *arg), void *arg)
{
	const struct appointment new = { when, agenda.serial++, call, arg };
	size_t i = agenda.count++;

	if (i == agenda.capacity) {
		agenda.capacity = 2 * i + 64;
		agenda.at = resize(agenda.at, agenda.capacity * sizeof(new));
	}
	for (; i && sooner(&new, &agenda.at[(i - 1) / 2]); i = (i - 1) / 2)
		agenda.at[i] = agenda.at[(i - 1) / 2];
	agenda.at[i] = new;
}

static struct appointment take_soonest(void)
{
	const struct appointment first = agenda.at[0];
	const struct appointment last = agenda.at[--agenda.count];
	size_t i = 0;

	for (size_t child; (child = 2 * i + 1) < agenda.count; i = child) {
		child += child + 1 < agenda.count &&
			 sooner(&agenda.at[child + 1], &agenda.at[child]);
		if (!sooner(&agenda.at[child], &last))
			break;
		agenda.at[i] = agenda.at[child];
	}
	agenda.at[i] = last;
	return first;
}

void run_for(uint64_t duration)
{
	const uint64_t end = world.now + duration;

	while (agenda.count && agenda.at[0].when <= end) {
		const struct appointment due = take_soonest();

		world.now = weft_max(world.now, due.when);
		due.call(due.arg);
	}
	world.now = end;
}

static uint64_t env_now(void)
{
	return world.now;
}

static void env_random(void *to, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)to)[i] = (uint8_t)next_random();
}

struct block {
	struct node *owner;
	size_t len;
};

/* Junk in new and freed blocks shows their misuse without a sanitizer. */
static void *env_alloc(size_t len)
{
	struct node *node = world.running;
	struct block *block;

	if (++world.allocations == world.doomed_allocation || node->famine) {
		node_starve(node);
		return NULL;
	}
	block = resize(NULL, sizeof(*block) + len);
	*block = (struct block){ node, len };
	node->peak_blocks = weft_max(node->peak_blocks, ++node->blocks);
	node->bytes += len;
	node->peak_bytes = weft_max(node->peak_bytes, node->bytes);
	return memset(block + 1, 0xa5, len);
}

static void env_free(void *memory)
{
	struct block *block;

	if (!memory)
		return;
	block = (struct block *)memory - 1;
	block->owner->blocks--;
	block->owner->bytes -= block->len;
	explicit_bzero(memory, block->len);
	free(block);
}

const struct weft_env world_env = { env_now, env_random, env_alloc, env_free };

void world_begin(uint64_t seed)
{
	world.now = 0;
	world.dice = seed;
	world.dice = next_random();
	world.allocations = 0;
	fabric_begin();
}

void world_end(void)
{
	for (size_t i = 0; i < node_count; i++)
		expect(nodes[i]->life == NODE_GONE);
	/* What is still on the wire frees itself on arrival. */
	while (agenda.count)
		run_for(WEFT_SECOND);
	fabric_end();
	datagram_forget_all();
	op_forget_all();
	rma_forget_all();
	pages_forget_all();
	node_forget_all();
	world.running = NULL;
}
