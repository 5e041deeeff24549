// SPDX-License-Identifier: BSD-3-Clause
/* Named cases of traffic at its limits. */
#include "tests/sim/fabric.h"
#include "tests/sim/runs.h"
#include "tests/sim/settle.h"

static void start_connected(const struct traits *traits, size_t count)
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

struct callback {
	struct weft_worker *worker;
	weft_peer_t peer;
	unsigned int calls;
};

static int reenter(void *state, size_t offset, const void *from, size_t len)
{
	struct callback *callback = state;
	struct weft_completion completion;

	(void)offset;
	expect(weft_send(callback->worker, callback->peer, 0, from, len,
			 NULL) == -EDEADLK);
	expect(weft_wait(callback->worker, &completion, 1, WEFT_FOREVER) ==
	       -EDEADLK);
	expect(weft_poll(callback->worker, &completion, 1) == 0);
	callback->calls++;
	return 0;
}

/* The only code of a caller's that weft ever runs is a stream's. */
static void receive_and_reenter(struct node *node, const struct node *from)
{
	struct callback callback = { node_enter(node),
				     node_contact(node, from)->handle, 0 };
	const struct weft_layout layout = {
		.size = sizeof(layout),
		.kind = WEFT_LAYOUT_STREAM,
		.unpack = reenter,
		.state = &callback,
	};
	struct weft_completion result;
	const struct weft_recv_args args = {
		.size = sizeof(args),
		.tag = 1,
		.len = 8,
		.layout = &layout,
		.result = &result,
	};

	expect(weft_recv_ex(callback.worker, &args) == WEFT_DONE);
	expect(callback.calls == 1 && !result.status);
	expect(node_counter(node, WEFT_COUNTER_NESTED) == 3);
}

static void send_without_credits_is_parked(void)
{
	const struct order word = { .len = 8, .flags = WEFT_BLOCKING };
	struct traits traits = plain_traits;
	struct op *parked;

	traits.window = 1;
	start_connected(&traits, 2);
	op_send(nodes[1], nodes[0], (struct order){ .tag = 1, .len = 8 });
	run_for(WEFT_MS);
	op_recv(nodes[1], nodes[0], word);
	op_recv(nodes[1], nodes[0], word);
	node_pause(nodes[1], WEFT_SECOND);
	expect(op_send(nodes[0], nodes[1], word)->done);
	parked = op_send(nodes[0], nodes[1], word);
	receive_and_reenter(nodes[0], nodes[1]);
	run_for(WEFT_SECOND - WEFT_MS);
	expect(!parked->done);
	await_all(2 * WEFT_MS);
}

/* Well within a housekeeping round, which would hide a lost wake-up. */
static void refused_last_send_is_retried(void)
{
	struct order order = { .flags = WEFT_SEND_SYNC };

	order.len = ONE_OF(8, 20000);
	start_connected(&plain_traits, 4);
	for (size_t i = 1; i < node_count; i++)
		op_send(nodes[i], nodes[0], order);
	order.flags = 0;
	for (size_t i = 1; i < node_count; i++) {
		const bool last = i + 1 == node_count;

		run_for(WEFT_MS);
		/* A long message needs a read first, and then its answer. */
		nodes[0]->refusals = last && order.len == 8;
		op_recv(nodes[0], NULL, order);
		nodes[0]->refusals += last && order.len != 8;
	}
	await_all(WEFT_MS);
	expect(!nodes[0]->refusals);
}

static void little_pinnable_memory(void)
{
	struct traits traits = plain_traits;

	fabric.max_packet = 60 * WEFT_KIB;
	traits.pin_limit = 4 * WEFT_MIB;
	start_connected(&traits, 2);
	/* 256 MiB each way, in messages below the limit and above it. */
	for (size_t wave = 0; wave < 64; wave++) {
		const bool big = wave % 2;
		const struct order order = { .len = big ? 13 * WEFT_MIB / 2
							: WEFT_MIB / 2 };

		for (size_t i = 0; i < (big ? 2 : 6); i++) {
			op_send(nodes[i % 2], nodes[1 - i % 2], order);
			op_recv(nodes[1 - i % 2], nodes[i % 2], order);
		}
		await_all(WEFT_SECOND);
		for (uint32_t i = 0; i < op_count; i++)
			payload_free(all_ops[i]);
	}
	expect(node_counter(nodes[0], WEFT_COUNTER_COPY_FALLBACKS));
	expect(node_counter(nodes[0], WEFT_COUNTER_VERBS_READ));
}

