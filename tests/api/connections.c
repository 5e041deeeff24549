// SPDX-License-Identifier: BSD-3-Clause
/* UD, RC and the changes between them, on the verbs double. */
#include <sys/resource.h>

#include "../doubles/verbs/hca.h"
#include "pair.h"

/* With this, no link gets RC merely by lasting. */
#define ONLY_BUSY "WEFT_PEER_TIMEOUT=never"

static struct hca_counters adapter(const char *device)
{
	struct hca_counters counters;

	CHECK(hca_count && !hca_count(device, &counters));
	return counters;
}

/* A name that no earlier test has used, so that its counters start at zero. */
static const char *use_device(const char *settings)
{
	static char name[32];
	char text[256];

	snprintf(name, sizeof(name), "hca%d", (int)getpid());
	snprintf(text, sizeof(text), "%s %s", name, settings);
	CHECK(!setenv("HCA_DEVICES", text, 1));
	return name;
}

/* If set, stream() calls it with all its messages under way. */
static void (*meanwhile)(struct weft_worker *from);

/* Both workers are ours. Each length takes another lane or protocol. */
static void stream(struct weft_worker *from, struct weft_worker *to,
		   size_t count)
{
	static const size_t sizes[] = {
		8, 5000, 0, 300, 16000, 40, 600, 70000
	};
	const struct pair out = local_pair(from, to), in = local_pair(to, from);
	struct request *requests = calloc(2 * count, sizeof(*requests));
	char **bufs = calloc(2 * count, sizeof(*bufs));

	CHECK(requests && bufs);
	for (size_t i = 0; i < count; i++) {
		const size_t len = sizes[i % COUNT(sizes)];

		bufs[2 * i] = new_pattern(len, i);
		bufs[2 * i + 1] = new_pattern(len, i + 1);
		RECV(&in, &requests[2 * i + 1], .buf = bufs[2 * i + 1],
		     .len = len);
		SEND(&out, &requests[2 * i], .buf = bufs[2 * i], .len = len,
		     .data = (uint32_t)i, .flags = i % 3 ? WEFT_BLOCKING : 0);
	}
	if (meanwhile)
		meanwhile(from);
	for (size_t i = 0; i < count; i++) {
		CHECK_EQ(await(&in, &requests[2 * i + 1]), 0);
		CHECK_EQ(requests[2 * i + 1].result.data, i);
		CHECK(holds(bufs[2 * i + 1], sizes[i % COUNT(sizes)], i, 0));
	}
	for (size_t i = 0; i < 2 * count; i++) {
		CHECK_EQ(await(&out, &requests[i]), 0);
		free(bufs[i]);
	}
	free(bufs);
	free(requests);
}

static void close_all(struct weft_worker **workers, size_t count)
{
	while (count--)
		weft_worker_close(workers[count]);
}

static void a_first_message_needs_no_rc(void)
{
	const char *device = use_device("");
	struct weft_worker *workers[] = { open_worker(ONLY_BUSY),
					  open_worker(ONLY_BUSY) };

	stream(workers[0], workers[1], 1);
	CHECK_EQ(counter(workers[0], "ud_packets"), 1);
	CHECK_EQ(adapter(device).peak_queue_pairs, 4);
	close_all(workers, 2);
}

static void a_busy_peer_moves_to_rc(void)
{
	struct weft_worker *workers[2];
	uint64_t by_ud;

	use_device("loss=10 dup=10 reorder=10");
	workers[0] = open_worker(ONLY_BUSY);
	workers[1] = open_worker(ONLY_BUSY);
	do
		stream(workers[0], workers[1], 200);
	while (!counter(workers[0], "promotions") ||
	       !counter(workers[1], "promotions"));
	by_ud = counter(workers[0], "ud_packets");
	stream(workers[0], workers[1], 200);
	CHECK_EQ(counter(workers[0], "ud_packets"), by_ud);
	CHECK_EQ(counter(workers[0], "promotions"), 1);
	close_all(workers, 2);
}

static void ud_alone_carries_everything(void)
{
	const char *device = use_device("mtu=512 loss=5 dup=5 reorder=5");
	struct weft_worker *workers[] = { open_worker("WEFT_RC_PEERS=0"),
					  open_worker(NULL) };

	stream(workers[0], workers[1], 200);
	stream(workers[1], workers[0], 200);
	CHECK(counter(workers[0], "replays"));
	CHECK_EQ(adapter(device).peak_queue_pairs, 4);
	close_all(workers, 2);
}

