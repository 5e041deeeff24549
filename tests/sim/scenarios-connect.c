// SPDX-License-Identifier: BSD-3-Clause
/* Named cases of connecting, parting and dying. */
#include <limits.h>

#include "tests/sim/fabric.h"
#include "tests/sim/runs.h"
#include "tests/sim/settle.h"

static const struct order word = { .len = 8 };

static void exchange(struct node *a, struct node *b)
{
	op_recv(a, b, word);
	op_recv(b, a, word);
	op_send(a, b, word);
	op_send(b, a, word);
}

static void start_nodes(size_t count)
{
	while (count--)
		node_start(&plain_traits);
}

static void expect_no_output(void)
{
	for (size_t i = 0; i < node_count; i++)
		if (nodes[i]->warnings || nodes[i]->errors)
			fail("worker %zu printed: %s", i, nodes[i]->last_line);
}

static void expect_clean_end(uint64_t skew)
{
	settle_workers(skew);
	for (size_t i = 0; i < node_count; i++)
		expect(!nodes[i]->timed_out);
	expect_no_output();
}

static enum weft_cm_state state_towards(const struct node *node,
					const struct node *other)
{
	const struct weft_peer *peer =
		weft_peer_find(&node->worker->transport, other->id);

	return peer && peer->conn ? peer->conn->cm.state : WEFT_CM_IDLE;
}

static void lost_last_acknowledgement(void)
{
	struct node *parent = node_start(&plain_traits);
	size_t baseline = 0;

	fabric.lose_types = 1u << WEFT_CM_RESET;
	for (int round = 0; round < 3; round++) {
		struct node *child = node_start(&plain_traits);
		size_t cm_msgs;

		exchange(parent, child);
		await_all(WEFT_SECOND);
		node_remove(child, parent);
		node_remove(parent, child);
		run_for(roll(50 * WEFT_US));
		node_shut_down(child, roll(50 * WEFT_US));
		run_for(10 * WEFT_SECOND);
		cm_msgs = parent->cm_msgs;
		run_for(10 * WEFT_SECOND);
		expect(parent->cm_msgs == cm_msgs && !parent->links);
		expect(!parent->worker->transport.peers_by_id.count);
		expect(!baseline || parent->bytes == baseline);
		baseline = parent->bytes;
	}
	expect(fabric.lost);
	expect_no_output();
}

static void all_connect_at_once(void)
{
	fabric.drop = 30;
	fabric.duplicate = 30;
	fabric.straggle = 10;
	fabric.cm_msg_delay = ONE_OF(20, 50000) * WEFT_US;
	start_nodes(4);
	for (int round = 0; round < 3; round++)
		for (size_t i = 0; i < node_count; i++)
			for (size_t j = 0; j < i; j++)
				exchange(nodes[i], nodes[j]);
	await_all(120 * WEFT_SECOND);
	run_for(4 * WEFT_SECOND);
	for (size_t i = 0; i < node_count; i++) {
		expect(node_counter(nodes[i], WEFT_COUNTER_CONNECTS) == 3);
		expect(nodes[i]->links == 3);
	}
	expect_clean_end(WEFT_US);
}

static void busy_root_is_not_dead(void)
{
	struct traits narrow = plain_traits;
	struct node *root;

	narrow.cm_msg_slots = 1;
	root = node_start(&narrow);
	start_nodes(3);
	for (size_t i = 1; i < node_count; i++) {
		op_recv(root, NULL, word);
		op_send(nodes[i], root, word);
	}
	node_pause(root, 60 * WEFT_SECOND);
	await_all(70 * WEFT_SECOND);
	expect(root->links == 3);
	expect_clean_end(WEFT_US);
}

static void paused_peer_is_not_dead(void)
{
	struct traits traits = plain_traits;

	traits.host = roll(2);
	node_start(&traits);
	node_start(&traits);
	exchange(nodes[0], nodes[1]);
	await_all(WEFT_SECOND);
	node_pause(nodes[1], 600 * WEFT_SECOND);
	op_recv(nodes[0], nodes[1], word);
	op_send(nodes[0], nodes[1], (struct order){ .len = 100000 });
	run_for(600 * WEFT_SECOND);
	op_recv(nodes[1], nodes[0], (struct order){ .len = 100000 });
	op_send(nodes[1], nodes[0], word);
	await_all(WEFT_SECOND);
	expect_clean_end(WEFT_US);
}

