// SPDX-License-Identifier: BSD-3-Clause
/* The contract for sleeping: timeouts, wake-ups, the descriptor, coalescing. */
#include <pthread.h>
#include <sys/epoll.h>

#include "../tasks.h"
#include "contract.h"

static void wait_ends_at_its_timeout(void)
{
	struct weft_worker *worker = open_worker(NULL);
	struct weft_completion result;

	for (int timeout_ms = 0; timeout_ms < 200; timeout_ms += 60) {
		const int64_t start = now_ms();

		CHECK_EQ(weft_wait(worker, &result, 1, timeout_ms), 0);
		CHECK(now_ms() - start >= timeout_ms);
	}
	weft_worker_close(worker);
}

static void *wake_soon(void *worker)
{
	sleep_ms(30);
	CHECK_EQ(weft_wake(worker), 0);
	return NULL;
}

static void wake_ends_one_wait(void)
{
	struct weft_worker *worker = open_worker(NULL);
	struct weft_completion result;
	pthread_t waker;
	int64_t start;

	CHECK_EQ(weft_wake(worker), 0);
	CHECK_EQ(weft_wait(worker, &result, 1, WEFT_FOREVER), 0);
	CHECK(!pthread_create(&waker, NULL, wake_soon, worker));
	CHECK_EQ(weft_wait(worker, &result, 1, WEFT_FOREVER), 0);
	pthread_join(waker, NULL);
	start = now_ms();
	CHECK_EQ(weft_wait(worker, &result, 1, 50), 0);
	CHECK(now_ms() - start >= 50);
	weft_worker_close(worker);
}

static _Atomic pid_t latest_waiter;

static void *wait_for_ever(void *worker)
{
	struct weft_completion result;

	latest_waiter = gettid();
	CHECK_EQ(weft_wait(worker, &result, 1, WEFT_FOREVER), 0);
	return NULL;
}

static void each_wake_ends_a_wait(void)
{
	struct weft_worker *worker = open_worker(NULL);
	pthread_t waiters[2];

	for (int i = 0; i < 2; i++) {
		latest_waiter = 0;
		CHECK(!pthread_create(&waiters[i], NULL, wait_for_ever,
				      worker));
		while (!latest_waiter)
			sleep_ms(1);
		/* Of wakes that come before their waits, only one is kept. */
		task_await_ppoll(latest_waiter);
	}
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(weft_wake(worker), 0);
		CHECK_EQ(weft_arm(worker), 0);
	}
	for (int i = 0; i < 2; i++)
		pthread_join(waiters[i], NULL);
	weft_worker_close(worker);
}

static int watch(struct weft_worker *worker)
{
	struct epoll_event event = { .events = EPOLLIN };
	const int set = epoll_create1(EPOLL_CLOEXEC);

	CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, weft_worker_fd(worker), &event));
	return set;
}

/* Return: whether the descriptor turned readable. */
static bool sleep_on(int set, struct weft_worker *worker, int timeout_ms)
{
	struct epoll_event event;
	int ready;

	CHECK_EQ(weft_arm(worker), 0);
	/*
	 * It needs no signal: the end of the verbs double's io_uring will do.
	 */
	do
		ready = epoll_wait(set, &event, 1, timeout_ms);
	while (ready < 0 && errno == EINTR);
	CHECK(ready >= 0);
	return ready;
}

/* The pauses let the message come before, during and long after the arming. */
static void descriptor_drives_an_epoll_loop(void)
{
	static char buf[LONG];
	struct request request;
	struct pair pair;
	const bool child = start_pair(&pair);
	const int set = watch(pair.worker);

	for (size_t round = 0; round < scaled(200, 40); round++) {
		const size_t len = round % 7 ? SHORT : LONG;

		if (child == round % 2) {
			sleep_ms(round % 5 ? 0 : (int64_t)round % 25);
			fill(buf, len, round, 0);
			SEND(&pair, &request, .buf = buf, .len = len);
		} else {
			RECV(&pair, &request, .buf = buf, .len = len);
		}
		while (!request.done) {
			CHECK(sleep_on(set, pair.worker, PATIENCE_MS));
			collect(pair.worker, 0);
		}
		CHECK(!request.result.status && holds(buf, len, round, 0));
	}
	end_pair(&pair);
}

static void descriptor_is_quiet_without_work(void)
{
	struct pair pair;
	int set, wakes = 0;

	connect_pair(&pair);
	set = watch(pair.worker);
	while (sleep_on(set, pair.worker, 100)) {
		CHECK_BELOW(++wakes, 100);
		collect(pair.worker, 0);
	}
	end_pair(&pair);
}

static void coalesced_sends_leave_with_no_further_call(void)
{
	struct request sends[20];
	char bufs[COUNT(sends)][8];
	struct pair pair;
	const bool child = connect_pair(&pair);

	/* The second round starts with the service thread asleep. */
	for (int round = 0; round < 2; round++, sleep_ms(100)) {
		for (size_t i = 0; i < COUNT(sends); i++) {
			fill(bufs[i], sizeof(bufs[i]), i, 0);
			if (child)
				SEND(&pair, &sends[i], .tag = i, .buf = bufs[i],
				     .len = sizeof(bufs[i]));
			else
				recv_pattern(&pair, i, sizeof(bufs[i]));
		}
		meet(&pair.other);
		for (size_t i = 0; child && i < COUNT(sends); i++)
			CHECK_EQ(await(&pair, &sends[i]), 0);
	}
	end_pair(&pair);
}

/* Idle rings are not polled, so their senders must ring the doorbell. */
static void silent_peers_are_heard_by_the_next_poll(void)
{
	struct weft_worker *worker = open_worker(NULL);
	struct pair to[3], from[COUNT(to)];
	struct request send, recv;

	for (size_t i = 0; i < COUNT(to); i++) {
		to[i] = local_pair(open_worker(NULL), worker);
		from[i] = local_pair(worker, to[i].worker);
		send_pattern(&to[i], 1, SHORT);
		recv_pattern(&from[i], 1, SHORT);
	}
	for (size_t round = 0; round < 4 * COUNT(to); round++) {
		const size_t i = round % COUNT(to);

		RECV(&from[i], &recv, .tag = 2);
		for (size_t polls = 0; polls < 3000 * round; polls++)
			CHECK_EQ(collect(worker, 0), 0);
		SEND(&to[i], &send, .tag = 2);
		CHECK(send.done);
		CHECK_EQ(collect(worker, 0), 1);
	}
	for (size_t i = 0; i < COUNT(to); i++)
		weft_worker_close(to[i].worker);
	weft_worker_close(worker);
}

const struct test waiting_tests[] = {
	TEST(wait_ends_at_its_timeout, ALL),
	TEST(wake_ends_one_wait, ALL),
	TEST(each_wake_ends_a_wait, ALL),
	TEST(descriptor_drives_an_epoll_loop, ALL),
	TEST(descriptor_is_quiet_without_work, ALL),
	TEST(coalesced_sends_leave_with_no_further_call, ALL),
	TEST(silent_peers_are_heard_by_the_next_poll, SHM),
	{ 0 },
};