static void a_full_adapter_leaves_peers_on_ud(void)
{
	const char *device = use_device("adapter_qp=7");
	struct weft_worker *workers[] = { open_worker("WEFT_RC_PEERS=9"),
					  open_worker("WEFT_RC_PEERS=9") };

	while (!adapter(device).refused_queue_pairs)
		stream(workers[0], workers[1], 100);
	stream(workers[1], workers[0], 100);
	CHECK_EQ(counter(workers[0], "promotions"), 0);
	close_all(workers, 2);
}

static void an_idle_peer_makes_way(void)
{
	const char *device = use_device("");
	struct weft_worker *workers[3];

	setenv("WEFT_RC_PEERS", "1", 1);
	for (size_t i = 0; i < COUNT(workers); i++)
		workers[i] = open_worker(ONLY_BUSY);
	for (size_t turn = 0; turn < 2; turn++)
		while (counter(workers[0], "promotions") <= turn)
			stream(workers[0], workers[1 + turn], 50);
	CHECK_EQ(counter(workers[0], "evictions"), 1);
	stream(workers[1], workers[0], 50);
	/* Its old peer may still be closing its two. */
	CHECK_BELOW(adapter(device).peak_queue_pairs, 3 * 2 + 4 + 2 + 1);
	close_all(workers, 3);
}

static void connections_recycle_their_queues_without_srq(void)
{
	struct weft_worker *workers[2];
	int64_t pinned = 0;

	use_device("max_srq_wr=0");
	workers[0] = open_worker(NULL);
	for (size_t turn = 0; turn < 4; turn++) {
		workers[1] = open_worker(NULL);
		while (counter(workers[0], "promotions") <= turn)
			stream(workers[1], workers[0], 7);
		stream(workers[1], workers[0], 7);
		weft_worker_close(workers[1]);
		while (hca_usage().queue_pairs > 2)
			collect(workers[0], 10);
		if (!turn)
			pinned = hca_usage().pinned_bytes;
		CHECK_EQ(hca_usage().pinned_bytes, pinned);
	}
	weft_worker_close(workers[0]);
}

enum {
	SENDERS = 127
};

/* Return: the RNR NAKs, with the root not polling until all has been sent. */
static uint64_t gather(const char *device, const struct pair *in,
		       const struct pair *outs, size_t each, size_t len)
{
	static char buf[8 * KIB];
	const struct hca_counters before = adapter(device);
	struct request *sends = calloc(SENDERS * each, sizeof(*sends)), recv;

	CHECK(sends);
	for (size_t i = 0; i < SENDERS * each; i++)
		SEND(&outs[i / each], &sends[i], .buf = buf, .len = len,
		     .flags = WEFT_BLOCKING);
	for (int i = 0; i < 1000; i++) {
		const struct hca_counters now = adapter(device);

		if (now.rnr_naks > before.rnr_naks ||
		    now.requests - before.requests >= SENDERS * each)
			break;
		sleep_ms(1);
	}
	for (size_t i = 0; i < SENDERS * each; i++) {
		RECV(in, &recv, .buf = buf, .len = len);
		CHECK_EQ(await(in, &recv), 0);
	}
	for (size_t i = 0; i < SENDERS * each; i++)
		CHECK_EQ(await(&outs[i / each], &sends[i]), 0);
	free(sends);
	keep_alive();
	return adapter(device).rnr_naks - before.rnr_naks;
}

