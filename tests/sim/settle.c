// SPDX-License-Identifier: BSD-3-Clause
/* Waiting, with a limit, for everything to come to rest. */
#include "tests/sim/settle.h"

#include <stdio.h>
#include <unistd.h>

#include "tests/sim/rma.h"

/* A pause, a handshake that is given up, and then a connect that is. */
#define STALL (1000 * WEFT_SECOND)

/* Time passes in growing steps. Return: false once @limit has passed. */
static bool pass_time(uint64_t since, uint64_t limit)
{
	const uint64_t waited = world.now - since;

	if (waited >= limit)
		return false;
	run_for(weft_min(waited / 4 + 50 * WEFT_US, limit - waited));
	return true;
}

static _Noreturn void stall(const char *what, unsigned int number)
{
	fflush(stdout);
	for (size_t i = 0; world_traced && i < node_count; i++)
		if (nodes[i]->worker)
			weft_worker_dump(node_enter(nodes[i]), STDOUT_FILENO);
	fail("stalled: %s %u", what, number);
}

int await(const struct op *op, uint64_t limit)
{
	for (const uint64_t since = world.now; !op->done;)
		if (!pass_time(since, limit))
			stall("no completion for operation", op->id);
	return op->status;
}

void await_all(uint64_t limit)
{
	const uint64_t deadline = world.now + limit;

	for (uint32_t i = 0; i < op_count; i++)
		if (await(all_ops[i], weft_until(deadline, world.now)))
			fail("operation %u failed: %s", i,
			     strerror(-all_ops[i]->status));
}

void start_connected(const struct traits *traits, size_t count)
{
	const struct order empty = { 0 };

	for (size_t i = 0; i < count; i++) {
		node_start(traits);
		if (!i)
			continue;
		op_recv(nodes[0], nodes[i], empty);
		op_send(nodes[i], nodes[0], empty);
	}
	await_all(WEFT_SECOND);
}

static bool is_settled(const struct op *op)
{
	if (!op->is_send && !op->done)
		return (!op->match || op->owner->unsure) &&
		       (!op->other || op->other->life == NODE_RUNNING);
	if (!op->is_send)
		return !op->claimed || op->owner->life != NODE_RUNNING;
	return op->done &&
	       (op->status || op->taken || node_is_faulty(op->owner) ||
		node_is_faulty(op->other) || op->other->life != NODE_RUNNING);
}

static void receive_claimed(struct op *probe)
{
	if (probe->claimed && node_can_act(probe->owner))
		op_recv(probe->owner, NULL,
			(struct order){ .len = probe->match->order.len,
					.claim = probe });
}

static void receive_waiting(struct node *node)
{
	const struct order claim = {
		.ignore = UINT64_MAX,
		.flags = WEFT_RECV_CLAIM | WEFT_RECV_IMMEDIATE,
	};

	while (node_can_act(node) && !op_recv(node, NULL, claim)->status)
		;
}

/* Return: an operation that is not settled, or NULL. */
static const struct op *receive_all(void)
{
	const struct op *unsettled = NULL;

	for (size_t i = 0; i < node_count; i++)
		receive_waiting(nodes[i]);
	for (uint32_t i = 0; i < op_count; i++)
		receive_claimed(all_ops[i]);
	for (uint32_t i = 0; i < op_count && !unsettled; i++)
		if (!is_settled(all_ops[i]))
			unsettled = all_ops[i];
	return unsettled ? unsettled : rma_pending();
}

/* A receiver without a budget lets only one message through in each step. */
static void await_traffic(void)
{
	const struct op *last = NULL;
	uint64_t since = 0;

	for (const struct op *op; (op = receive_all()); last = op) {
		if (op != last)
			since = world.now;
		if (!pass_time(since, STALL))
			stall(op->done ? "nobody got completed send"
				       : "no completion for operation",
			      op->id);
	}
}

void settle_traffic(void)
{
	for (size_t i = 0; i < node_count; i++)
		run_for(weft_until(nodes[i]->paused_until, world.now));
	await_traffic();
	for (uint32_t i = 0; i < op_count; i++)
		if (!all_ops[i]->done)
			op_cancel(all_ops[i]);
	for (uint32_t i = 0; i < op_count; i++)
		await(all_ops[i], STALL);
	await_traffic();
}

static bool knows_anyone(const struct node *node)
{
	return node->worker &&
	       (node->links || node->worker->transport.peers_by_id.count);
}

void settle_peers(void)
{
	const uint64_t since = world.now;

	for (size_t i = 0; i < node_count; i++)
		for (size_t j = 0; j < nodes[i]->contact_count; j++)
			while (node_can_act(nodes[i]) &&
			       nodes[i]->contacts[j].adds)
				node_remove(nodes[i], nodes[j]);
	for (size_t i = 0; i < node_count; i++) {
		while (knows_anyone(nodes[i])) {
			/* What a faulty worker sent may still trickle in. */
			receive_all();
			if (!pass_time(since, STALL))
				stall("a removed peer lingers in worker",
				      (unsigned int)i);
		}
	}
}

void settle_workers(uint64_t skew)
{
	const size_t first = roll(node_count);
	uint64_t since;

	for (size_t i = 0; i < node_count; i++) {
		struct node *node = nodes[(first + i) % node_count];

		if (node->life == NODE_RUNNING)
			node_shut_down(node, node_ample_timeout());
		run_for(roll(skew));
	}
	since = world.now;
	for (size_t i = 0; i < node_count; i++)
		while (nodes[i]->life != NODE_GONE)
			if (!pass_time(since, STALL))
				stall("no end to worker", (unsigned int)i);
}
