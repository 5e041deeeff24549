// SPDX-License-Identifier: BSD-3-Clause
/* Connecting to many peers on one node, and with few descriptors. */
#include <pthread.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "../self.h"
#include "../tasks.h"
#include "contract.h"

enum {
	/* More than a doorbell has bits, or a wake socket has room for. */
	PEERS = 400,
	/* What a process, a worker and its handshakes need besides. */
	OTHER_FDS = 224,
	/* Twice as many as a worker greets by name at a time. */
	RANKS = 128,
};

static void limit_descriptors(rlim_t count)
{
	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ count, count }));
}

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
		limit_descriptors(OTHER_FDS);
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

/* Keeps OTHER_FDS + 1 descriptors in flight until the result is closed. */
static int put_descriptors_in_flight(void)
{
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
	close(ends[0]);
	return ends[1];
}

static int exceed_descriptors_in_flight(void)
{
	const int holder = put_descriptors_in_flight();

	limit_descriptors(OTHER_FDS);
	return holder;
}

/* The process that cannot pass descriptors also hides them in /proc. */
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
	CHECK(!prctl(PR_SET_DUMPABLE, !limited));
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
	static struct request requests[PEERS];
	static struct pair pairs[PEERS];
	static char buf[SHORT];
	const size_t count = scaled(PEERS, 8);
	struct weft_worker *worker;

	drop_privileges();
	/* The test has a channel to each, too. */
	limit_descriptors(2 * PEERS + OTHER_FDS);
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

/* By the time that its HELLO is read, the numbers in it name another file. */
static void a_stale_name_is_not_opened(void)
{
	char path[] = "/tmp/weft-test-XXXXXX",
	     event[sizeof(struct inotify_event)];
	struct weft_worker *initiator, *acceptor;
	struct request send;
	struct pair pair;
	int file, opens;

	drop_privileges();
	exceed_descriptors_in_flight();
	file = mkstemp(path);
	opens = inotify_init1(IN_NONBLOCK);
	CHECK(inotify_add_watch(opens, path, IN_CLOSE_WRITE) >= 0);
	unlink(path);
	acceptor = open_worker("WEFT_BACKGROUND=off");
	initiator = open_worker("WEFT_BACKGROUND=off");
	pair = local_pair(initiator, acceptor);
	SEND(&pair, &send, .tag = 1);
	CHECK_EQ(weft_worker_shutdown(initiator, 0), -ETIMEDOUT);
	weft_worker_close(initiator);
	for (int i = 0; i < OTHER_FDS / 2; i++)
		CHECK(dup(file) >= 0);
	collect_for(acceptor, 100);
	CHECK(read(opens, event, sizeof(event)) < 0 && errno == EAGAIN);
	weft_worker_close(acceptor);
}

/* The requests were made first, so this worker has no need to make its own. */
static void requests_are_read_before_connecting(void)
{
	struct weft_worker *first = open_worker("WEFT_BACKGROUND=off");
	struct weft_worker *second = open_worker("WEFT_BACKGROUND=off");
	const struct pair to = local_pair(first, second);
	const struct pair from = local_pair(second, first);
	struct request sends[2];

	SEND(&to, &sends[0], .tag = 1);
	SEND(&from, &sends[1], .tag = 1);
	CHECK_HAS(dump_of(first), "connecting");
	CHECK_EQ(count_of(dump_of(second), "connecting"), 0);
	while (!sends[0].done || !sends[1].done) {
		collect(first, 1);
		collect(second, 1);
	}
	CHECK(!sends[0].result.status && !sends[1].result.status);
	weft_worker_close(first);
	weft_worker_close(second);
}

struct crowd {
	pthread_barrier_t barrier;
	struct address addresses[RANKS];
};