static void suspended_job_resumes_its_connects(void)
{
	start_nodes(2);
	exchange(nodes[0], nodes[1]);
	run_for(roll(60 * WEFT_US));
	node_pause(nodes[0], 600 * WEFT_SECOND);
	node_pause(nodes[1], 600 * WEFT_SECOND + roll(WEFT_SECOND));
	run_for(601 * WEFT_SECOND);
	await_all(4 * WEFT_SECOND);
	expect_clean_end(WEFT_US);
}

static void reused_numbers_and_late_packets(void)
{
	struct node *parent = node_start(&plain_traits);
	struct node *first = node_start(&plain_traits);
	struct node *second;

	exchange(parent, first);
	await_all(WEFT_SECOND);
	node_remove(parent, first);
	node_shut_down(first, WEFT_SECOND);
	run_for(10 * WEFT_SECOND);

	second = node_start(&plain_traits);
	exchange(parent, second);
	for (int round = 0; round < 4; round++) {
		fabric_replay_all();
		run_for(roll(100 * WEFT_US));
		exchange(parent, second);
	}
	await_all(WEFT_SECOND);
	run_for(10 * WEFT_SECOND);
	expect(node_counter(second, WEFT_COUNTER_CONNECTS) == 1);
	expect(parent->links == 1 && second->links == 1);
	expect(parent->worker->transport.peers_by_id.count == 1);
	expect_clean_end(WEFT_US);
}

static void late_hello_of_a_departed_peer(void)
{
	struct node *parent = node_start(&plain_traits);
	struct node *child = node_start(&plain_traits);

	exchange(child, parent);
	await_all(WEFT_SECOND);
	node_remove(parent, child);
	node_shut_down(child, WEFT_SECOND);
	run_for(10 * WEFT_SECOND);
	expect(parent->worker->transport.peers_by_id.count == 0);

	fabric_replay_all();
	run_for(WEFT_SECOND);
	expect(parent->links == 0 &&
	       parent->worker->transport.peers_by_id.count == 0);
	expect_clean_end(WEFT_US);
}

static void step_until(const struct node *node, const struct node *other,
		       enum weft_cm_state state)
{
	const uint64_t deadline = world.now + WEFT_SECOND;

	while (state_towards(node, other) != state) {
		if (world.now > deadline)
			fail("a connection never got to be %s",
			     weft_cm_state_names[state]);
		run_for(WEFT_US / 4);
	}
}

/* Bring @node's connection to @state, with no operation left waiting. */
static void drive_to(struct node *node, struct node *other,
		     enum weft_cm_state state)
{
	if (state == WEFT_CM_IDLE) {
		node_add(node, other);
	} else if (state == WEFT_CM_CONNECTING) {
		op_cancel(op_send(node, other, word));
	} else if (state == WEFT_CM_ACCEPTING) {
		op_send(other, node, word);
	} else {
		exchange(node, other);
		await_all(WEFT_SECOND);
	}
	if (state == WEFT_CM_LEAVING || state == WEFT_CM_LEFT) {
		node_pause(other, WEFT_MS);
		node_remove(node, other);
	} else if (state >= WEFT_CM_ANSWERING) {
		node->refusals = state == WEFT_CM_ANSWERING ? 8 : 0;
		node_remove(other, node);
	}
	step_until(node, other, state);
}

static void close_from_every_state(void)
{
	for (enum weft_cm_state state = 0; state < WEFT_CM_NSTATES; state++) {
		struct node *node = node_start(&plain_traits);
		struct node *other = node_start(&plain_traits);

		drive_to(node, other, state);
		node_shut_down(node, 30 * WEFT_SECOND);
		run_for(FABRIC_PATIENCE + 10 * WEFT_MS);
		expect(node->life == NODE_GONE && !node->timed_out);
		expect(!node->errors && !node->warnings);
		settle_traffic();
		expect(!other->links || state == WEFT_CM_CONNECTING);
		settle_workers(0);
		op_forget_all();
	}
}

static void skewed_shutdown_after_barrier(void)
{
	start_nodes(4);
	fabric.lose_types = chance(50) ? 1u << WEFT_CM_RESET : 0;
	fabric.drop = 20;
	for (size_t i = 0; i < node_count; i++)
		for (size_t j = 0; j < i; j++)
			exchange(nodes[i], nodes[j]);
	/* Each leaves once its own part is over, whatever the others do. */
	for (size_t left = node_count; left;) {
		expect(world.now < 60 * WEFT_SECOND);
		run_for(roll(40 * WEFT_US + world.now / 4));
		for (size_t i = 0; i < node_count; i++) {
			if (!node_can_act(nodes[i]) || nodes[i]->pending ||
			    chance(50))
				continue;
			node_shut_down(nodes[i], 5 * WEFT_SECOND);
			left--;
		}
	}
	await_all(0);
	expect_clean_end(0);
}