static void longer_than_one_read(void)
{
	const struct order order = { .len = 10 * WEFT_MIB };

	start_connected(&plain_traits, 2);
	op_send(nodes[0], nodes[1], order);
	op_recv(nodes[1], nodes[0], order);
	await_all(WEFT_SECOND);
	expect(node_counter(nodes[1], WEFT_COUNTER_VERBS_READ) == order.len);
}

static void longer_than_32_bits(void)
{
	const struct order order = { .len = 4 * WEFT_GIB + 1,
				     .shape = SHAPE_STREAM };

	fabric.max_packet = 60 * WEFT_KIB;
	start_connected(&plain_traits, 2);
	op_send(nodes[0], nodes[1], order);
	op_recv(nodes[1], nodes[0], order);
	await_all(60 * WEFT_SECOND);
	expect(node_counter(nodes[1], WEFT_COUNTER_VERBS_RECEIVED) ==
	       order.len);
}

enum {
	FLOODERS = 3,
	FLOOD = 500,
	FLOOD_LEN = 2048,
	BUDGET = 256 * 1024,
};

/* Like blocking sends: each waits for the one before it. */
static void flood_for(uint64_t duration, struct op *latest[], size_t sent[])
{
	for (const uint64_t end = world.now + duration; world.now < end;) {
		for (size_t i = 0; i < FLOODERS; i++) {
			while (sent[i] < FLOOD && (!sent[i] || latest[i]->done))
				latest[i] = op_send(
					nodes[i + 1], nodes[0],
					(struct order){
						.tag = sent[i]++,
						.len = FLOOD_LEN,
						.flags = WEFT_BLOCKING });
		}
		run_for(WEFT_MS);
	}
}

static void flood_is_held_then_budget_doubles(void)
{
	struct traits traits = plain_traits;
	struct op *latest[FLOODERS], *last;
	size_t sent[FLOODERS] = { 0 }, before;
	const struct weft_flow *flow;
	struct node *root;

	traits.unexpected_limit = BUDGET;
	start_connected(&traits, 1 + FLOODERS);
	root = nodes[0];
	flow = &root->worker->tag.flow;
	before = root->bytes;

	/* It polls, but waits for nothing. */
	flood_for(20 * WEFT_SECOND, latest, sent);
	expect(root->peak_bytes - before < 2 * BUDGET);
	expect(flow->budget == BUDGET && !root->warnings && sent[0] < FLOOD);

	last = op_recv(root, nodes[1],
		       (struct order){ .tag = FLOOD - 1, .len = FLOOD_LEN });
	flood_for(4900 * WEFT_MS, latest, sent);
	expect(flow->budget == BUDGET);
	flood_for(1200 * WEFT_MS, latest, sent);
	expect(flow->budget == 2 * BUDGET);
	flood_for(5500 * WEFT_MS, latest, sent);
	expect(flow->budget == 4 * BUDGET);
	flood_for(15 * WEFT_SECOND, latest, sent);
	expect(last->done && !last->status && flow->budget <= 16 * BUDGET);
	expect(root->warnings == 1 &&
	       strstr(root->last_line, "WEFT_UNEXPECTED_LIMIT"));
	settle_traffic();
	expect(!flow->used);
}