static void exchange_with_all(struct crowd *crowd, uint64_t rank, size_t count)
{
	static struct request sends[RANKS], recvs[RANKS];
	static struct pair pairs[RANKS];
	static uint64_t words[RANKS];
	struct weft_worker *worker = open_worker(NULL);

	crowd->addresses[rank] = address_of(worker);
	pthread_barrier_wait(&crowd->barrier);
	for (size_t step = 1; step < count; step++) {
		struct pair *pair = &pairs[step];

		pair->worker = worker;
		pair->peer = add_peer(worker,
				      &crowd->addresses[(rank + step) % count]);
		RECV(pair, &recvs[step], .tag = rank, .buf = &words[step],
		     .len = sizeof(*words));
		SEND(pair, &sends[step], .tag = (rank + step) % count,
		     .buf = &rank, .len = sizeof(rank));
	}
	for (size_t step = 1; step < count; step++) {
		CHECK_EQ(await(&pairs[step], &sends[step]), 0);
		CHECK_EQ(await(&pairs[step], &recvs[step]), 0);
		CHECK_EQ(words[step], (rank + step) % count);
	}
	pthread_barrier_wait(&crowd->barrier);
	weft_worker_close(worker);
}

/* From start to end, the kernel lets none of them pass a descriptor. */
static void all_reach_all_under_a_low_limit(void)
{
	struct crowd *crowd = mmap(NULL, sizeof(*crowd), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	const size_t count = scaled(RANKS, 8);
	pthread_barrierattr_t shared;

	CHECK(crowd != MAP_FAILED && !pthread_barrierattr_init(&shared));
	CHECK(!pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
	CHECK(!pthread_barrier_init(&crowd->barrier, &shared, count));
	drop_privileges();
	for (size_t held = 0; held <= count + OTHER_FDS; held += OTHER_FDS)
		put_descriptors_in_flight();
	limit_descriptors(count + OTHER_FDS);
	for (size_t rank = 1; rank < count; rank++) {
		struct process child;

		if (split(&child)) {
			exchange_with_all(crowd, rank, count);
			return;
		}
		close(child.channel);
	}
	exchange_with_all(crowd, 0, count);
}

/* They answer nothing, and the HELLO to each holds a second descriptor. */
static void stopped_peers_hold_few_descriptors(void)
{
	static struct request sends[RANKS];
	static struct pair pairs[RANKS];
	const size_t count = scaled(RANKS, 8);
	struct weft_worker *worker;
	int before;

	drop_privileges();
	for (size_t i = 0; i < count; i++)
		if (split(&pairs[i].other)) {
			introduce(&pairs[i], open_worker(NULL));
			raise(SIGSTOP);
			recv_pattern(&pairs[i], 1, 0);
			end_pair(&pairs[i]);
			return;
		}
	for (int i = 0; i < 3; i++)
		put_descriptors_in_flight();
	limit_descriptors(2 * RANKS + OTHER_FDS);
	worker = open_worker(NULL);
	before = open_descriptors();
	for (size_t i = 0; i < count; i++) {
		introduce(&pairs[i], worker);
		await_stop(&pairs[i].other);
		SEND(&pairs[i], &sends[i], .tag = 1);
	}
	collect_for(worker, 200);
	/* A socket and rings for 64, and for one attempt that is under way. */
	CHECK_BELOW(open_descriptors() - before, 2 * 65 + 1);
	for (size_t i = 0; i < count; i++)
		resume_child(&pairs[i].other);
	for (size_t i = 0; i < count; i++) {
		CHECK_EQ(await(&pairs[i], &sends[i]), 0);
		meet(&pairs[i].other);
	}
	weft_worker_close(worker);
}

const struct test crowd_tests[] = {
	TEST(a_peer_without_descriptors_says_so, SHM),
	TEST(a_hello_waits_for_descriptors_in_flight, SHM),
	TEST(an_accept_waits_for_descriptors_in_flight, SHM),
	TEST(a_stale_name_is_not_opened, SHM),
	TEST(requests_are_read_before_connecting, SHM),
	TEST(stopped_peers_hold_few_descriptors, SHM),
	TEST(each_peer_costs_one_descriptor, SHM),
	TEST(all_reach_all_under_a_low_limit, SHM),
	{ 0 },
};
