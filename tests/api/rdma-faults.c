// SPDX-License-Identifier: BSD-3-Clause
/* Direct regions on the verbs double, which can count and can break links. */
#include "../doubles/verbs/hca.h"
#include "rdma.h"

/* Injected faults outlast a test, so each has devices of its own. */
static const char *device(unsigned int index)
{
	static char name[32];

	snprintf(name, sizeof(name), "%c%d", 'p' + index, (int)getpid());
	return name;
}

/* With @ports devices, each on a fabric of its own. */
static struct weft_worker *open_on(const char *node, unsigned int ports,
				   const char *settings)
{
	char text[256];
	int len = 0;

	for (unsigned int i = 0; i < ports; i++)
		len += snprintf(text + len, sizeof(text) - (size_t)len,
				"%s%s %s net=%u subnet=%u", i ? "; " : "",
				device(i), settings, i, i);
	setenv("HCA_DEVICES", text, 1);
	setenv("HCA_NODE", node, 1);
	return open_worker(NULL);
}

static void inject(const char *event, unsigned int index, const char *node)
{
	char port[48];

	snprintf(port, sizeof(port), "%s@%s:1", device(index), node);
	CHECK(!hca_inject(event, port, 0));
}

static void break_soon_and_quietly(void)
{
	setenv("WEFT_ACK_TIMEOUT", "5ms", 1);
	setenv("WEFT_LOG", "error", 1);
}

enum {
	STREAM = 1000
};

static void start_stream(const struct pair *origin, const struct window *window,
			 struct request puts[STREAM], const char *from)
{
	for (size_t i = 0; i < STREAM; i++)
		start_put(origin, &puts[i], &window->key, 8 * i, from + 8 * i,
			  8);
}

static void await_stream(const struct pair *origin, struct request puts[STREAM])
{
	for (size_t i = 0; i < STREAM; i++)
		CHECK_EQ(await(origin, &puts[i]), 0);
}

/* Return: the signalled requests that a stream of short puts took. */
static uint64_t stream_on(const char *settings)
{
	static struct request puts[STREAM];
	struct weft_worker *target = open_on("1", 1, settings);
	const struct pair origin =
		local_pair(open_on("0", 1, settings), target);
	const struct window window = open_window(target, 8 * (size_t)STREAM);
	char *from = new_pattern(window.len, 1);
	struct hca_counters before, after;
	uint64_t direct;

	await_rdma(&origin, &window.key, 8);
	direct = counter(origin.worker, "accesses_direct");
	CHECK(!hca_count(device(0), &before));
	start_stream(&origin, &window, puts, from);
	pass_message(origin.worker, target, LONG);
	await_stream(&origin, puts);
	CHECK(!hca_count(device(0), &after));
	CHECK(holds(window.memory, window.len, 1, 0));
	CHECK_EQ(counter(origin.worker, "accesses_direct") - direct, STREAM);
	weft_worker_close(origin.worker);
	weft_worker_close(target);
	free(from);
	return after.signalled - before.signalled;
}

static void a_stream_shares_completions(void)
{
	const uint64_t signalled = stream_on("");

	note("%d puts took %d completions", STREAM, (int)signalled);
	CHECK_BELOW(signalled, STREAM / 4);
}

static void a_stream_fits_queues_of_16(void)
{
	stream_on("max_cqe=16 max_wr=16 max_srq_wr=16 inline=0");
}

/* The target's port is cut once it has taken some of the put's eight writes. */
static void a_break_within_a_put_is_mended(void)
{
	struct weft_worker *target;
	struct request request;
	struct window window;
	struct pair origin;
	char *from = new_pattern(8 * MIB, 1);

	break_soon_and_quietly();
	target = open_on("1", 1, "cut_after=3m");
	origin = local_pair(open_on("0", 1, ""), target);
	window = open_window(target, 8 * MIB);
	await_rdma(&origin, &window.key, 8);
	start_put(&origin, &request, &window.key, 0, from, window.len);
	while (!counter(origin.worker, "link_breaks"))
		collect(origin.worker, 10);
	CHECK(!request.done && holds(window.memory, MIB, 1, 0));
	CHECK(!holds(window.memory, window.len, 1, 0));
	inject("restore", 0, "1");
	CHECK_EQ(await(&origin, &request), 0);
	CHECK(holds(window.memory, window.len, 1, 0));
	await_rdma(&origin, &window.key, LONG);
	weft_worker_close(origin.worker);
	weft_worker_close(target);
	free(from);
}

