// SPDX-License-Identifier: BSD-3-Clause
/* Many threads on one worker, and threads that only get in its way. */
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include "pair.h"

enum {
	THREADS = 6
};

static struct pair pair;
static atomic_bool stopping;

static void start_threads(pthread_t *threads, size_t count,
			  void *(*run)(void *index))
{
	for (uintptr_t i = 0; i < count; i++)
		CHECK(!pthread_create(&threads[i], NULL, run, (void *)i));
}

static void join_threads(const pthread_t *threads, size_t count)
{
	for (size_t i = 0; i < count; i++)
		CHECK(!pthread_join(threads[i], NULL));
}

/* Any thread may collect the completion, so no wait can be long. */
static void await_shared(const struct request *request, int timeout_ms)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;

	while (!request->done) {
		CHECK_BELOW(now_ms(), deadline);
		if (!collect(pair.worker, timeout_ms))
			sched_yield();
	}
	CHECK_EQ(request->result.status, 0);
}

/* Odd threads wait and even ones poll. Each has a tag, and its order. */
static void *converse(void *index)
{
	const uint64_t tag = (uintptr_t)index;
	char *out = malloc(LONG), *in = malloc(LONG);
	struct request sends[2], recvs[2];

	CHECK(out && in);
	for (size_t round = 0; round < scaled(100, 30); round++) {
		const size_t len = round % 10 ? round * 37 : LONG;

		fill(out, len, tag + round, 0);
		SEND(&pair, &sends[0], .tag = tag, .buf = out, .len = len,
		     .flags = round % 3 ? 0 : WEFT_SEND_SYNC);
		SEND(&pair, &sends[1], .tag = tag, .data = (uint32_t)round);
		RECV(&pair, &recvs[0], .tag = tag, .buf = in, .len = LONG);
		RECV(&pair, &recvs[1], .tag = tag);
		for (int i = 0; i < 2; i++) {
			await_shared(&recvs[i], (int)(tag % 2));
			await_shared(&sends[i], (int)(tag % 2));
		}
		CHECK(recvs[0].result.len == len &&
		      holds(in, len, tag + round, 0));
		CHECK_EQ(recvs[1].result.data, round);
	}
	free(out);
	free(in);
	return NULL;
}

static void threads_share_one_worker(void)
{
	pthread_t threads[THREADS];

	start_pair(&pair);
	start_threads(threads, THREADS, converse);
	join_threads(threads, THREADS);
	end_pair(&pair);
}

static void *take_one(void *index)
{
	struct weft_completion result;

	(void)index;
	CHECK_EQ(weft_wait(pair.worker, &result, 1, WEFT_FOREVER), 1);
	CHECK_EQ(result.status, 0);
	return NULL;
}

/* With no timeout, a lost wake-up leaves a thread asleep for good. */
static void each_completion_wakes_a_sleeper(void)
{
	const bool child = start_pair(&pair);
	pthread_t threads[THREADS];

	for (size_t round = 0; round < scaled(40, 10); round++) {
		for (int i = 0; i < THREADS && !child; i++)
			CHECK_EQ(weft_recv(pair.worker, pair.peer, 1, NULL, 0,
					   NULL),
				 WEFT_PENDING);
		start_threads(threads, child ? 0 : THREADS, take_one);
		meet(&pair.other);
		for (int i = 0; i < THREADS && child; i++) {
			sleep_ms((int64_t)round % 3);
			send_pattern(&pair, 1, 0);
		}
		join_threads(threads, child ? 0 : THREADS);
	}
	end_pair(&pair);
}

static void *wait_for_the_end(void *index)
{
	struct weft_completion result;

	(void)index;
	CHECK_EQ(weft_wait(pair.worker, &result, 1, WEFT_FOREVER), -ESHUTDOWN);
	return NULL;
}

static void *shut_down(void *index)
{
	struct weft_completion result;

	(void)index;
	CHECK_EQ(weft_worker_shutdown(pair.worker, PATIENCE_MS), 0);
	/* Whichever thread did the work, it is done on return. */
	CHECK_EQ(weft_wait(pair.worker, &result, 1, 0), -ESHUTDOWN);
	return NULL;
}

static void shutdown_from_two_threads_wakes_every_sleeper(void)
{
	pthread_t sleepers[THREADS], closers[2];
	struct request request;

	if (connect_pair(&pair)) {
		RECV(&pair, &request, .tag = 1);
		CHECK_EQ(await(&pair, &request), -ESHUTDOWN);
		end_pair(&pair);
		return;
	}
	start_threads(sleepers, THREADS, wait_for_the_end);
	sleep_ms(50);
	start_threads(closers, COUNT(closers), shut_down);
	join_threads(closers, COUNT(closers));
	join_threads(sleepers, THREADS);
	end_pair(&pair);
}

static void *map_and_unmap(void *index)
{
	(void)index;
	while (!stopping) {
		char *area = mmap(NULL, LONG, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		CHECK(area != MAP_FAILED);
		area[0] = 1;
		CHECK(!munmap(area, LONG));
		sched_yield();
	}
	return NULL;
}

static void *open_transfer_and_close(void *index)
{
	char *buf = new_pattern(LONG, 1);
	struct request send;

	(void)index;
	for (size_t round = 0; round < (on_path(SHM) ? 20 : 3); round++) {
		struct weft_worker *from = open_worker(NULL);
		struct weft_worker *to = open_worker(NULL);
		const struct pair out = local_pair(from, to);
		const struct pair in = local_pair(to, from);

		SEND(&out, &send, .tag = 1, .buf = buf, .len = LONG);
		recv_pattern(&in, 1, LONG);
		CHECK_EQ(await(&out, &send), 0);
		weft_worker_close(from);
		weft_worker_close(to);
	}
	free(buf);
	return NULL;
}

static void threads_map_and_unmap_while_workers_come_and_go(void)
{
	pthread_t mappers[2];

	start_threads(mappers, COUNT(mappers), map_and_unmap);
	open_transfer_and_close(NULL);
	stopping = true;
	join_threads(mappers, COUNT(mappers));
}

static void threads_open_workers_of_their_own(void)
{
	pthread_t threads[2];

	start_threads(threads, COUNT(threads), open_transfer_and_close);
	join_threads(threads, COUNT(threads));
}

static const struct test tests[] = {
	TEST(threads_open_workers_of_their_own, ALL | COLD),
	TEST(threads_share_one_worker, ALL),
	TEST(each_completion_wakes_a_sleeper, ALL),
	TEST(shutdown_from_two_threads_wakes_every_sleeper, ALL),
	TEST(threads_map_and_unmap_while_workers_come_and_go, ALL),
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_pair_tests(argc > 1 ? argv[1] : NULL,
			      (const struct test *[]){ tests, NULL });
}