/* Short messages that come and go must not pass for the flood's relief. */
static void heartbeat_does_not_postpone_growth(void)
{
	const struct order beat = { .tag = FLOOD, .len = 8 };
	struct traits traits = plain_traits;
	struct op *latest[FLOODERS], *last;
	size_t sent[FLOODERS] = { 0 };
	struct node *root, *beater;

	traits.unexpected_limit = BUDGET;
	start_connected(&traits, 2 + FLOODERS);
	root = nodes[0];
	beater = nodes[1 + FLOODERS];
	last = op_recv(root, nodes[1],
		       (struct order){ .tag = FLOOD - 1, .len = FLOOD_LEN });
	for (int second = 0; second < 30; second++) {
		flood_for(WEFT_SECOND / 2, latest, sent);
		op_send(beater, root, beat);
		flood_for(WEFT_SECOND / 2, latest, sent);
		op_recv(root, beater, beat);
	}
	expect(last->done && !last->status);
	settle_traffic();
}

static void closing_workers_take_held_messages(void)
{
	const struct order order = { .len = 1000 };
	struct traits traits = plain_traits;

	traits.unexpected_limit = 0;
	start_connected(&traits, 2);
	for (int round = 0; round < 2; round++) {
		op_send(nodes[0], nodes[1], order);
		op_send(nodes[1], nodes[0], order);
		run_for(WEFT_MS);
	}
	expect(nodes[0]->pending && nodes[1]->pending);
	settle_workers(0);
	expect(!nodes[0]->timed_out && !nodes[1]->timed_out);
}

static void order_holds_across_wrap(void)
{
	struct traits traits = plain_traits;

	traits.worn = true;
	node_start(&traits);
	node_start(&traits);
	for (int round = 0; round < 6; round++) {
		for (int i = 0; i < 8; i++) {
			const struct order order = {
				.ignore = chance(50) ? UINT64_MAX : 0,
				.len = 20000,
			};

			op_recv(nodes[0], chance(25) ? NULL : nodes[1], order);
		}
		for (int i = 0; i < 8; i++) {
			struct order order = { .len = ONE_OF(0, 100, 20000) };

			order.flags = chance(25) ? WEFT_SEND_SYNC : 0;
			op_send(nodes[1], nodes[0], order);
		}
		await_all(WEFT_SECOND);
		/* The next round takes a new session. */
		node_remove(nodes[1], nodes[0]);
		run_for(WEFT_MS);
	}
}

/* Enough for the match bins to grow twice, and to fill the self path. */
static void long_queues_keep_their_order(void)
{
	enum {
		COUNT = 1500,
		TAGS = 200
	};
	const bool posted_first = chance(50);
	struct node *sender;

	start_connected(&plain_traits, 2);
	sender = nodes[roll(2)];
	for (int half = 0; half < 2; half++) {
		for (uint64_t i = 0; i < COUNT; i++) {
			const struct order order = { .tag = i % TAGS,
						     .len = 8 };

			if (posted_first == half)
				op_send(sender, nodes[0], order);
			else
				op_recv(nodes[0], chance(5) ? NULL : sender,
					order);
		}
		run_for(100 * WEFT_MS);
	}
	await_all(0);
}

static void seed_repeats_exactly(void)
{
	const uint64_t seed = roll(UINT32_MAX);
	struct world first;

	run_seed(seed);
	first = world;
	run_seed(seed);
	expect(world.now == first.now && world.dice == first.dice);
	expect(world.allocations == first.allocations);
}

const struct scenario traffic_scenarios[] = {
	{ "send-without-credits-is-parked", send_without_credits_is_parked,
	  20 },
	{ "refused-last-send-is-retried", refused_last_send_is_retried, 50 },
	{ "little-pinnable-memory", little_pinnable_memory, 1 },
	{ "longer-than-one-read", longer_than_one_read, 1 },
	{ "longer-than-32-bits", longer_than_32_bits, 1 },
	{ "flood-is-held-then-budget-doubles",
	  flood_is_held_then_budget_doubles, 3 },
	{ "heartbeat-does-not-postpone-growth",
	  heartbeat_does_not_postpone_growth, 3 },
	{ "closing-workers-take-held-messages",
	  closing_workers_take_held_messages, 20 },
	{ "order-holds-across-wrap", order_holds_across_wrap, 300 },
	{ "long-queues-keep-their-order", long_queues_keep_their_order, 16 },
	{ "seed-repeats-exactly", seed_repeats_exactly, 100 },
	{ 0 },
};