/* The last target is the one that answers. */
static void silent_targets_hold_up_no_other(void)
{
	static const char *const nodes[] = { "1", "2", "3", "4" };
	enum {
		LIVE = COUNT(nodes) - 1
	};
	static struct request puts[LIVE][STREAM];
	struct weft_worker *targets[COUNT(nodes)], *worker;
	struct window windows[COUNT(nodes)];
	struct pair origins[COUNT(nodes)];
	char *from = new_pattern(8 * (size_t)STREAM, 1);

	setenv("WEFT_ACK_TIMEOUT", "1s", 1);
	setenv("WEFT_LOG", "error", 1);
	worker = open_on("0", 1, "");
	for (size_t i = 0; i < COUNT(nodes); i++) {
		targets[i] = open_on(nodes[i], 1, "");
		origins[i] = local_pair(worker, targets[i]);
		windows[i] = open_window(targets[i], LONG);
		await_rdma(&origins[i], &windows[i].key, 8);
	}
	for (size_t i = 0; i < LIVE; i++) {
		inject("cut", 0, nodes[i]);
		start_stream(&origins[i], &windows[i], puts[i], from);
	}
	CHECK_EQ(round_trip(&origins[LIVE], &windows[LIVE].key, 8), 2);
	CHECK_EQ(round_trip(&origins[LIVE], &windows[LIVE].key, LONG), 2);
	pass_message(targets[LIVE], worker, LONG);
	for (size_t i = 0; i < LIVE; i++) {
		CHECK(!puts[i][0].done);
		inject("restore", 0, nodes[i]);
	}
	for (size_t i = 0; i < LIVE; i++) {
		await_stream(&origins[i], puts[i]);
		CHECK(holds(windows[i].memory, 8 * (size_t)STREAM, 1, 0));
	}
	weft_worker_close(worker);
	for (size_t i = 0; i < COUNT(nodes); i++)
		weft_worker_close(targets[i]);
	free(from);
}

static void a_key_holds_on_two_ports(void)
{
	struct weft_worker *target;
	struct window window;
	struct pair origin;
	const int pid = (int)getpid();
	char order[64];
	uint64_t by_ud;

	snprintf(order, sizeof(order), "p%d,q%d,r%d", pid, pid, pid);
	setenv("WEFT_DEVICE", order, 1);
	break_soon_and_quietly();
	target = open_on("1", 3, "");
	origin = local_pair(open_on("0", 3, ""), target);
	window = open_window(target, LONG);
	await_rdma(&origin, &window.key, 8);
	inject("cut", 0, "1");
	inject("cut", 2, "1");
	await_rdma(&origin, &window.key, 8);
	await_rdma(&origin, &window.key, LONG);

	inject("restore", 2, "1");
	inject("cut", 1, "1");
	do {
		by_ud = counter(origin.worker, "ud_packets");
		CHECK_EQ(round_trip(&origin, &window.key, 8), 0);
	} while (counter(origin.worker, "ud_packets") > by_ud);
	CHECK_EQ(round_trip(&origin, &window.key, LONG), 0);
	weft_worker_close(origin.worker);
	weft_worker_close(target);
}

static void gets_are_striped_and_puts_are_not(void)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;
	struct weft_worker *target = open_on("1", 2, "speed=400");
	const struct pair origin =
		local_pair(open_on("0", 2, "speed=400"), target);
	const struct window window = open_window(target, MIB);
	char *buf = new_pattern(MIB, 1);
	uint64_t striped;

	do {
		CHECK_BELOW(now_ms(), deadline);
		await_rdma(&origin, &window.key, MIB);
		striped = counter(origin.worker, "striped_bytes");
	} while (!striped);
	CHECK_EQ(put(&origin, &window.key, buf, MIB), 0);
	CHECK(holds(window.memory, MIB, 1, 0));
	CHECK_EQ(counter(origin.worker, "striped_bytes"), striped);

	/* No rail is blamed for a stale key. */
	CHECK_EQ(weft_region_close(target, window.region, NULL), WEFT_DONE);
	CHECK_EQ(get(&origin, &window.key, buf, MIB), -ENOKEY);
	check_only_refusal_is_logged();
	weft_worker_close(origin.worker);
	weft_worker_close(target);
	free(buf);
}

const struct test fault_tests[] = {
	TEST(a_stream_shares_completions, VERBS),
	TEST(a_stream_fits_queues_of_16, VERBS),
	TEST(a_break_within_a_put_is_mended, VERBS),
	TEST(silent_targets_hold_up_no_other, VERBS),
	TEST(a_key_holds_on_two_ports, VERBS),
	TEST(gets_are_striped_and_puts_are_not, VERBS),
	{ 0 },
};
