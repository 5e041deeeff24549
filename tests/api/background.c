// SPDX-License-Identifier: BSD-3-Clause
/* Progress while a program computes, and what that costs the program. */
#include <sys/resource.h>
#include <time.h>

#include "../tasks.h"
#include "contract.h"

/*
 * Housekeeping makes progress twice a second, which would hide a wake-up that
 * never comes. Round after round would then take a whole period, while a busy
 * machine delays only some by that much.
 */
enum {
	ROUNDS = 40,
	HOUSEKEEPING_MS = 500,
};

static void repeat(struct pair *pair, bool child,
		   void (*round)(struct pair *pair, bool child))
{
	int slow = 0;

	for (int i = 0; i < ROUNDS; i++) {
		const int64_t start = now_ms();

		round(pair, child);
		meet(&pair->other);
		slow += now_ms() - start > HOUSEKEEPING_MS * 3 / 4;
	}
	CHECK_BELOW(slow, ROUNDS / 2);
	end_pair(pair);
}

/* A stream can only be read by its owner's worker. */
static ssize_t pack_pattern(void *state, size_t offset, void *to, size_t len)
{
	(void)state;
	fill(to, len, 1, offset);
	return (ssize_t)len;
}

static const struct weft_layout stream = { .size = sizeof(stream),
					   .kind = WEFT_LAYOUT_STREAM,
					   .pack = pack_pattern };

static void sender_away_round(struct pair *pair, bool child)
{
	struct request send;

	if (child)
		SEND(pair, &send, .tag = 1, .layout = &stream, .len = LONG);
	else
		recv_pattern(pair, 1, LONG);
	meet(&pair->other);
	if (child)
		CHECK_EQ(await(pair, &send), 0);
}

static void a_sender_that_is_away_sends(void)
{
	struct pair pair;

	repeat(&pair, connect_pair(&pair), sender_away_round);
}

static void receiver_away_round(struct pair *pair, bool child)
{
	static char buf[LONG];
	struct request recv;

	if (child)
		RECV(pair, &recv, .tag = 1, .buf = buf, .len = LONG);
	meet(&pair->other);
	if (!child)
		send_pattern(pair, 1, LONG);
	meet(&pair->other);
	if (child)
		CHECK(!await(pair, &recv) && holds(buf, LONG, 1, 0));
}

static void a_receiver_that_is_away_receives(void)
{
	struct pair pair;

	repeat(&pair, connect_pair(&pair), receiver_away_round);
}

static atomic_bool all_unpacked;

static int note_end(void *state, size_t offset, const void *from, size_t len)
{
	(void)state;
	CHECK(holds(from, len, 1, offset));
	all_unpacked = offset + len == LONG;
	return 0;
}

static void both_away_round(struct pair *pair, bool child)
{
	static const struct weft_layout sink = { .size = sizeof(sink),
						 .kind = WEFT_LAYOUT_STREAM,
						 .unpack = note_end };
	struct request request;

	all_unpacked = child;
	if (!child)
		RECV(pair, &request, .tag = 1, .layout = &sink, .len = LONG);
	meet(&pair->other);
	if (child)
		SEND(pair, &request, .tag = 1, .layout = &stream, .len = LONG);
	while (!all_unpacked)
		sleep_ms(1);
	meet(&pair->other);
	CHECK_EQ(await(pair, &request), 0);
}

static void a_transfer_advances_with_both_away(void)
{
	struct pair pair;

	repeat(&pair, connect_pair(&pair), both_away_round);
}

/* More than a ring or the credits of a link allow. */
static void full_link_round(struct pair *pair, bool child)
{
	const int count = 150;

	for (int i = 0; !child && i < count; i++)
		send_pattern(pair, 1, SHORT);
	meet(&pair->other);
	for (int i = 0; child && i < count; i++)
		recv_pattern(pair, 1, SHORT);
}

static void a_receiver_that_is_away_makes_room(void)
{
	struct pair pair;

	repeat(&pair, connect_pair(&pair), full_link_round);
}

/* The receiver waits for no answer here, so it cannot know to send a WAKE. */
static void left_by_a_wait_round(struct pair *pair, bool child)
{
	static struct request sends[150];
	static char buf[SHORT];

	if (child) {
		meet(&pair->other);
		for (size_t i = 0; i < COUNT(sends); i++)
			recv_pattern(pair, 1, SHORT);
		meet(&pair->other);
		return;
	}
	fill(buf, SHORT, 1, 0);
	stop_child(&pair->other);
	for (size_t i = 0; i < COUNT(sends); i++)
		SEND(pair, &sends[i], .tag = 1, .buf = buf, .len = SHORT);
	collect_for(pair->worker, 5);
	resume_child(&pair->other);
	meet(&pair->other);
	meet(&pair->other);
	for (size_t i = 0; i < COUNT(sends); i++)
		CHECK_EQ(await(pair, &sends[i]), 0);
}

