// SPDX-License-Identifier: BSD-3-Clause
/* What only shm does: fetching, taking from a ring, and many local peers. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "../refuse.h"
#include "../tasks.h"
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

/* Yama lets a parent attach to its child, so the parent receives. */
static void a_stopped_sender_is_fetched_from(void)
{
	void *buf = new_pattern(HUGE, 1);
	struct pair pair;

	if (!send_and_stop(&pair, buf, HUGE)) {
		recv_pattern(&pair, 1, HUGE);
		CHECK_EQ(counter(pair.worker, "shm_bytes_read"), HUGE);
		resume_child(&pair.other);
		end_pair(&pair);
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
		CHECK_EQ(await(&pair, &recv), -EMSGSIZE);
		CHECK(holds(in, LONG, 1, 0));
		CHECK(holds(in + LONG, HUGE - LONG, 2, LONG));
		resume_child(&pair.other);
		end_pair(&pair);
	}
	free(out);
	free(in);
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

static void a_refused_fetch_becomes_a_copy(void)
{
	void *buf = new_pattern(HUGE, 1);
	struct pair pair;

	CHECK(refuse_syscall(SYS_process_vm_readv));
	if (!send_and_stop(&pair, buf, HUGE))
		CHECK_EQ(finish_by_copy(&pair), 0);
	free(buf);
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
	if (!send_and_stop(&pair, guarded, HUGE))
		CHECK(finish_by_copy(&pair) > MIB);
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

enum {
	/* More than a doorbell has bits, or a wake socket has room for. */
	PEERS = 400,
	/* What a process, a worker and its handshakes need besides. */
	OTHER_FDS = 224,
};

static void talk_to_the_parent(struct pair *pair)
{
	introduce(pair, open_worker(NULL));
	exchange(pair, SHORT);
	meet(&pair->other);
	recv_pattern(pair, 1, SHORT);
	send_pattern(pair, 2, SHORT);
	end_pair(pair);
}

/* There is room for the socket and the peer's board, but not for the rings. */
static void a_peer_without_descriptors_says_so(void)
{
	struct request send;
	struct pair pair;

	if (start_pair(&pair)) {
		const struct rlimit limit = { OTHER_FDS, OTHER_FDS };

		CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
		while (dup(STDIN_FILENO) >= 0)
			;
		close(OTHER_FDS - 1);
		close(OTHER_FDS - 2);
		meet(&pair.other);
	} else {
		meet(&pair.other);
		SEND(&pair, &send, .tag = 1);
		CHECK_EQ(await(&pair, &send), -ECONNREFUSED);
		CHECK_HAS(take_log(), "raise 'ulimit -n'");
	}
	end_pair(&pair);
}

/* Return: a socket that keeps too many descriptors in flight until it closes.
 */
static int exceed_descriptors_in_flight(void)
{
	const struct rlimit limit = { OTHER_FDS, OTHER_FDS };
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE((OTHER_FDS + 1) * sizeof(int))];
	} space = { 0 };
	struct msghdr message = { .msg_control = &space,
				  .msg_controllen = sizeof(space) };
	int ends[2];

	/* All of them are descriptor 0. */
	space.header.cmsg_level = SOL_SOCKET;
	space.header.cmsg_type = SCM_RIGHTS;
	space.header.cmsg_len = CMSG_LEN((OTHER_FDS + 1) * sizeof(int));
	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	CHECK(!sendmsg(ends[0], &message, 0));
	CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
	close(ends[0]);
	return ends[1];
}

static void connect_past_the_limit(bool at_initiator)
{
	struct request send;
	struct pair pair;
	bool child, limited;
	int holder;

	drop_privileges();
	child = start_pair(&pair);
	limited = child != at_initiator;
	holder = limited ? exceed_descriptors_in_flight() : -1;
	meet(&pair.other);
	if (!child) {
		SEND(&pair, &send, .tag = 1);
		collect_for(pair.worker, 200);
		CHECK(!send.done);
	}
	meet(&pair.other);
	if (limited)
		close(holder);
	if (child)
		recv_pattern(&pair, 1, 0);
	else
		CHECK_EQ(await(&pair, &send), 0);
	end_pair(&pair);
}

static void a_hello_waits_for_descriptors_in_flight(void)
{
	connect_past_the_limit(true);
}

static void an_accept_waits_for_descriptors_in_flight(void)
{
	connect_past_the_limit(false);
}

/* All connect from both ends at once, as an ordinary user. */
static void each_peer_costs_one_descriptor(void)
{
	/* The test has a channel to each, too. */
	const struct rlimit limit = { 2 * PEERS + OTHER_FDS,
				      2 * PEERS + OTHER_FDS };
	static struct request requests[PEERS];
	static struct pair pairs[PEERS];
	static char buf[SHORT];
	const size_t count = scaled(PEERS, 8);
	struct weft_worker *worker;

	drop_privileges();
	CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
	for (size_t i = 0; i < count; i++)
		if (split(&pairs[i].other)) {
			talk_to_the_parent(&pairs[i]);
			return;
		}
	worker = open_worker(NULL);
	fill(buf, SHORT, 0xe0c, 0);
	for (size_t i = 0; i < count; i++) {
		introduce(&pairs[i], worker);
		SEND(&pairs[i], &requests[i], .tag = 0xe0c, .buf = buf,
		     .len = SHORT);
	}
	for (size_t i = 0; i < count; i++) {
		recv_pattern(&pairs[i], 0xe0c, SHORT);
		CHECK_EQ(await(&pairs[i], &requests[i]), 0);
		meet(&pairs[i].other);
	}
	/* Their wake-ups pile up in our socket while they are stopped. */
	for (size_t i = 0; i < count; i++) {
		task_await_ppoll(pairs[i].other.pid);
		if (i < count - 1)
			stop_child(&pairs[i].other);
	}
	for (size_t i = 0; i < count; i++)
		send_pattern(&pairs[i], 1, SHORT);
	for (size_t i = count; i-- > 0;) {
		if (i < count - 1)
			resume_child(&pairs[i].other);
		recv_pattern(&pairs[i], 2, SHORT);
	}
	for (size_t i = 0; i < count; i++)
		meet(&pairs[i].other);
	weft_worker_close(worker);
}

const struct test node_tests[] = {
	TEST(a_stopped_sender_is_fetched_from, SHM),
	TEST(a_truncated_fetch_stays_in_its_buffer, SHM),
	TEST(a_refused_fetch_becomes_a_copy, SHM),
	TEST(a_fetch_that_faults_leaves_the_rest_to_a_copy, SHM),
	TEST(a_send_that_has_failed_is_not_fetched, SHM),
	TEST(taking_keeps_the_order_of_matching, SHM),
	TEST(a_peer_without_descriptors_says_so, SHM),
	TEST(a_hello_waits_for_descriptors_in_flight, SHM),
	TEST(an_accept_waits_for_descriptors_in_flight, SHM),
	TEST(each_peer_costs_one_descriptor, SHM),
	{ 0 },
};