static void a_warm_gather_meets_no_rnr(void)
{
	static struct weft_worker *workers[SENDERS + 1];
	static struct pair outs[SENDERS];
	const char *device = use_device("");
	struct pair in = { .peer = WEFT_ANY_PEER };
	struct rlimit files;
	int64_t pinned;

	CHECK(!getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	CHECK(!setrlimit(RLIMIT_NOFILE, &files));
	setenv("WEFT_PEER_TIMEOUT", "never", 1);
	workers[SENDERS] = in.worker = open_worker("WEFT_BACKGROUND=off");
	for (size_t i = 0; i < SENDERS; i++) {
		workers[i] = open_worker(NULL);
		outs[i] = local_pair(workers[i], in.worker);
	}
	while (counter(in.worker, "promotions") < SENDERS)
		gather(device, &in, outs, 4, 8);

	pinned = hca_usage().pinned_bytes;
	CHECK(gather(device, &in, outs, 30, 8));
	for (int round = 0; round < 6; round++)
		gather(device, &in, outs, 30, 8);
	CHECK_EQ(gather(device, &in, outs, 30, 8), 0);
	/* As many long buffers would take 60 MiB. */
	CHECK_BELOW(hca_usage().pinned_bytes - pinned, 8 * MIB);

	for (int round = 0; round < 6; round++)
		gather(device, &in, outs, 4, 8 * KIB);
	CHECK_EQ(gather(device, &in, outs, 4, 8 * KIB), 0);
	for (size_t i = 0; i <= SENDERS; i++)
		weft_worker_close(workers[(i + SENDERS) % (SENDERS + 1)]);
}

static void a_peer_on_ud_may_stop_but_not_die(void)
{
	struct request send;
	struct pair pair;

	use_device("");
	setenv("WEFT_RC_PEERS", "0", 1);
	if (connect_pair(&pair)) {
		CHECK(!raise(SIGSTOP));
		recv_pattern(&pair, 1, 0);
		wait_to_be_killed();
	}
	await_stop(&pair.other);
	SEND(&pair, &send, .tag = 1, .flags = WEFT_SEND_SYNC);
	collect_for(pair.worker, 5000);
	CHECK(!send.done);
	resume_child(&pair.other);
	CHECK_EQ(await(&pair, &send), 0);
	kill_child(&pair.other);
	SEND(&pair, &send, .tag = 1, .flags = WEFT_SEND_SYNC);
	CHECK_EQ(await(&pair, &send), -EHOSTDOWN);
	CHECK_HAS(take_log(), "error: lost tester");
	weft_worker_close(pair.worker);
}

static void inject(const char *event, const char *device)
{
	char port[48];

	snprintf(port, sizeof(port), "%s:1", device);
	CHECK(!hca_inject(event, port, 0));
}

static void restore_once_broken(struct weft_worker *worker)
{
	static uint64_t breaks;

	while (counter(worker, "link_breaks") == breaks)
		collect(worker, 10);
	breaks++;
	inject("restore", "");
}

/* A muted port takes packets, and only their acknowledgements are lost. */
static void a_broken_link_is_replayed(void)
{
	static const char *const faults[] = { "cut", "mute" };
	struct weft_worker *workers[2];

	use_device("");
	setenv("WEFT_ACK_TIMEOUT", "5ms", 1);
	setenv("WEFT_LOG", "error", 1);
	workers[0] = open_worker(ONLY_BUSY);
	setenv("HCA_NODE", "1", 1);
	workers[1] = open_worker(ONLY_BUSY);
	for (size_t turn = 0; turn < 2 * COUNT(faults); turn++) {
		uint64_t by_ud;

		do {
			by_ud = counter(workers[0], "ud_packets");
			stream(workers[0], workers[1], 50);
		} while (counter(workers[0], "ud_packets") > by_ud);
		inject(faults[turn % COUNT(faults)], "@1");
		meanwhile = restore_once_broken;
		stream(workers[0], workers[1], 40 + 50 * turn);
		meanwhile = NULL;
	}
	CHECK(counter(workers[0], "replays"));
	stream(workers[1], workers[0], 50);
	close_all(workers, 2);
}

/* Two ports on two fabrics, at each of two nodes. */
static struct weft_worker *open_on_node(const char *node)
{
	char devices[96];

	snprintf(devices, sizeof(devices), "p%d; q%d net=1 subnet=1",
		 (int)getpid(), (int)getpid());
	setenv("HCA_DEVICES", devices, 1);
	setenv("HCA_NODE", node, 1);
	return open_worker("WEFT_ACK_TIMEOUT=5ms");
}

static void fail_over_after(const char *event, bool connected)
{
	struct weft_worker *workers[2];
	char port[32];
	uint64_t by_ud;

	setenv("WEFT_PEER_TIMEOUT", "never", 1);
	workers[0] = open_on_node("0");
	workers[1] = open_on_node("1");
	while (connected && !counter(workers[0], "promotions"))
		stream(workers[0], workers[1], 100);
	snprintf(port, sizeof(port), "p%d@1", (int)getpid());
	inject(event, port);
	do {
		by_ud = counter(workers[0], "ud_packets");
		stream(workers[0], workers[1], 100);
		stream(workers[1], workers[0], 100);
	} while (counter(workers[0], "ud_packets") > by_ud);
	CHECK(counter(workers[0], "failovers") +
	      counter(workers[1], "failovers"));
	close_all(workers, 2);
	CHECK_BELOW(count_of(take_log(), "\n") - 1, 2);
}

static void a_cut_port_fails_over(void)
{
	fail_over_after("cut", true);
}

static void a_downed_port_fails_over(void)
{
	fail_over_after("down", true);
}

static void a_dead_adapter_fails_over(void)
{
	fail_over_after("fatal", true);
}

static void a_removed_adapter_fails_over(void)
{
	fail_over_after("remove", true);
}

static void first_contact_finds_the_other_port(void)
{
	fail_over_after("cut", false);
}

static void rest_after(const char *event)
{
	struct weft_worker *worker = open_on_node("0");
	char port[32];
	int64_t before;

	snprintf(port, sizeof(port), "q%d", (int)getpid());
	inject(event, port);
	before = cpu_ms();
	collect_for(worker, 2000);
	CHECK_BELOW(cpu_ms() - before, 100);
	CHECK_EQ(counter(worker, "bad_packets"), 0);
	CHECK_HAS(take_log(), "see the kernel's log");
	weft_worker_close(worker);
}

/* Its queue pairs give back each receive at once, as flushed. */
static void a_dead_adapter_costs_no_processor(void)
{
	rest_after("fatal");
}

static void a_removed_adapter_costs_no_processor(void)
{
	rest_after("remove");
}

static void send_long(struct weft_worker *from, struct weft_worker *to)
{
	static char source[LONG], sink[LONG];
	const struct pair out = local_pair(from, to), in = local_pair(to, from);
	struct request send, recv;

	RECV(&in, &recv, .buf = sink, .len = LONG);
	SEND(&out, &send, .buf = source, .len = LONG);
	CHECK_EQ(await(&in, &recv), 0);
	CHECK_EQ(await(&out, &send), 0);
}

/* Rails send nothing inline, so they do not show how much the adapter takes. */
static void a_port_with_rails_takes_a_failover(void)
{
	struct weft_worker *workers[3];
	int64_t deadline;
	uint64_t by_ud;
	char port[32];

	setenv("WEFT_PEER_TIMEOUT", "never", 1);
	setenv("WEFT_LOG", "error", 1);
	workers[0] = open_on_node("0");
	workers[1] = open_on_node("1");
	workers[2] = open_on_node("2");
	while (!counter(workers[0], "striped_bytes"))
		send_long(workers[1], workers[0]);
	snprintf(port, sizeof(port), "p%d@2", (int)getpid());
	inject("cut", port);
	deadline = now_ms() + PATIENCE_MS;
	do {
		CHECK_BELOW(now_ms(), deadline);
		by_ud = counter(workers[0], "ud_packets");
		stream(workers[0], workers[2], 50);
	} while (counter(workers[0], "ud_packets") > by_ud);
	close_all(workers, 3);
}

enum {
	DEAD_PEERS = 16
};

/* Each look-up blocks for 1 s. A busy machine cannot fake that every time. */
static void a_dead_roce_node_delays_no_call(void)
{
	struct weft_worker *dead[DEAD_PEERS], *worker;
	static struct request sends[DEAD_PEERS];
	uint64_t slow = 0;

	setenv("HCA_DEVICES", "gone link=roce gids=v2/10.9.0.2", 1);
	for (size_t i = 0; i < DEAD_PEERS; i++)
		dead[i] = open_worker(NULL);
	inject("cut", "gone");
	setenv("HCA_DEVICES", "alive link=roce gids=v2/10.9.0.1", 1);
	worker = open_worker(NULL);
	for (size_t i = 0; i < DEAD_PEERS || adapter("alive").lookups < 5;
	     i++) {
		const int64_t start = now_ms();

		if (i < DEAD_PEERS) {
			const struct pair pair = local_pair(worker, dead[i]);

			SEND(&pair, &sends[i], .tag = 1);
		}
		collect(worker, 0);
		slow += now_ms() - start >= 900;
		sleep_ms(1);
	}
	CHECK_BELOW(slow, 3);
	weft_worker_shutdown(worker, 0);
	weft_worker_close(worker);
	close_all(dead, DEAD_PEERS);
}

static void a_slow_destroy_delays_no_call(void)
{
	struct weft_worker *peers[3], *worker;
	uint64_t slow = 0;

	setenv("HCA_DEVICES",
	       "slow destroy_delay=1000 link=roce gids=v2/10.8.0.1", 1);
	worker = open_worker("WEFT_BACKGROUND=off");
	setenv("HCA_DEVICES", "quick link=roce gids=v2/10.8.0.2", 1);
	for (size_t i = 0; i < COUNT(peers); i++) {
		struct request send;
		struct pair pair;

		peers[i] = open_worker(NULL);
		pair = local_pair(worker, peers[i]);
		while (counter(worker, "promotions") <= i) {
			SEND(&pair, &send, .tag = 1);
			CHECK_EQ(await(&pair, &send), 0);
			collect(worker, 1);
		}
	}
	for (size_t i = 0; i < COUNT(peers); i++) {
		const uint64_t left = adapter("slow").queue_pairs - 2;

		weft_worker_shutdown(peers[i], 0);
		weft_worker_close(peers[i]);
		while (adapter("slow").queue_pairs > left) {
			const int64_t start = now_ms();

			collect(worker, 0);
			slow += now_ms() - start >= 900;
			sleep_ms(1);
		}
	}
	CHECK_BELOW(slow, COUNT(peers));
	weft_worker_close(worker);
}

static void relaxed_ordering_has_a_switch(void)
{
	const char *device = use_device("relaxed_gap=50");
	struct weft_worker *workers[2];

	for (size_t i = 0; i < 2; i++)
		workers[i] = open_worker("WEFT_RELAXED_ORDERING=off");
	stream(workers[0], workers[1], 16);
	close_all(workers, 2);
	CHECK_EQ(adapter(device).relaxed_regions, 0);
	for (size_t i = 0; i < 2; i++)
		workers[i] = open_worker(NULL);
	while (!counter(workers[1], "verbs_bytes_read"))
		stream(workers[0], workers[1], 16);
	close_all(workers, 2);
	/* The packet buffers of each, a source and a sink. */
	CHECK_BELOW(3, adapter(device).relaxed_regions);
}

/* All twelve on one of 16 vectors has a chance of 1 in 10^13. */
static void interrupts_are_spread(void)
{
	const char *device = use_device("");

	for (size_t i = 0; i < 12; i++)
		weft_worker_close(open_worker(NULL));
	CHECK_BELOW(1, __builtin_popcountll(adapter(device).vectors));
}

static const struct test tests[] = {
	TEST(a_first_message_needs_no_rc, VERBS),
	TEST(a_busy_peer_moves_to_rc, VERBS),
	TEST(ud_alone_carries_everything, VERBS),
	TEST(a_full_adapter_leaves_peers_on_ud, VERBS),
	TEST(an_idle_peer_makes_way, VERBS),
	TEST(connections_recycle_their_queues_without_srq, VERBS),
	TEST(a_warm_gather_meets_no_rnr, VERBS),
	TEST(a_peer_on_ud_may_stop_but_not_die, VERBS),
	TEST(a_broken_link_is_replayed, VERBS),
	TEST(a_cut_port_fails_over, VERBS),
	TEST(a_downed_port_fails_over, VERBS),
	TEST(a_dead_adapter_fails_over, VERBS),
	TEST(a_removed_adapter_fails_over, VERBS),
	TEST(first_contact_finds_the_other_port, VERBS),
	TEST(a_dead_adapter_costs_no_processor, VERBS),
	TEST(a_removed_adapter_costs_no_processor, VERBS),
	TEST(a_port_with_rails_takes_a_failover, VERBS),
	TEST(a_dead_roce_node_delays_no_call, VERBS),
	TEST(a_slow_destroy_delays_no_call, VERBS),
	TEST(relaxed_ordering_has_a_switch, VERBS),
	TEST(interrupts_are_spread, VERBS),
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_pair_tests(argc > 1 ? argv[1] : NULL,
			      (const struct test *[]){ tests, NULL });
}
