// SPDX-License-Identifier: BSD-3-Clause
/* Floods of unexpected messages: who stores what, and that all ends. */
#include "tests/sim/fabric.h"
#include "tests/sim/rma.h"
#include "tests/sim/runs.h"
#include "tests/sim/settle.h"

enum {
	FLOODERS = 3,
	FLOOD = 2000,
	FLOOD_LEN = 2048,
	BUDGET = 256 * 1024,
	/* No flood has this tag. */
	OTHER_TAG = 1 << 20,
};

static struct flooder {
	struct op *latest;
	size_t sent;
} flooders[FLOODERS];

/* Node 0 is the receiver, and one bystander follows the flooders. */
static struct node *start_flooders(size_t buffer_limit)
{
	struct traits traits = plain_traits;

	traits.unexpected_limit = BUDGET;
	traits.buffer_limit = buffer_limit;
	start_connected(&traits, FLOODERS + 2);
	memset(flooders, 0, sizeof(flooders));
	return nodes[0];
}

/* Like blocking sends: each waits for the one before it. */
static void flood_for(uint64_t duration, size_t len)
{
	for (const uint64_t end = world.now + duration; world.now < end;) {
		bool more = false;

		for (size_t i = 0; i < FLOODERS; i++) {
			struct flooder *flooder = &flooders[i];

			while (flooder->sent < FLOOD &&
			       (!flooder->sent || flooder->latest->done))
				flooder->latest = op_send(
					nodes[i + 1], nodes[0],
					(struct order){
						.tag = flooder->sent++,
						.len = len,
						.flags = WEFT_BLOCKING });
			more |= flooder->sent < FLOOD;
		}
		run_for(more ? 20 * WEFT_US : end - world.now);
	}
}

static bool floods_are_over(void)
{
	for (size_t i = 0; i < FLOODERS; i++)
		if (flooders[i].sent < FLOOD || !flooders[i].latest->done)
			return false;
	return true;
}

static void expect_all_given_back(void)
{
	settle_traffic();
	run_for(WEFT_MS);
	for (size_t i = 0; i < node_count; i++) {
		const struct weft_tag *tag = &nodes[i]->worker->tag;

		expect(!tag->flow.used && !tag->flow.senders &&
		       weft_list_empty(&tag->flow.paused));
		expect(!tag->buffering.used && !tag->prefetched);
	}
}

/* It waits for a third rank, by name or not, and has a listener posted. */
static void senders_finish_and_receiver_stays_bounded(void)
{
	struct node *root = start_flooders(SIZE_MAX);
	struct node *third = nodes[FLOODERS + 1];
	const struct order other = { .tag = OTHER_TAG, .len = 8 };
	const size_t len = ONE_OF(200, FLOOD_LEN), before = root->bytes;
	struct op *awaited = op_recv(root, chance(50) ? third : NULL, other);

	op_recv(root, NULL,
		(struct order){ .tag = UINT64_C(7) << 32,
				.ignore = INT32_MAX });
	flood_for(200 * WEFT_MS, len);
	expect(floods_are_over());
	run_for(60 * WEFT_SECOND);
	expect(root->peak_bytes - before < 2 * BUDGET);
	for (size_t i = 0; i < node_count; i++)
		expect(!nodes[i]->warnings);

	/* One that sends little is not held back with the others. */
	for (int i = 0; i < 2; i++)
		expect(op_send(third, root, other)->done);
	expect(!await(awaited, WEFT_MS));
	expect(node_counter(root, WEFT_COUNTER_HOLDS) == FLOODERS);
	expect_all_given_back();
}

/* In each way that a program can wait, and before or after the flood. */
static void wanted_message_gets_past_the_flood(void)
{
	struct node *root = start_flooders(SIZE_MAX);
	struct node *from = chance(50) ? nodes[1] : NULL;
	const bool polls = chance(30), early = !polls && chance(50);
	const size_t before = root->bytes;
	struct order wanted = { .tag = OTHER_TAG, .ignore = ONE_OF(0, 0xff) };
	struct op *op = NULL;

	wanted.flags = polls ? WEFT_RECV_PEEK | WEFT_RECV_IMMEDIATE
			     : ONE_OF(0, WEFT_RECV_PEEK, WEFT_RECV_CLAIM);
	/* More patterns than an XOFF has room for. */
	for (uint64_t i = ONE_OF(0, 20); i; i--)
		op_recv(root, from, (struct order){ .tag = i << 40 });
	if (early)
		op = op_recv(root, from, wanted);
	flood_for(200 * WEFT_MS, FLOOD_LEN);
	expect(floods_are_over());
	op_send(nodes[1], root, (struct order){ .tag = OTHER_TAG });
	if (!early)
		op = op_recv(root, from, wanted);
	run_for(50 * WEFT_MS);
	if (polls)
		op = op_recv(root, from, wanted);
	expect(op->done && !op->status);
	/* Only that sender's envelopes have come, and not their payloads. */
	expect(root->peak_bytes - before < 2 * BUDGET + FLOOD * FLOOD_LEN / 4);
	expect_all_given_back();
}

