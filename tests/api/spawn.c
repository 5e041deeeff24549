// SPDX-License-Identifier: BSD-3-Clause
/*
 * A long-lived worker meets one short-lived process after another, and keeps
 * nothing of them. "spawn cycles N" sets how many.
 */
#include "census.h"
#include "pair.h"

enum {
	WARM_UP_CYCLES = 12
};

static size_t cycles;

/* Who connects and who leaves first both vary, as they do in real jobs. */
static void visit(const struct address *host, size_t cycle)
{
	struct pair pair = { .worker = open_worker(NULL), .address = *host };
	const struct address ours = address_of(pair.worker);
	struct request send;

	pair.peer = add_peer(pair.worker, host);
	SEND(&pair, &send, .buf = &ours, .len = sizeof(ours));
	CHECK_EQ(await(&pair, &send), 0);
	exchange(&pair, cycle % 4 ? SHORT : 40 * KIB);
	if (cycle % 3 == 0)
		CHECK_EQ(weft_peer_remove(pair.worker, pair.peer), 0);
	weft_worker_close(pair.worker);
}

/* Like a launcher, it has no worker that its children would inherit. */
static void launch(const struct process *host)
{
	struct address address;
	struct process child;
	size_t cycle;

	hear(host, &address, sizeof(address));
	while (hear(host, &cycle, sizeof(cycle)) == sizeof(cycle)) {
		if (split(&child)) {
			visit(&address, cycle);
			return;
		}
		await_exit(&child);
		tell(host, &cycle, sizeof(cycle));
	}
}

static void host_one(struct weft_worker *worker, struct process *launcher,
		     size_t cycle)
{
	struct pair pair = { .worker = worker };
	struct request recv;

	keep_alive();
	tell(launcher, &cycle, sizeof(cycle));
	RECV(&pair, &recv, .buf = &pair.address, .len = sizeof(pair.address));
	CHECK_EQ(await(&pair, &recv), 0);
	pair.peer = add_peer(worker, &pair.address);
	exchange(&pair, cycle % 4 ? SHORT : 40 * KIB);
	if (cycle % 2)
		CHECK_EQ(weft_peer_remove(worker, pair.peer), 0);
	hear(launcher, &cycle, sizeof(cycle));
	if (cycle % 2 == 0)
		CHECK_EQ(weft_peer_remove(worker, pair.peer), 0);
}

/* Return: the mean time of a cycle, in milliseconds. */
static double host_many(struct weft_worker *worker, struct process *launcher,
			size_t count)
{
	const int64_t start = now_ms();

	for (size_t i = 0; i < count; i++)
		host_one(worker, launcher, i);
	return (double)(now_ms() - start) / (double)count;
}

static void spawn_cycles_leave_nothing_behind(void)
{
	struct weft_worker *worker;
	struct process launcher;
	struct address address;
	struct census baseline;
	double first, second;
	int64_t deadline;

	if (split(&launcher)) {
		launch(&launcher);
		return;
	}
	/* Idle registrations stay pinned, and would blur the count. */
	worker = open_worker("WEFT_CACHE_LIMIT=0");
	address = address_of(worker);
	tell(&launcher, &address, sizeof(address));
	host_many(worker, &launcher, WARM_UP_CYCLES);
	await_dump(worker, " 0 peers");
	sleep_ms(300);
	/* Only the two UD queue pairs stay. */
	deadline = now_ms() + PATIENCE_MS;
	for (; take_census().held[QUEUE_PAIRS] != 2 * on_path(VERBS);
	     sleep_ms(10))
		CHECK_BELOW(now_ms(), deadline);
	baseline = take_census();

	first = host_many(worker, &launcher, cycles / 2);
	second = host_many(worker, &launcher, cycles - cycles / 2);
	note("%zu cycles: %.1f ms each in the first half, %.1f in the second",
	     cycles, first, second);
	await_dump(worker, " 0 peers");
	excuse_provider(&baseline, cycles);
	await_baseline(&baseline);
	CHECK_EQ(counter(worker, "connects"), counter(worker, "disconnects"));
	tell(&launcher, "", 1);
	weft_worker_close(worker);
}

static const struct test tests[] = {
	TEST(spawn_cycles_leave_nothing_behind, ALL),
	{ 0 },
};

int main(int argc, char **argv)
{
	const bool counted = argc > 1 && !strcmp(argv[1], "cycles");

	cycles = on_path(OFI) ? 40 : scaled(200, 20);
	if (counted)
		cycles = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
	if (cycles < 2) {
		fprintf(stderr, "usage: %s [FILTER | cycles N], with N > 1\n",
			argv[0]);
		return 2;
	}
	return run_pair_tests(argc > 1 && !counted ? argv[1] : NULL,
			      (const struct test *[]){ tests, NULL });
}