static void killed_peer_fails_only_its_own(void)
{
	const struct order bulk = { .tag = 1, .len = 300000 };
	struct traits traits = plain_traits;
	struct op *doomed[3];

	traits.host = roll(2);
	traits.max_read = ONE_OF(0, 4096);
	traits.window = 2;
	for (int i = 0; i < 3; i++)
		node_start(&traits);
	exchange(nodes[0], nodes[2]);
	exchange(nodes[1], nodes[2]);
	await_all(WEFT_SECOND);

	op_recv(nodes[2], nodes[0], bulk);
	op_send(nodes[2], nodes[0], bulk);
	doomed[0] = op_send(nodes[0], nodes[2], bulk);
	doomed[1] = op_recv(nodes[0], nodes[2], bulk);
	doomed[2] = op_recv(nodes[1], nodes[2], word);
	run_for(roll(100 * WEFT_US));
	node_kill(nodes[2]);
	run_for((traits.host ? 1 : 10) * WEFT_SECOND);
	for (size_t i = 0; i < WEFT_COUNT(doomed); i++)
		expect(doomed[i]->done && doomed[i]->status == -EHOSTDOWN);
	expect(nodes[0]->errors == 1 &&
	       strstr(nodes[0]->last_line, "worker 2"));
	expect(nodes[0]->losses == 1 && nodes[1]->losses == 1);
	expect(op_send(nodes[0], nodes[2], word)->status == -EHOSTDOWN);

	op_send(nodes[0], nodes[1], bulk);
	expect(!await(op_recv(nodes[1], nodes[0], bulk), WEFT_SECOND));
}

static void disconnect_without_credits_ends(void)
{
	struct traits traits = plain_traits;

	traits.window = 1;
	node_start(&traits);
	node_start(&traits);
	exchange(nodes[0], nodes[1]);
	await_all(WEFT_SECOND);
	run_for(WEFT_MS);
	/* Its adapter takes the packet, but the credit never comes back. */
	node_pause(nodes[1], WEFT_SECOND);
	expect(op_send(nodes[0], nodes[1], word)->done);
	run_for(WEFT_MS);
	node_kill(nodes[1]);
	settle_workers(0);
	expect(!nodes[0]->timed_out);
}

static void unanswered_connect_times_out(void)
{
	struct op *send;

	start_nodes(2);
	node_kill(nodes[1]);
	send = op_send(nodes[0], nodes[1], word);
	expect(await(send, 301 * WEFT_SECOND) == -ETIMEDOUT);
	expect(send->done_at >= 300 * WEFT_SECOND);
	expect(nodes[0]->errors == 1 && !nodes[0]->links);
	expect(strstr(nodes[0]->last_line, "WEFT_CONNECT_TIMEOUT"));
}

/* Stop worker 1 before first contact, or between its HELLO and our ACCEPT. */
static struct op *wait_for_stopped_peer(void)
{
	struct traits traits = plain_traits;
	const bool sends = chance(50);

	traits.host = 1;
	traits.connect_seconds = ONE_OF(1, 2, 30);
	node_start(&traits);
	node_start(&traits);
	if (chance(50)) {
		op_recv(nodes[0], nodes[1], word);
		op_send(nodes[1], nodes[0], word);
		step_until(nodes[1], nodes[0], WEFT_CM_CONNECTING);
	}
	node_pause(nodes[1], 100 * WEFT_SECOND);
	return (sends ? op_send : op_recv)(
		nodes[0], nodes[1], (struct order){ .tag = 1, .len = 8 });
}

static void stopped_before_first_contact(void)
{
	const struct order other = { .tag = 1, .len = 8 };
	const struct op *op = wait_for_stopped_peer();

	run_for(100 * WEFT_SECOND);
	expect(!op->done);
	(op->is_send ? op_recv : op_send)(nodes[1], nodes[0], other);
	await_all(5 * WEFT_SECOND);
	expect_clean_end(WEFT_US);
}

static void killed_while_stopped(void)
{
	struct op *op = wait_for_stopped_peer();

	run_for(50 * WEFT_SECOND);
	expect(!op->done);
	node_kill(nodes[1]);
	expect(await(op, 40 * WEFT_SECOND) < 0);
	expect(nodes[0]->errors == 1 && !nodes[0]->links);
}

