// SPDX-License-Identifier: BSD-3-Clause
/* What only shm does: fetching, and taking from a ring. */
#include <sys/mman.h>
#include <sys/uio.h>

#include "../refuse.h"
#include "contract.h"

/* Several fetches, and a part of one. */
#define HUGE (3 * MIB + 5)

/* The child sends @len bytes, and is stopped before the parent returns. */
static bool send_and_stop(struct pair *pair, const void *buf, size_t len)
{
	struct request send;

	if (!connect_pair(pair)) {
		await_stop(&pair->other);
		return false;
	}
	SEND(pair, &send, .tag = 1, .buf = buf, .len = len);
	raise(SIGSTOP);
	CHECK_EQ(await(pair, &send), 0);
	CHECK_EQ(send.result.len, len);
	end_pair(pair);
	return true;
}

/*
 * Yama by default lets a parent attach to its child, so the parent receives.
 * Where even that is refused, the tests expect the sender to copy.
 */
static bool may_attach(const struct pair *pair)
{
	static char byte;
	const struct iovec iov = { &byte, 1 };

	return process_vm_readv(pair->other.pid, &iov, 1, &iov, 1, 0) == 1;
}

/* Return: the bytes that were fetched before the sender had to copy. */
static uint64_t finish_by_copy(struct pair *pair)
{
	char *in = new_pattern(HUGE, 2);
	struct request recv;
	uint64_t fetched;

	RECV(pair, &recv, .tag = 1, .buf = in, .len = HUGE);
	await_dump(pair->worker, "receiving data");
	resume_child(&pair->other);
	CHECK(!await(pair, &recv) && holds(in, HUGE, 1, 0));
	fetched = counter(pair->worker, "shm_bytes_read");
	CHECK_EQ(fetched + counter(pair->worker, "shm_bytes_received"),
		 HUGE + SHORT);
	end_pair(pair);
	free(in);
	return fetched;
}

static void a_stopped_sender_is_fetched_from(void)
{
	void *buf = new_pattern(HUGE, 1);
	struct pair pair;
	const bool child = send_and_stop(&pair, buf, HUGE);

	if (!child && may_attach(&pair)) {
		recv_pattern(&pair, 1, HUGE);
		CHECK_EQ(counter(pair.worker, "shm_bytes_read"), HUGE);
		resume_child(&pair.other);
		end_pair(&pair);
	} else if (!child) {
		CHECK_EQ(finish_by_copy(&pair), 0);
	}
	free(buf);
}

static void a_truncated_fetch_stays_in_its_buffer(void)
{
	char *out = new_pattern(HUGE, 1), *in = new_pattern(HUGE, 2);
	struct request recv;
	struct pair pair;

	if (!send_and_stop(&pair, out, HUGE)) {
		RECV(&pair, &recv, .tag = 1, .buf = in, .len = LONG);
		if (!may_attach(&pair))
			resume_child(&pair.other);
		CHECK_EQ(await(&pair, &recv), -EMSGSIZE);
		CHECK(holds(in, LONG, 1, 0));
		CHECK(holds(in + LONG, HUGE - LONG, 2, LONG));
		resume_child(&pair.other);
		end_pair(&pair);
	}
	free(out);
	free(in);
}

static char *guarded;

static void unprotect(int signal)
{
	(void)signal;
	mprotect(guarded, HUGE, PROT_READ);
}