/* The tag was wanted once, and no receive wants it now. */
static void old_want_lets_no_flood_through(void)
{
	struct node *root = start_flooders(SIZE_MAX);
	const struct order order = { .tag = OTHER_TAG, .len = 8 };
	size_t before;

	flood_for(200 * WEFT_MS, FLOOD_LEN);
	op_cancel(op_recv(root, nodes[1], order));
	run_for(WEFT_MS);
	op_send(nodes[1], root, order);
	run_for(50 * WEFT_MS);
	op_cancel(op_recv(root, nodes[1], (struct order){ .tag = FLOOD }));
	run_for(WEFT_MS);
	before = root->bytes;
	for (int i = 0; i < 10 * FLOOD; i++)
		expect(!await(op_send(nodes[1], root,
				      (struct order){ .tag = FLOOD, .len = 8 }),
			      WEFT_SECOND));
	expect(root->bytes - before < BUDGET);
	expect_all_given_back();
}

static void at_its_limit_a_sender_waits_and_says_so_once(void)
{
	const size_t limit = ONE_OF(0, BUDGET);
	struct node *root = start_flooders(limit);
	const size_t before = nodes[1]->bytes;

	flood_for(200 * WEFT_MS, FLOOD_LEN);
	run_for(60 * WEFT_SECOND);
	expect(!flooders[0].latest->done);
	expect(nodes[1]->peak_bytes - before < limit + 64 * WEFT_KIB);
	for (size_t tag = 0; tag < FLOOD; tag++) {
		for (size_t i = 1; i <= FLOODERS; i++)
			op_recv(root, nodes[i],
				(struct order){ .tag = tag, .len = FLOOD_LEN });
		flood_for(100 * WEFT_US, FLOOD_LEN);
	}
	flood_for(WEFT_SECOND, FLOOD_LEN);
	await_all(WEFT_SECOND);
	expect(floods_are_over() && !root->warnings);
	expect(nodes[1]->warnings == 1 &&
	       strstr(nodes[1]->last_line, "WEFT_BUFFER_LIMIT"));
	expect_all_given_back();
}

/* Like blocking sends from node 1, whose tags take turns. */
static void send_in_turns(int count, size_t len, uint64_t even, uint64_t odd)
{
	for (int i = 0; i < count; i++)
		expect(!await(op_send(nodes[1], nodes[0],
				      (struct order){ .tag = i % 2 ? odd : even,
						      .len = len,
						      .flags = WEFT_BLOCKING }),
			      WEFT_SECOND));
}

static void receive_from_first(int count, size_t len, uint64_t tag)
{
	for (int i = 0; i < count; i++)
		expect(!await(op_recv(nodes[0], nodes[1],
				      (struct order){ .tag = tag, .len = len }),
			      WEFT_SECOND));
}

/* Each bit of the wanted tag is in one tag of the flood or the other. */
static void similar_tags_stay_with_their_sender(void)
{
	struct node *root = start_flooders(SIZE_MAX);
	const size_t before = root->bytes;

	send_in_turns(5 * FLOOD, 200, 1, 2);
	op_recv(root, nodes[1], (struct order){ .tag = 3 });
	run_for(WEFT_SECOND);
	expect(root->peak_bytes - before < 2 * BUDGET);
	expect_all_given_back();
}

/* A held payload costs its sender more than a record in a bundle does. */
static void holding_payloads_keeps_to_the_limit(void)
{
	const size_t limit = (size_t)2 * FLOOD * 200;
	const struct weft_buffering *buffering;
	struct op *last;

	start_flooders(limit);
	buffering = &nodes[1]->worker->tag.buffering;
	send_in_turns(2 * FLOOD, 150, 1, 1);
	op_send(nodes[1], nodes[0], (struct order){ .tag = OTHER_TAG });
	last = op_recv(nodes[0], nodes[1], (struct order){ .tag = OTHER_TAG });
	expect(!await(last, WEFT_SECOND));
	expect(buffering->used > limit / 2 && buffering->used <= limit);
	expect_all_given_back();
}

/* Two channels take turns, and are received one after the other. */
static void read_ahead_follows_the_receiver(void)
{
	const uint64_t first = UINT64_C(1) << 32, second = UINT64_C(2) << 32;
	struct node *root = start_flooders(SIZE_MAX);
	int hits = 0;

	send_in_turns(4 * FLOOD, 200, first, second);
	op_send(nodes[1], root, (struct order){ .tag = OTHER_TAG });
	receive_from_first(1, 0, OTHER_TAG);
	for (int i = 0; i < 2 * FLOOD; i++) {
		const size_t before = root->worker->tag.prefetched;

		receive_from_first(1, 200, first);
		hits += root->worker->tag.prefetched < before;
		run_for(100 * WEFT_US);
	}
	/* Some of the others came whole, before the XOFF. */
	expect(hits > 3 * FLOOD / 2);
	expect_all_given_back();
}