static void sends_that_a_wait_leaves_behind_go_on(void)
{
	struct pair pair;

	repeat(&pair, connect_pair(&pair), left_by_a_wait_round);
}

static struct weft_key key;

static void get_round(struct pair *pair, bool child)
{
	struct request get = { 0 };
	char buf[SHORT] = "";
	const struct weft_get_args args = {
		.size = sizeof(args),
		.peer = pair->peer,
		.key = &key,
		.buf = buf,
		.len = sizeof(buf),
		.context = &get,
	};

	if (child)
		return;
	/* Let the target's service thread go back to sleep. */
	sleep_ms(2);
	posted(&get, weft_get(pair->worker, &args));
	CHECK(!await(pair, &get) && holds(buf, sizeof(buf), 1, 0));
}

static void a_target_that_is_away_serves(void)
{
	static char memory[SHORT];
	const struct weft_region_args args = { sizeof(args), WEFT_REGION_GET,
					       memory, sizeof(memory) };
	struct pair pair;
	const bool child = connect_pair(&pair);
	weft_region_t region;

	if (child) {
		fill(memory, sizeof(memory), 1, 0);
		CHECK_EQ(weft_region_open(pair.worker, &args, &region, &key),
			 0);
		tell(&pair.other, &key, sizeof(key));
	} else {
		hear(&pair.other, &key, sizeof(key));
	}
	repeat(&pair, child, get_round);
}

/* Return: the service thread, or 0 if there is none. */
static pid_t service_thread(void)
{
	DIR *threads = opendir("/proc/self/task");
	pid_t found = 0;

	CHECK(threads);
	for (const struct dirent *entry; (entry = readdir(threads));) {
		const pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (*task_field(tid, "comm", "weft-service"))
			found = tid;
	}
	closedir(threads);
	return found;
}

static void check_wake_ups(struct pair *pair, bool polling)
{
	const pid_t thread = service_thread();
	const int64_t start = now_ms();
	const long before = task_sleeps(thread);
	/*
	 * For each round of housekeeping. If the machine takes our core within
	 * a poll, the thread tries the guard about a dozen times.
	 */
	const long allowed = polling ? 16 : 3;

	CHECK(thread);
	while (now_ms() - start < 4 * HOUSEKEEPING_MS)
		if (polling)
			collect(pair->worker, 0);
		else
			sleep_ms(10);
	CHECK_BELOW(task_sleeps(thread) - before,
		    allowed * ((now_ms() - start) / HOUSEKEEPING_MS + 1));
}

static void the_service_thread_has_no_tick(void)
{
	struct pair pair;
	const bool child = connect_pair(&pair);

	exchange(&pair, LONG);
	meet(&pair.other);
	if (!child) {
		collect_for(pair.worker, 20);
		check_wake_ups(&pair, false);
		check_wake_ups(&pair, true);
	}
	end_pair(&pair);
}

/* A wake-up on shm leaves its socket readable, and ofi keeps the thread up. */
static void the_thread_sleeps_beside_a_second_path(void)
{
	struct pair pair;
	const bool child = split(&pair.other);

	introduce(&pair, open_worker("WEFT_PATHS=shm,ofi"));
	exchange(&pair, SHORT);
	meet(&pair.other);
	if (child) {
		task_await_ppoll(pair.other.pid);
		send_pattern(&pair, 1, SHORT);
	} else {
		recv_pattern(&pair, 1, SHORT);
		for (int i = 0; i < 3; i++) {
			const int64_t before = cpu_ms();

			sleep_ms(300);
			CHECK_BELOW(cpu_ms() - before, 100);
		}
	}
	end_pair(&pair);
}

static void short_messages_wake_nobody(void)
{
	struct pair pair;
	const bool child = connect_pair(&pair);
	const uint64_t before = counter(pair.worker, "wakes");

	for (int i = 0; !child && i < 10; i++) {
		send_pattern(&pair, 1, SHORT);
		collect_for(pair.worker, 10);
	}
	CHECK_EQ(counter(pair.worker, "wakes"), before);
	meet(&pair.other);
	for (int i = 0; child && i < 10; i++)
		recv_pattern(&pair, 1, SHORT);
	end_pair(&pair);
}

/* The child stands for a thread that waits for its turn on a core. */
static void a_peer_that_attends_gets_no_wake(void)
{
	struct request send;
	struct pair pair;
	const bool child = connect_pair(&pair);

	CHECK_EQ(weft_attend(pair.worker, 0), -EINVAL);
	for (int attends = 1; attends >= 0; attends--) {
		const uint64_t before = counter(pair.worker, "wakes");

		if (child) {
			CHECK_EQ(weft_attend(pair.worker, attends), 0);
			raise(SIGSTOP);
			recv_pattern(&pair, 1, 0);
			continue;
		}
		await_stop(&pair.other);
		SEND(&pair, &send, .tag = 1, .flags = WEFT_SEND_SYNC);
		for (int i = 0; i < 10; i++)
			collect(pair.worker, 5);
		CHECK_EQ(counter(pair.worker, "wakes") - before, !attends);
		resume_child(&pair.other);
		CHECK_EQ(await(&pair, &send), 0);
	}
	end_pair(&pair);
}

