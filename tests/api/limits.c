// SPDX-License-Identifier: BSD-3-Clause
/*
 * Adapters with small queues and little to pin, as the verbs double has them.
 */
#include <sys/mman.h>
#include <sys/resource.h>

#include "census.h"
#include "pair.h"

/* Receives first, and then sends that nobody expects. */
static void pile_up_on(const char *device, size_t count, size_t len)
{
	struct pair pair;
	bool child;

	setenv("HCA_DEVICES", device, 1);
	child = start_pair(&pair);
	pile_up(&pair, child, !child, count, len);
	pile_up(&pair, !child, !child, count, len);
	end_pair(&pair);
}

static void receives_and_sends_outnumber_64_entries(void)
{
	pile_up_on("small max_wr=64 max_srq_wr=64", 100000, 16);
}

static void completion_queue_of_16_takes_10000_requests(void)
{
	pile_up_on("small max_cqe=16", 10000, 16);
}

static void queues_of_16_take_long_messages(void)
{
	pile_up_on("small max_cqe=16 max_wr=16 max_srq_wr=16", 500, 40 * KIB);
}

static void queues_too_small_are_refused(void)
{
	struct weft_worker *worker;

	setenv("HCA_DEVICES", "tiny max_cqe=15", 1);
	CHECK_EQ(try_open(NULL, &worker), -ENETDOWN);
	CHECK_HAS(weft_last_error(), "tiny: its queues have under 16 entries");
}

/* Return: how often a message was copied for want of a key. */
static uint64_t exchange_on(const char *device, size_t len)
{
	struct pair pair;
	uint64_t copied;

	setenv("HCA_DEVICES", device, 1);
	start_pair(&pair);
	exchange(&pair, len);
	exchange(&pair, LONG);
	copied = counter(pair.worker, "copy_fallbacks");
	end_pair(&pair);
	return copied;
}

static void pinning_4_mib_carries_256_mib_both_ways(void)
{
	CHECK(exchange_on("poor pin=4m", 256 * MIB));
}

static void carry(struct weft_worker *from, struct weft_worker *to, char *area,
		  size_t len)
{
	const struct pair out = local_pair(from, to);
	const struct pair in = { .worker = to, .peer = WEFT_ANY_PEER };
	struct request send, recv;

	RECV(&in, &recv, .buf = area + len, .len = len);
	SEND(&out, &send, .buf = area, .len = len);
	CHECK_EQ(await(&in, &recv), 0);
	CHECK_EQ(await(&out, &send), 0);
}

static void make_way_on(const char *device)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;
	char *area = mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct weft_worker *workers[3];

	setenv("HCA_DEVICES", device, 1);
	for (size_t i = 0; i < COUNT(workers); i++)
		workers[i] = open_worker(NULL);
	while (!counter(workers[0], "promotions"))
		carry(workers[0], workers[1], area, SHORT);
	carry(workers[0], workers[1], area,
	      (16 * MIB - pinned_bytes()) / 2 & -(4 * KIB));
	CHECK_BELOW(16 * MIB - pinned_bytes(), 8 * KIB);
	while (!counter(workers[2], "promotions")) {
		CHECK_BELOW(now_ms(), deadline);
		carry(workers[2], workers[0], area, SHORT);
	}
	for (size_t i = 0; i < COUNT(workers); i++)
		weft_worker_close(workers[i]);
}

static void idle_keys_make_way_for_a_new_peer(void)
{
	make_way_on("poor pin=16m");
}

/* There, a connection needs receive buffers before its queue pairs. */
static void idle_keys_make_way_without_srq(void)
{
	make_way_on("poor pin=16m max_srq_wr=0");
}

static void pools_leave_half_of_the_limit(void)
{
	const struct rlimit limit = { 4 * MIB, 4 * MIB };
	struct weft_worker *worker;

	CHECK(!setrlimit(RLIMIT_MEMLOCK, &limit));
	worker = open_worker(NULL);
	CHECK_BELOW(pinned_bytes(), 5 * MIB / 2);
	weft_worker_close(worker);
}

static void no_key_to_spare(void)
{
	CHECK(exchange_on("poor max_mr=2", MIB));
}

static void no_inline_data_and_one_short_read_at_a_time(void)
{
	CHECK(!exchange_on("plain inline=0 reads=1 max_msg=16k mtu=512", MIB));
}

static void reconnect_on(const char *device)
{
	struct pair pair;

	setenv("HCA_DEVICES", device, 1);
	start_pair(&pair);
	for (int round = 0; round < 10; round++) {
		exchange(&pair, LONG);
		CHECK_EQ(weft_peer_remove(pair.worker, pair.peer), 0);
		pair.peer = add_peer(pair.worker, &pair.address);
	}
	exchange(&pair, SHORT);
	end_pair(&pair);
}

static void connects_survive_bad_datagrams(void)
{
	reconnect_on("lossy loss=20 dup=30 reorder=30 lag=100");
}

static void connects_survive_lost_neighbour_lookups(void)
{
	reconnect_on("eth link=roce arp_loss=30");
}

static const struct test tests[] = {
	TEST(receives_and_sends_outnumber_64_entries, VERBS),
	TEST(completion_queue_of_16_takes_10000_requests, VERBS),
	TEST(queues_of_16_take_long_messages, VERBS),
	TEST(queues_too_small_are_refused, VERBS),
	TEST(pinning_4_mib_carries_256_mib_both_ways, VERBS),
	TEST(idle_keys_make_way_for_a_new_peer, VERBS),
	TEST(idle_keys_make_way_without_srq, VERBS),
	TEST(pools_leave_half_of_the_limit, VERBS),
	TEST(no_key_to_spare, VERBS),
	TEST(no_inline_data_and_one_short_read_at_a_time, VERBS),
	TEST(connects_survive_bad_datagrams, VERBS),
	TEST(connects_survive_lost_neighbour_lookups, VERBS),
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_pair_tests(argc > 1 ? argv[1] : NULL,
			      (const struct test *[]){ tests, NULL });
}
