// SPDX-License-Identifier: BSD-3-Clause
/* Closing a worker, whatever its connections and its peers are doing. */
#include "teardown.h"

#include <pthread.h>

#include "../refuse.h"
#include "../tasks.h"
#include "census.h"

static struct census baseline;

/* Return: true in the child. The parent's census comes before its worker. */
static bool start_counted(struct pair *pair)
{
	const bool child = split(&pair->other);

	if (!child) {
		/* The C library keeps the stack of a thread that has ended. */
		weft_worker_close(open_worker(NULL));
		baseline = take_census();
	}
	introduce(pair, open_worker(NULL));
	return child;
}

/* The child stays stopped throughout. Return: what the shutdown did. */
static int close_on_stopped_child(struct pair *pair, struct request *pending)
{
	const int64_t start = now_ms();
	const int err = weft_worker_shutdown(pair->worker, 200);

	CHECK(!strstr(take_log(), "in all:"));
	CHECK(!err || (err == -ETIMEDOUT && now_ms() - start >= 200));
	CHECK_EQ(collect(pair->worker, 0), pending != NULL);
	if (pending)
		CHECK_EQ(pending->result.status, -ESHUTDOWN);
	CHECK_EQ(weft_send(pair->worker, pair->peer, 0, "", 1, NULL),
		 -ESHUTDOWN);
	CHECK_EQ(weft_worker_shutdown(pair->worker, 0), 0);
	weft_worker_close(pair->worker);
	resume_child(&pair->other);
	meet(&pair->other);
	await_exit(&pair->other);
	/* The child may report that it lost us. */
	take_log();
	return err;
}

/* The child wakes to a peer that is gone, and must get out too. */
static void outlive_parent(struct pair *pair)
{
	meet(&pair->other);
	weft_worker_shutdown(pair->worker, 200);
	weft_worker_close(pair->worker);
}

static void close_before_any_connect(void)
{
	struct request recv;
	struct pair pair;

	if (start_counted(&pair)) {
		outlive_parent(&pair);
		return;
	}
	stop_child(&pair.other);
	RECV(&pair, &recv, .tag = 1);
	CHECK_EQ(close_on_stopped_child(&pair, &recv), 0);
	await_baseline(&baseline);
}

static void close_while_connecting(void)
{
	struct request send;
	struct pair pair;

	if (start_counted(&pair)) {
		outlive_parent(&pair);
		return;
	}
	stop_child(&pair.other);
	SEND(&pair, &send, .tag = 1);
	await_dump(pair.worker, "connecting");
	CHECK_EQ(close_on_stopped_child(&pair, &send), -ETIMEDOUT);
	await_baseline(&baseline);
}

static ssize_t let_child_stop(void *other, size_t offset, void *to, size_t len)
{
	(void)offset;
	meet(other);
	await_stop(other);
	memset(to, 0, len);
	return (ssize_t)len;
}

/* A pack function holds all progress, so the child's move goes unanswered. */
static void hold_until_child_stops(struct pair *pair)
{
	const struct weft_layout layout = { .size = sizeof(layout),
					    .kind = WEFT_LAYOUT_STREAM,
					    .pack = let_child_stop,
					    .state = &pair->other };
	const struct pair self = local_pair(pair->worker, pair->worker);
	struct request send;

	SEND(&self, &send, .len = 1, .layout = &layout);
	CHECK_EQ(await(&self, &send), 0);
}

static void close_while_accepting(void)
{
	struct request send;
	struct pair pair;

	if (start_counted(&pair)) {
		meet(&pair.other);
		SEND(&pair, &send, .tag = 1);
		/* Once its threads sleep, the request to connect has left. */
		sleep_ms(50);
		task_await_all_asleep(getpid());
		raise(SIGSTOP);
		outlive_parent(&pair);
		return;
	}
	hold_until_child_stops(&pair);
	await_dump(pair.worker, "accepting");
	CHECK_EQ(close_on_stopped_child(&pair, NULL), 0);
	await_baseline(&baseline);
}

static void close_while_leaving(void)
{
	struct pair pair;
	const bool child = start_counted(&pair);

	exchange(&pair, SHORT);
	meet(&pair.other);
	if (child) {
		outlive_parent(&pair);
		return;
	}
	stop_child(&pair.other);
	CHECK_EQ(weft_peer_remove(pair.worker, pair.peer), 0);
	await_dump(pair.worker, ": le");
	close_on_stopped_child(&pair, NULL);
	await_baseline(&baseline);
}

static void close_while_answering_a_disconnect(void)
{
	struct pair pair;
	const bool child = start_counted(&pair);

	exchange(&pair, SHORT);
	meet(&pair.other);
	if (child) {
		meet(&pair.other);
		CHECK_EQ(weft_peer_remove(pair.worker, pair.peer), 0);
		raise(SIGSTOP);
		outlive_parent(&pair);
		return;
	}
	hold_until_child_stops(&pair);
	close_on_stopped_child(&pair, NULL);
	await_baseline(&baseline);
}

