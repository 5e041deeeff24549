// SPDX-License-Identifier: BSD-3-Clause
/* Peers that are stopped: they stay alive, and they hold nobody else up. */
#include "pair.h"

enum {
	/* Of each handshake. They outlast every delay of its deadline. */
	RETRIES = 12,
};

/* Return: true in the child, which has a worker of its own. */
static bool add_child(struct pair *pair, struct weft_worker *worker)
{
	const bool child = split_among_threads(&pair->other);

	introduce(pair, child ? open_worker(NULL) : worker);
	return child;
}

/* The parent is stopped meanwhile, so that its ACCEPT comes too late. */
static void stop_after_hello(struct pair *pair)
{
	struct request send;

	meet(&pair->other);
	CHECK(!kill(pair->other.pid, SIGSTOP));
	SEND(pair, &send, .tag = 2);
	collect_for(pair->worker, 50);
	CHECK(!kill(pair->other.pid, SIGCONT) && !raise(SIGSTOP));
	CHECK_EQ(await(pair, &send), 0);
}

enum role {
	ACCEPTED,
	RECEIVES,
	SENDS,
	DIES_RECEIVING,
	DIES_SENDING,
	ROLES
};

static void play(struct pair *pair, enum role role)
{
	if (role == ACCEPTED)
		stop_after_hello(pair);
	else
		CHECK(!raise(SIGSTOP));
	if (role == RECEIVES)
		recv_pattern(pair, 1, 0);
	else
		send_pattern(pair, 1, 0);
	end_pair(pair);
}

static void stopped_before_first_contact(void)
{
	struct weft_worker *worker = open_worker("WEFT_CONNECT_TIMEOUT=100ms");
	static struct request requests[ROLES];
	static struct pair pairs[ROLES];

	for (enum role role = 0; role < ROLES; role++) {
		if (add_child(&pairs[role], worker)) {
			play(&pairs[role], role);
			return;
		}
		if (role == ACCEPTED)
			meet(&pairs[role].other);
		await_stop(&pairs[role].other);
		if (role == RECEIVES || role == DIES_RECEIVING)
			SEND(&pairs[role], &requests[role], .tag = 1);
		else
			RECV(&pairs[role], &requests[role], .tag = 1);
	}
	while (counter(worker, "connect_retries") < (uint64_t)ROLES * RETRIES)
		CHECK_EQ(collect(worker, 50), 0);
	for (enum role role = 0; role < ROLES; role++) {
		if (role < DIES_RECEIVING)
			resume_child(&pairs[role].other);
		else
			kill_child(&pairs[role].other);
	}
	for (enum role role = 0; role < ROLES; role++)
		CHECK_EQ(await(&pairs[role], &requests[role]),
			 role < DIES_RECEIVING ? 0 : -EHOSTDOWN);
	CHECK_EQ(count_of(take_log(), "\n"), 2);
	for (enum role role = 0; role < DIES_RECEIVING; role++)
		meet(&pairs[role].other);
	weft_worker_close(worker);
}

static const struct test tests[] = {
	TEST(stopped_before_first_contact, ALL),
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_pair_tests(argc > 1 ? argv[1] : NULL,
			      (const struct test *[]){ tests, NULL });
}