/* As under a checkpointer, whose handler must run before the page is read. */
static void a_fetch_that_faults_leaves_the_rest_to_a_copy(void)
{
	struct pair pair;

	guarded = mmap(NULL, HUGE, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(guarded != MAP_FAILED);
	fill(guarded, HUGE, 1, 0);
	CHECK(!sigaction(SIGSEGV,
			 &(struct sigaction){ .sa_handler = unprotect }, NULL));
	CHECK(!mprotect(guarded + MIB, 64 * KIB, PROT_NONE));
	if (send_and_stop(&pair, guarded, HUGE))
		return;
	if (may_attach(&pair))
		CHECK(finish_by_copy(&pair) > MIB);
	else
		CHECK_EQ(finish_by_copy(&pair), 0);
}

static void a_refused_fetch_becomes_a_copy(void)
{
	CHECK(refuse_syscall(SYS_process_vm_readv));
	a_stopped_sender_is_fetched_from();
}

static void a_refused_fetch_stays_in_its_buffer(void)
{
	CHECK(refuse_syscall(SYS_process_vm_readv));
	a_truncated_fetch_stays_in_its_buffer();
}

/* The sender has taken its buffer back, and the receiver does not know yet. */
static void a_send_that_has_failed_is_not_fetched(void)
{
	static char buf[LONG];
	struct request request, later;
	struct pair pair;
	const bool child = split(&pair.other);

	introduce(&pair, open_worker("WEFT_BACKGROUND=off"));
	exchange(&pair, SHORT);
	if (child) {
		SEND(&pair, &request, .tag = 1, .buf = buf, .len = LONG);
		send_pattern(&pair, 2, 0);
		meet(&pair.other);
		CHECK_EQ(weft_worker_shutdown(pair.worker, 0), -ETIMEDOUT);
		CHECK_EQ(await(&pair, &request), -ESHUTDOWN);
		meet(&pair.other);
	} else {
		RECV(&pair, &request, .tag = 2, .flags = WEFT_RECV_PEEK);
		CHECK_EQ(await(&pair, &request), 0);
		meet(&pair.other);
		meet(&pair.other);
		/* A poll would find the hang-up, so let receives do the work.
		 */
		RECV(&pair, &request, .tag = 1, .buf = buf, .len = LONG);
		sleep_ms(1);
		RECV(&pair, &later, .tag = 2, .result = &later.result);
		CHECK(await(&pair, &request) < 0);
		CHECK_EQ(counter(pair.worker, "shm_bytes_read"), 0);
		take_log();
	}
	end_pair(&pair);
}

static int take(const struct pair *pair, uint64_t tag, size_t len)
{
	struct weft_completion result;
	char buf[SHORT];

	if (!weft_try_take(pair->worker, pair->peer, tag, buf, len, &result))
		return 0;
	CHECK(!result.status && !result.context && result.tag == tag &&
	      result.peer == pair->peer && result.len == result.sent_len);
	CHECK(holds(buf, result.len, tag, 0));
	return 1 + (int)result.len;
}

/* Both workers are ours and have no thread, so only our calls move a packet. */
static void taking_keeps_the_order_of_matching(void)
{
	struct weft_worker *a = open_worker("WEFT_BACKGROUND=off");
	struct weft_worker *b = open_worker("WEFT_BACKGROUND=off");
	const struct pair to = local_pair(a, b), from = local_pair(b, a);
	struct request send, recv, other;

	SEND(&to, &send, .tag = 9);
	RECV(&from, &recv, .tag = 9);
	while (!send.done || !recv.done) {
		collect(a, 1);
		collect(b, 1);
	}
	/* This keeps the peer on the fast path, and matches nothing below. */
	RECV(&from, &other, .tag = 8, .buf = &send, .len = 1);
	CHECK_EQ(take(&from, 1, SHORT), 0);
	for (size_t len = 0; len <= 64; len++) {
		send_pattern(&to, 1, len);
		CHECK_EQ(take(&from, 2, SHORT), 0);
		CHECK(!len || !take(&from, 1, len - 1));
		CHECK_EQ(take(&from, 1, SHORT), 1 + len);
		CHECK_EQ(take(&from, 1, SHORT), 0);
	}
	/* An older receive has the first claim, whatever its kind. */
	for (uint64_t ignore = 0; ignore < 2; ignore++) {
		RECV(&from, &recv, .tag = 1, .ignore = ignore);
		send_pattern(&to, 1, 0);
		CHECK_EQ(take(&from, 1, SHORT), 0);
		CHECK_EQ(await(&from, &recv), 0);
	}
	/* And so has an older message. */
	send_pattern(&to, 1, 1);
	collect(b, 0);
	send_pattern(&to, 1, 2);
	CHECK_EQ(take(&from, 1, SHORT), 0);
	recv_pattern(&from, 1, 1);
	recv_pattern(&from, 1, 2);
	weft_worker_close(a);
	weft_worker_close(b);
}

const struct test node_tests[] = {
	TEST(a_stopped_sender_is_fetched_from, SHM),
	TEST(a_truncated_fetch_stays_in_its_buffer, SHM),
	TEST(a_refused_fetch_becomes_a_copy, SHM),
	TEST(a_refused_fetch_stays_in_its_buffer, SHM),
	TEST(a_fetch_that_faults_leaves_the_rest_to_a_copy, SHM),
	TEST(a_send_that_has_failed_is_not_fetched, SHM),
	TEST(taking_keeps_the_order_of_matching, SHM),
	{ 0 },
};
