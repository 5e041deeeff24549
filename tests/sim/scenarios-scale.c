// SPDX-License-Identifier: BSD-3-Clause
/* What thousands of peers cost, in channels and in memory. */
#include <stdlib.h>

#include "tests/sim/adapter.h"
#include "tests/sim/runs.h"
#include "tests/sim/settle.h"

/* What glibc's malloc() adds to a block: its size, and rounding. */
#define BLOCK_OVERHEAD 16

static void pass(struct node *from, struct node *to, size_t len)
{
	op_recv(to, from, (struct order){ .len = len });
	op_send(from, to, (struct order){ .len = len });
}

static struct traits quiet_traits(void)
{
	struct traits traits = plain_traits;

	fabric.has_adapters = true;
	traits.quiet = true;
	return traits;
}

/*
 * A quarter of the messages are rendezvous, whose links ask for a channel.
 * carrier.c fails the run if a worker ever has more than its cap.
 */
void play_all_to_all(size_t count)
{
	struct traits traits = quiet_traits();

	traits.eager_limit = 256;
	traits.max_channels = 32;
	for (size_t i = 0; i < count; i++)
		node_start(&traits);
	for (size_t step = 1; step < count; step++) {
		for (size_t i = 0; i < count; i++)
			pass(nodes[i], nodes[(i + step) % count],
			     step % 4 ? 8 : 1000);
		await_all(WEFT_SECOND);
		op_forget_all();
	}
	for (size_t i = 0; i < count; i++) {
		expect(nodes[i]->links == count - 1);
		expect(nodes[i]->peak_channels == traits.max_channels);
		expect(node_counter(nodes[i], WEFT_COUNTER_VERBS_READ));
	}
	settle_workers(WEFT_US);
	for (size_t i = 0; i < count; i++)
		expect(!nodes[i]->timed_out && !nodes[i]->errors);
}

static void all_to_all(void)
{
	play_all_to_all(256);
}

static void expect_reported(struct node *node, const char *text)
{
	struct weft_text report = { resize(NULL, WEFT_REPORT_MAX),
				    WEFT_REPORT_MAX, 0 };

	weft_report_waits(node_enter(node), &report);
	expect(strstr(report.data, text));
	free(report.data);
}

/*
 * So many real workers would not fit in memory together. All but the first
 * batch are killed when they have talked, which the hub cannot know.
 */
static void hundred_thousand_peers(void)
{
	enum {
		PEERS = 100000,
		BATCH = 500,
	};
	const struct traits traits = quiet_traits();
	struct node *hub = node_start(&traits), *first;
	struct weft_peer_info info = { .size = sizeof(info) };
	size_t peak;

	while (node_count <= PEERS) {
		const size_t start = node_count;

		for (size_t i = 0; i < BATCH; i++)
			node_start(&traits);
		for (size_t i = start; i < node_count; i++) {
			pass(hub, nodes[i], 8);
			pass(nodes[i], hub, 8);
		}
		await_all(10 * WEFT_SECOND);
		op_forget_all();
		while (hub->adapter->replay.kept)
			run_for(WEFT_MS);
		for (size_t i = start; start > 1 && i < node_count; i++)
			node_kill(nodes[i]);
	}
	run_for(10 * WEFT_SECOND);
	first = nodes[1];
	expect(hub->links == PEERS && first->address_len >= 150);
	expect(!weft_peer_find(&hub->worker->transport, first->id)->conn);
	expect(!weft_peer_info(node_enter(hub),
			       node_contact(hub, first)->handle, &info));
	expect(!strcmp(info.path, "verbs"));
	expect_reported(hub, "): ready on verbs, credits 64 of 64");
	expect_reported(hub, "100000 peers of which 100000 in use");
	for (size_t i = 1; i <= BATCH; i++)
		pass(i % 2 ? hub : nodes[i], i % 2 ? nodes[i] : hub, 8);
	await_all(10 * WEFT_SECOND);
	expect(node_counter(hub, WEFT_COUNTER_CONNECTS) == PEERS);
	peak = hub->peak_bytes + hub->peak_blocks * BLOCK_OVERHEAD;
	trace("the hub's heap peaked at %.1f MiB", (double)peak / WEFT_MIB);
	expect(peak < 64 * WEFT_MIB);
	node_shut_down(hub, 30 * WEFT_SECOND);
	run_for(10 * WEFT_SECOND);
	expect(hub->life == NODE_GONE && !hub->timed_out && !hub->errors);
	trace("and at %.1f MiB in its shutdown",
	      (double)(hub->peak_bytes + hub->peak_blocks * BLOCK_OVERHEAD) /
		      WEFT_MIB);
}

/* Nothing else would ever free the link of a peer that was never added. */
static void parked_stranger_is_probed(void)
{
	struct traits traits = plain_traits;
	struct node *server, *client;

	fabric.has_adapters = chance(50);
	traits.park_above = 0;
	server = node_start(&traits);
	client = node_start(&traits);
	op_recv(server, NULL, (struct order){ .len = 8 });
	op_send(client, server, (struct order){ .len = 8 });
	await_all(WEFT_SECOND);
	run_for(30 * WEFT_SECOND + roll(5 * WEFT_SECOND));
	expect(server->links == 1 && !server->losses);
	if (!server->worker->transport.parked.count)
		run_for(WEFT_SECOND);
	expect(server->worker->transport.parked.count);
	node_kill(client);
	run_for(12 * WEFT_SECOND);
	expect(!server->links && !server->worker->transport.peers_by_id.count);
}

const struct scenario scale_scenarios[] = {
	{ "all-to-all", all_to_all, 1 },
	{ "hundred-thousand-peers", hundred_thousand_peers, 1 },
	{ "parked-stranger-is-probed", parked_stranger_is_probed, 50 },
	{ 0 },
};
