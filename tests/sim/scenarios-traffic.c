// SPDX-License-Identifier: BSD-3-Clause
/* Named cases of traffic at its limits. */
#include "tests/sim/fabric.h"
#include "tests/sim/runs.h"
#include "tests/sim/settle.h"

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

static void packets_longer_than_a_record(void)
{
	struct traits traits = plain_traits;

	fabric.max_packet = 100 * WEFT_KIB;
	fabric.roomy = 100;
	traits.eager_limit = WEFT_MIB;
	start_connected(&traits, 2);
	for (size_t len = 65536 - 64; len < 300000;
	     len += len < 65540 ? 4 : len) {
		const struct order order = {
			.len = len,
			.flags = ONE_OF(0, WEFT_SEND_SYNC),
			.shape = SHAPE_STREAM,
		};

		op_send(nodes[0], nodes[1], order);
		op_recv(nodes[1], nodes[0], (struct order){ .len = len });
	}
	await_all(WEFT_SECOND);
}

/* Of longer messages, eager or not, the first four of a burst leave at once. */
static void only_streams_of_longer_messages_are_coalesced(void)
{
	const struct order order = { .len = ONE_OF(10000, 100000) };
	struct traits traits = plain_traits;

	fabric.coalesces = true;
	fabric.max_packet = 60 * WEFT_KIB;
	fabric.roomy = 100;
	traits.eager_limit = 32 * WEFT_KIB;
	start_connected(&traits, 2);
	for (int burst = 0; burst < 2; burst++) {
		nodes[0]->packets = 0;
		for (unsigned int i = 1; i <= 7; i++) {
			op_send(nodes[0], nodes[1], order);
			expect(nodes[0]->packets == weft_min(i, 4));
		}
		for (int i = 0; i < 7; i++)
			op_recv(nodes[1], nodes[0], order);
		await_all(WEFT_SECOND);
		expect(nodes[0]->packets == 5);
	}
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

/* Whatever its size, and also behind others that stay. */
static void unmatched_send_is_cancelled_at_its_receiver(void)
{
	struct order order = { .len = ONE_OF(0, 100, 20000) };
	struct op *sends[20];

	order.flags = order.len < 20000 || chance(50) ? WEFT_SEND_SYNC : 0;
	start_connected(&plain_traits, 2);
	for (size_t i = 0; i < WEFT_COUNT(sends); i++)
		sends[i] = op_send(nodes[1], nodes[0], order);
	run_for(WEFT_MS);
	op_recv(nodes[0], NULL, (struct order){ .flags = WEFT_RECV_CLAIM });
	op_recv(nodes[0], NULL, (struct order){ .flags = WEFT_RECV_PEEK });
	for (size_t i = WEFT_COUNT(sends); i--;)
		op_cancel_remote(sends[i]);
	for (size_t i = 1; i < WEFT_COUNT(sends); i++)
		expect(await(sends[i], WEFT_SECOND) == -ECANCELED);
	expect(!nodes[0]->worker->tag.unexpected.count);
	settle_traffic();
	expect(!sends[0]->status);
}

/* Also while it has a peer to look after. */
static void pools_shrink_after_a_burst(void)
{
	const struct order order = { .ignore = ONE_OF(0, 1) };
	size_t before;

	start_connected(&plain_traits, 2);
	op_recv(nodes[0], nodes[1], (struct order){ .tag = 2 });
	before = nodes[0]->bytes;
	for (int i = 0; i < 10000; i++)
		op_recv(nodes[0], nodes[1], order);
	expect(nodes[0]->bytes - before > 3 * WEFT_MIB);
	for (int i = 0; i < 10000; i++)
		op_send(nodes[1], nodes[0], (struct order){ 0 });
	await(all_ops[op_count - 1], WEFT_SECOND);
	run_for(2 * WEFT_SECOND);
	expect(nodes[0]->pending == 1 && nodes[0]->bytes - before < WEFT_MIB);
	settle_traffic();
}

/* Peers that nothing waits for are not even looked at. */
static void idle_peers_are_not_watched(void)
{
	struct weft_transport *transport;

	start_connected(&plain_traits, 20);
	transport = &nodes[0]->worker->transport;
	op_recv(nodes[0], nodes[7], (struct order){ .tag = 2 });
	run_for(2 * WEFT_SECOND);
	expect(!weft_list_empty(&transport->watched) &&
	       transport->watched.next == transport->watched.prev);
	settle_traffic();
	run_for(WEFT_SECOND);
	expect(weft_list_empty(&transport->watched));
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
	{ "packets-longer-than-a-record", packets_longer_than_a_record, 4 },
	{ "only-streams-of-longer-messages-are-coalesced",
	  only_streams_of_longer_messages_are_coalesced, 8 },
	{ "order-holds-across-wrap", order_holds_across_wrap, 300 },
	{ "long-queues-keep-their-order", long_queues_keep_their_order, 16 },
	{ "unmatched-send-is-cancelled-at-its-receiver",
	  unmatched_send_is_cancelled_at_its_receiver, 20 },
	{ "pools-shrink-after-a-burst", pools_shrink_after_a_burst, 2 },
	{ "idle-peers-are-not-watched", idle_peers_are_not_watched, 1 },
	{ "seed-repeats-exactly", seed_repeats_exactly, 100 },
	{ 0 },
};