/*
 * A shutdown that overran its timeout would get a report from the watchdog.
 * That counts the housekeeping rounds that the worker has run, so time in which
 * this process was not scheduled does not count.
 */
static void shutdown_times_out_on_a_stopped_peer(void)
{
	static char buf[LONG];
	struct request send;
	struct pair pair;
	const bool child = split(&pair.other);

	introduce(&pair, open_worker(child ? NULL : "WEFT_WATCHDOG=3"));
	exchange(&pair, SHORT);
	meet(&pair.other);
	if (child) {
		outlive_parent(&pair);
		return;
	}
	stop_child(&pair.other);
	/* The exchange may have been slow enough for a report. */
	take_log();
	SEND(&pair, &send, .buf = buf, .len = LONG);
	CHECK_EQ(close_on_stopped_child(&pair, &send), -ETIMEDOUT);
}

/* After the completion the buffer is freed, while the sender goes on. */
static void close_while_reading_from_a_stopped_peer(void)
{
	const size_t len = scaled(16 * MIB, 2 * MIB);
	struct request request;
	struct pair pair;
	const bool child = connect_pair(&pair);
	void *buf = new_pattern(len, 0);

	if (child) {
		SEND(&pair, &request, .buf = buf, .len = len);
		outlive_parent(&pair);
	} else {
		RECV(&pair, &request, .flags = WEFT_RECV_PEEK);
		CHECK_EQ(await(&pair, &request), 0);
		stop_child(&pair.other);
		/* Or the receive would end without the peer. */
		if (on_path(SHM))
			CHECK(refuse_syscall(SYS_process_vm_readv));
		RECV(&pair, &request, .buf = buf, .len = len);
		CHECK_EQ(close_on_stopped_child(&pair, &request), -ETIMEDOUT);
	}
	free(buf);
}

/* Each operation completes once, and a receive that succeeds has its bytes. */
static void close_in_traffic(int timeout_ms, int delay_ms)
{
	struct request sends[16], recvs[COUNT(sends)];
	struct pair pair;
	const bool child = connect_pair(&pair);
	char *out = new_pattern(LONG, 1), *in = malloc(COUNT(recvs) * LONG);

	for (size_t i = 0; i < COUNT(sends); i++) {
		RECV(&pair, &recvs[i], .buf = in + i * LONG, .len = LONG);
		SEND(&pair, &sends[i], .buf = out, .len = i % 2 ? SHORT : LONG);
	}
	collect_for(pair.worker, child ? delay_ms : 0);
	weft_worker_shutdown(pair.worker, timeout_ms);
	while (collect(pair.worker, 0))
		;
	for (size_t i = 0; i < COUNT(sends); i++) {
		CHECK(sends[i].done && recvs[i].done);
		CHECK(recvs[i].result.status ||
		      holds(in + i * LONG, recvs[i].result.len, 1, 0));
	}
	free(in);
	free(out);
	weft_worker_close(pair.worker);
	if (child)
		exit(0);
	await_exit(&pair.other);
	take_log();
}

static void close_with_traffic_in_flight(void)
{
	for (int round = 0; round < (int)scaled(12, 4); round++)
		close_in_traffic(round % 2 * 100, round / 2);
}

/* Neither will ever receive, and neither may wait for the other to. */
static void both_close_with_sends_unmatched(void)
{
	static char buf[LONG];
	struct request send;
	struct pair pair;

	connect_pair(&pair);
	SEND(&pair, &send, .buf = buf, .len = LONG);
	meet(&pair.other);
	weft_worker_shutdown(pair.worker, 300);
	CHECK(await(&pair, &send) < 0);
	end_pair(&pair);
	meet(&pair.other);
	take_log();
}

static void *resume_once_asleep(void *other)
{
	usleep(20000);
	task_await_all_asleep(getpid());
	resume_child(other);
	return NULL;
}

/* The path fills before its reader runs, so the shutdown must wait for room. */
static void shutdown_delivers_buffered_sends(void)
{
	const size_t count = scaled(60000, 2000);
	struct pair pair;
	pthread_t thread;
	const bool child = split(&pair.other);

	introduce(&pair, open_worker("WEFT_UNEXPECTED_LIMIT=64k"));
	if (child) {
		meet(&pair.other);
		for (size_t i = 0; i < count; i++)
			recv_pattern(&pair, 1, 8);
		weft_worker_close(pair.worker);
		return;
	}
	for (size_t i = 0; i < count; i++)
		send_pattern(&pair, 1, 8);
	stop_child(&pair.other);
	CHECK(!pthread_create(&thread, NULL, resume_once_asleep, &pair.other));
	CHECK_EQ(weft_worker_shutdown(pair.worker, PATIENCE_MS), 0);
	pthread_join(thread, NULL);
	weft_worker_close(pair.worker);
	meet(&pair.other);
	await_exit(&pair.other);
}