/* The peer runs, so its node cannot excuse the silence. */
static void broken_network_times_out(void)
{
	struct traits traits = plain_traits;

	traits.host = 1;
	traits.connect_seconds = 2;
	node_start(&traits);
	node_start(&traits)->shunned = true;
	fabric.lose_types = 1u << WEFT_CM_HELLO;
	expect(await(op_send(nodes[0], nodes[1], word), 4 * WEFT_SECOND) ==
	       -ETIMEDOUT);
}

/* The far path shows nothing, so only a timeout of never helps. */
static void connect_timeout_of_never(void)
{
	struct traits traits = plain_traits;

	traits.connect_seconds = UINT_MAX;
	node_start(&traits);
	node_start(&traits);
	node_pause(nodes[1], 2000 * WEFT_SECOND);
	op_send(nodes[0], nodes[1], word);
	run_for(500 * WEFT_SECOND);
	/* A timer that is late postpones the deadline, which must not wrap. */
	node_pause(nodes[0], 500 * WEFT_SECOND);
	run_for(1500 * WEFT_SECOND);
	op_recv(nodes[1], nodes[0], word);
	await_all(5 * WEFT_SECOND);
	expect_clean_end(WEFT_US);
}

static void spoil_secret(struct node *node)
{
	uint8_t bytes[WEFT_ADDRESS_ROOM];
	struct weft_address address;

	memcpy(bytes, node->address, node->address_len);
	expect(!weft_address_decode(
		(struct weft_bytes){ bytes, node->address_len }, &address));
	address.secret[roll(WEFT_SECRET_BYTES)] ^= 1;
	weft_address_encode(&address, node->address);
	node->shunned = true;
}

static void wrong_secret_is_refused(void)
{
	start_nodes(2);
	spoil_secret(nodes[1]);
	expect(await(op_send(nodes[0], nodes[1], word), WEFT_SECOND) ==
	       -EACCES);
	expect(strstr(nodes[0]->last_line, "secret"));
	expect(node_counter(nodes[1], WEFT_COUNTER_BAD_PACKETS) == 1);
	expect(!nodes[1]->links &&
	       !nodes[1]->worker->transport.peers_by_id.count);
}

void play_storm(void)
{
	enum {
		CROWD = 4096
	};
	struct node *root = node_start(&plain_traits);

	fabric.drop = 2;
	fabric.duplicate = 2;
	start_nodes(CROWD);
	for (size_t i = 1; i <= CROWD; i++) {
		op_recv(root, NULL, word);
		op_send(nodes[i], root, word);
	}
	await_all(10 * WEFT_SECOND);
	expect(node_counter(root, WEFT_COUNTER_RETRIES));
	for (size_t i = 1; i <= CROWD; i++)
		exchange(root, nodes[i]);
	await_all(WEFT_SECOND);
	expect(node_counter(root, WEFT_COUNTER_CONNECTS) == CROWD);
	expect(root->links == CROWD);
	settle_peers();
	expect_clean_end(0);
}

const struct scenario connect_scenarios[] = {
	{ "lost-last-acknowledgement", lost_last_acknowledgement, 200 },
	{ "all-connect-at-once", all_connect_at_once, 10000 },
	{ "busy-root-is-not-dead", busy_root_is_not_dead, 50 },
	{ "paused-peer-is-not-dead", paused_peer_is_not_dead, 10 },
	{ "suspended-job-resumes-its-connects",
	  suspended_job_resumes_its_connects, 200 },
	{ "reused-numbers-and-late-packets", reused_numbers_and_late_packets,
	  500 },
	{ "late-hello-of-a-departed-peer", late_hello_of_a_departed_peer, 100 },
	{ "close-from-every-state", close_from_every_state, 100 },
	{ "skewed-shutdown-after-barrier", skewed_shutdown_after_barrier,
	  5000 },
	{ "killed-peer-fails-only-its-own", killed_peer_fails_only_its_own,
	  100 },
	{ "disconnect-without-credits-ends", disconnect_without_credits_ends,
	  5 },
	{ "unanswered-connect-times-out", unanswered_connect_times_out, 5 },
	{ "stopped-before-first-contact", stopped_before_first_contact, 60 },
	{ "killed-while-stopped", killed_while_stopped, 60 },
	{ "broken-network-times-out", broken_network_times_out, 20 },
	{ "connect-timeout-of-never", connect_timeout_of_never, 3 },
	{ "wrong-secret-is-refused", wrong_secret_is_refused, 50 },
	{ 0 },
};