/* It pauses for longer than a sender's first wait for an XON. */
static void slow_receiver_slows_its_sender(void)
{
	struct node *root = start_flooders(SIZE_MAX);
	const struct order order = { .len = FLOOD_LEN, .flags = WEFT_BLOCKING };
	struct op *latest = op_send(nodes[1], root, order);
	int sent = 1;

	for (int round = 1; round <= 40; round++) {
		for (int i = 0; i < 300; i++) {
			if (latest->done) {
				latest = op_send(nodes[1], root, order);
				sent++;
			}
			run_for(100 * WEFT_US);
		}
		receive_from_first(100, FLOOD_LEN, 0);
	}
	/* Unchecked, it would have sent three times what was received. */
	expect(sent < 40 * 100 + 1000);
	expect_all_given_back();
}

/* Each round needs buffering, and only the first waits to find that out. */
static void rounds_that_need_buffering_do_not_wait(void)
{
	uint64_t first = 0;

	start_flooders(SIZE_MAX);
	for (int round = 0; round < 20; round++) {
		const uint64_t start = world.now;

		send_in_turns(300, FLOOD_LEN, 1, 1);
		if (round)
			expect(world.now - start + 5 * WEFT_MS < first);
		else
			first = world.now - start;
		receive_from_first(300, FLOOD_LEN, 1);
	}
	expect_all_given_back();
}

/* One flood is still with its sender, and of another only the payloads are. */
static void completed_sends_outlive_their_sender(void)
{
	struct node *root = start_flooders(SIZE_MAX);

	flood_for(200 * WEFT_MS, FLOOD_LEN);
	expect(!await(
		op_recv(root, nodes[1],
			(struct order){ .tag = FLOOD - 1, .len = FLOOD_LEN }),
		WEFT_SECOND));
	for (size_t i = 1; i <= FLOODERS; i++)
		node_shut_down(nodes[i], WEFT_SECOND);
	run_for(2 * WEFT_SECOND);
	for (size_t i = 1; i <= FLOODERS; i++) {
		expect(nodes[i]->life == NODE_GONE && !nodes[i]->timed_out);
		for (int n = i == 1; n < FLOOD; n++)
			op_recv(root, NULL,
				(struct order){ .ignore = UINT64_MAX,
						.len = FLOOD_LEN });
	}
	await_all(WEFT_SECOND);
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

/* Neither RMA nor the answers to the receiver's own sends wait behind it. */
static void backlog_blocks_nothing_else(void)
{
	struct node *root = start_flooders(0);
	const struct order bulk = { .tag = OTHER_TAG, .len = 100000 };

	flood_for(200 * WEFT_MS, FLOOD_LEN);
	expect(!flooders[0].latest->done);
	op_recv(nodes[1], root, bulk);
	expect(!await(op_send(root, nodes[1], bulk), WEFT_SECOND));
	rma_start(nodes[1], zone_open(root, WEFT_REGION_PUT, 64),
		  (struct order){ .len = 64 }, false);
	expect(!await(rma_flush(nodes[1], root), WEFT_SECOND));
	expect(!flooders[0].latest->done);
	expect_all_given_back();
}

/* Nothing is in flight to it, so only a probe can tell. */
static void death_of_the_receiver_frees_the_backlog(void)
{
	struct node *root = start_flooders(BUDGET);

	flood_for(200 * WEFT_MS, FLOOD_LEN);
	run_for(60 * WEFT_SECOND);
	node_kill(root);
	expect(await(flooders[0].latest, 10 * WEFT_SECOND) == -EHOSTDOWN);
	expect(nodes[1]->errors == 1 && !nodes[1]->worker->tag.buffering.used);
}

const struct scenario flood_scenarios[] = {
	{ "senders-finish-and-receiver-stays-bounded",
	  senders_finish_and_receiver_stays_bounded, 6 },
	{ "wanted-message-gets-past-the-flood",
	  wanted_message_gets_past_the_flood, 20 },
	{ "old-want-lets-no-flood-through", old_want_lets_no_flood_through, 1 },
	{ "at-its-limit-a-sender-waits-and-says-so-once",
	  at_its_limit_a_sender_waits_and_says_so_once, 4 },
	{ "similar-tags-stay-with-their-sender",
	  similar_tags_stay_with_their_sender, 1 },
	{ "holding-payloads-keeps-to-the-limit",
	  holding_payloads_keeps_to_the_limit, 1 },
	{ "read-ahead-follows-the-receiver", read_ahead_follows_the_receiver,
	  1 },
	{ "slow-receiver-slows-its-sender", slow_receiver_slows_its_sender, 1 },
	{ "rounds-that-need-buffering-do-not-wait",
	  rounds_that_need_buffering_do_not_wait, 1 },
	{ "completed-sends-outlive-their-sender",
	  completed_sends_outlive_their_sender, 2 },
	{ "closing-workers-take-held-messages",
	  closing_workers_take_held_messages, 20 },
	{ "backlog-blocks-nothing-else", backlog_blocks_nothing_else, 2 },
	{ "death-of-the-receiver-frees-the-backlog",
	  death_of_the_receiver_frees_the_backlog, 2 },
	{ 0 },
};