static void peers_leave_in_any_order(void)
{
	struct pair pairs[3];

	/* The parent leaves after @ahead of its children, who then all race. */
	for (size_t ahead = 0; ahead <= COUNT(pairs); ahead++) {
		struct weft_worker *worker;

		for (size_t i = 0; i < COUNT(pairs); i++) {
			if (!split(&pairs[i].other))
				continue;
			introduce(&pairs[i], open_worker(NULL));
			exchange(&pairs[i], SHORT);
			meet(&pairs[i].other);
			CHECK_EQ(weft_worker_shutdown(pairs[i].worker,
						      PATIENCE_MS),
				 0);
			weft_worker_close(pairs[i].worker);
			return;
		}
		worker = open_worker(NULL);
		for (size_t i = 0; i < COUNT(pairs); i++) {
			introduce(&pairs[i], worker);
			exchange(&pairs[i], SHORT);
		}
		for (size_t i = 0; i < COUNT(pairs); i++) {
			meet(&pairs[i].other);
			if (i < ahead)
				await_exit(&pairs[i].other);
		}
		CHECK_EQ(weft_worker_shutdown(worker, PATIENCE_MS), 0);
		weft_worker_close(worker);
		for (size_t i = ahead; i < COUNT(pairs); i++)
			await_exit(&pairs[i].other);
	}
}

/* The reader is away, so its progress thread is on the ring as that goes. */
static void ring_torn_down_under_a_progress_thread_by_its_writer(void)
{
	const size_t count = scaled(300, 100);
	struct request recv;
	struct pair pair;

	if (start_pair(&pair)) {
		for (size_t i = 0; i < count; i++)
			send_pattern(&pair, i, i * 23);
		weft_worker_close(pair.worker);
		return;
	}
	await_exit(&pair.other);
	for (size_t i = 0; i < count; i++)
		recv_pattern(&pair, i, i * 23);
	RECV(&pair, &recv, .tag = count);
	CHECK_EQ(await(&pair, &recv), -ESHUTDOWN);
	CHECK_HAS(info_of(&pair).reason, "closed its worker");
	weft_worker_close(pair.worker);
}

static void ring_torn_down_under_a_progress_thread_by_its_reader(void)
{
	static struct request sends[3000];
	struct request last;
	struct pair pair;
	void *buf;

	if (connect_pair(&pair)) {
		recv_pattern(&pair, 1, 4 * KIB);
		weft_worker_close(pair.worker);
		return;
	}
	buf = new_pattern(4 * KIB, 1);
	for (size_t i = 0; i < COUNT(sends); i++)
		SEND(&pair, &sends[i], .tag = 1, .buf = buf, .len = 4 * KIB);
	SEND(&pair, &last, .flags = WEFT_SEND_SYNC);
	await_exit(&pair.other);
	CHECK_EQ(await(&pair, &last), -ESHUTDOWN);
	for (size_t i = 0; i < COUNT(sends); i++)
		CHECK(!await(&pair, &sends[i]) ||
		      sends[i].result.status == -ESHUTDOWN);
	free(buf);
	weft_worker_close(pair.worker);
}

/* Close is the sender's first call after sends that have yet to connect. */
static void close_delivers_accepted_sends(void)
{
	static char buf[LONG];
	struct request sends[8];
	struct pair pair;
	const bool child = start_pair(&pair);

	fill(buf, LONG, 1, 0);
	for (size_t i = 0; i < COUNT(sends); i++) {
		if (child)
			SEND(&pair, &sends[i], .tag = 1, .buf = buf,
			     .len = i % 4 ? SHORT : LONG);
		else
			recv_pattern(&pair, 1, i % 4 ? SHORT : LONG);
	}
	weft_worker_close(pair.worker);
}

static const struct test tests[] = {
	TEST(close_before_any_connect, ALL),
	TEST(close_while_connecting, ALL),
	/* Over tcp, a connect needs progress on both sides to arrive. */
	TEST(close_while_accepting, SHM | VERBS),
	TEST(close_while_leaving, ALL),
	TEST(close_while_answering_a_disconnect, ALL),
	TEST(shutdown_times_out_on_a_stopped_peer, ALL),
	/* An adapter serves reads though its process is stopped. */
	TEST(close_while_reading_from_a_stopped_peer, SHM | OFI),
	TEST(close_with_traffic_in_flight, ALL),
	TEST(both_close_with_sends_unmatched, ALL),
	TEST(shutdown_delivers_buffered_sends, ALL),
	TEST(peers_leave_in_any_order, ALL),
	TEST(ring_torn_down_under_a_progress_thread_by_its_writer, ALL),
	TEST(ring_torn_down_under_a_progress_thread_by_its_reader, ALL),
	TEST(close_delivers_accepted_sends, ALL),
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_pair_tests(
		argc > 1 ? argv[1] : NULL,
		(const struct test *[]){ tests, lifetime_tests, NULL });
}