/* Each side must accept, retry and disconnect within its own calls. */
/* It goes on polling until the peer has spoken, as nobody else would. */
static bool either_side(struct pair *pair, bool ours)
{
	struct request send, recv;

	SEND(pair, &send, .tag = 2, .data = ours);
	RECV(pair, &recv, .tag = 2);
	CHECK_EQ(await(pair, &send), 0);
	CHECK_EQ(await(pair, &recv), 0);
	return ours || recv.result.data;
}

static void all_works_without_the_thread(void)
{
	struct pair pair;
	const bool child = split(&pair.other);
	struct request sends[8];

	introduce(&pair, open_worker("WEFT_BACKGROUND=off"));
	CHECK(!service_thread());
	if (child)
		sleep_ms(100);
	exchange(&pair, SHORT);
	exchange(&pair, LONG);
	/*
	 * Nothing may be held back to coalesce, since nobody would send it. A
	 * path may lack room now and then, but not for every burst.
	 */
	for (int round = 0, held = 1; held; round++) {
		CHECK_BELOW(round, 1000);
		held = 0;
		for (size_t i = 0; i < COUNT(sends); i++) {
			SEND(&pair, &sends[i], .tag = 1);
			held += !sends[i].done;
		}
		for (size_t i = 0; i < COUNT(sends); i++) {
			recv_pattern(&pair, 1, 0);
			CHECK_EQ(await(&pair, &sends[i]), 0);
		}
		held = either_side(&pair, held);
	}
	CHECK_EQ(weft_worker_shutdown(pair.worker, PATIENCE_MS), 0);
	end_pair(&pair);
}

static void a_death_is_noticed_without_the_thread(void)
{
	struct request recv;
	struct pair pair;
	const bool child = split(&pair.other);

	introduce(&pair, open_worker("WEFT_BACKGROUND=off"));
	exchange(&pair, SHORT);
	if (child)
		wait_to_be_killed();
	RECV(&pair, &recv, .tag = 1);
	kill_child(&pair.other);
	CHECK(await(&pair, &recv) < 0);
	CHECK_HAS(take_log(), "lost");
	weft_worker_close(pair.worker);
}

/* Return: how often a wait of 100 ms has slept. */
static long sleeps_in_a_wait(const char *setting, uint64_t ns)
{
	struct weft_worker *worker = open_worker(setting);
	uint64_t limit = 7;
	struct rusage before, after;

	CHECK_EQ(weft_sleep_after(worker, &limit), 0);
	CHECK(limit == ns);
	getrusage(RUSAGE_THREAD, &before);
	for (int i = 0; i < 50; i++)
		CHECK_EQ(collect(worker, 2), 0);
	getrusage(RUSAGE_THREAD, &after);
	weft_worker_close(worker);
	return after.ru_nvcsw - before.ru_nvcsw;
}

static void a_setting_says_when_to_sleep(void)
{
	/* Without the thread, no wait is ever for the guard. */
	setenv("WEFT_BACKGROUND", "off", true);
	CHECK_EQ(sleeps_in_a_wait("WEFT_SLEEP_AFTER=never", UINT64_MAX), 0);
	CHECK_EQ(sleeps_in_a_wait("WEFT_SLEEP_AFTER=1h", 3600000000000), 0);
	/* That is longer than any one of the waits. */
	CHECK(sleeps_in_a_wait("WEFT_SLEEP_AFTER=5ms", 5000000));
	CHECK(sleeps_in_a_wait("WEFT_SLEEP_AFTER=0", 0));
	CHECK(sleeps_in_a_wait("WEFT_SLEEP_AFTER=auto", 7));
}

const struct test background_tests[] = {
	TEST(a_sender_that_is_away_sends, ALL),
	TEST(a_receiver_that_is_away_receives, ALL),
	TEST(a_transfer_advances_with_both_away, ALL),
	TEST(a_receiver_that_is_away_makes_room, ALL),
	TEST(sends_that_a_wait_leaves_behind_go_on, ALL),
	TEST(a_target_that_is_away_serves, ALL),
	TEST(the_service_thread_has_no_tick, SHM | VERBS),
	TEST(the_thread_sleeps_beside_a_second_path, OFI),
	TEST(short_messages_wake_nobody, SHM | VERBS),
	TEST(a_peer_that_attends_gets_no_wake, SHM),
	TEST(all_works_without_the_thread, ALL),
	TEST(a_death_is_noticed_without_the_thread, SHM),
	TEST(a_setting_says_when_to_sleep, SHM),
	{ 0 },
};
