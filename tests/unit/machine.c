// SPDX-License-Identifier: BSD-3-Clause
/* The connection state machine, alone and against another. */
#include "cm/machine.h"

#include "tests/unit/unit.h"

#define TIMEOUT (60 * WEFT_SECOND)

struct side {
	struct weft_cm cm;
	struct weft_cm_context context;
};

static struct side low, high;

static int begin(void **state)
{
	low.context = (struct weft_cm_context){ 1, 0, TIMEOUT, 1 };
	high.context = (struct weft_cm_context){ 2, 100, TIMEOUT, 2 };
	weft_cm_init(&low.cm);
	weft_cm_init(&high.cm);
	return unit_begin(state);
}

static unsigned int step(struct side *side, enum weft_cm_event event)
{
	return weft_cm_step(&side->cm, &side->context, event, fake.now);
}

static struct weft_cm_packet say(const struct side *side,
				 enum weft_cm_type type)
{
	return (struct weft_cm_packet){
		.type = type,
		.from = side->context.id,
		.from_session = side->cm.session,
		.to_session = side->cm.peer_session,
	};
}

static unsigned int hear(struct side *side, struct weft_cm_packet packet)
{
	return weft_cm_receive(&side->cm, &side->context, &packet, fake.now);
}

static void assert_paired(void)
{
	assert_int_equal(low.cm.state, WEFT_CM_READY);
	assert_int_equal(high.cm.state, WEFT_CM_READY);
	assert_int_equal(low.cm.peer_session, high.cm.session);
	assert_int_equal(high.cm.peer_session, low.cm.session);
	assert_int_equal(low.cm.retry_at, WEFT_NEVER);
	assert_int_equal(high.cm.retry_at, WEFT_NEVER);
}

static void handshake(void)
{
	assert_int_equal(step(&low, WEFT_CM_CONNECT),
			 WEFT_CM_OPEN_LINK | WEFT_CM_SEND_HELLO);
	assert_int_equal(hear(&high, say(&low, WEFT_CM_HELLO)),
			 WEFT_CM_OPEN_LINK | WEFT_CM_JOIN_LINK |
				 WEFT_CM_SEND_ACCEPT);
	assert_int_equal(hear(&low, say(&high, WEFT_CM_ACCEPT)),
			 WEFT_CM_JOIN_LINK | WEFT_CM_SEND_CONFIRM |
				 WEFT_CM_CONNECTED);
	assert_int_equal(hear(&high, say(&low, WEFT_CM_CONFIRM)),
			 WEFT_CM_CONNECTED);
	assert_paired();
}

/* What must hold for any step from @from, wherever it leads. */
static void check_actions(enum weft_cm_state from, enum weft_cm_event event,
			  unsigned int actions)
{
	const enum weft_cm_state to = low.cm.state;
	const bool kept =
		from != WEFT_CM_IDLE && !(actions & WEFT_CM_CLOSE_LINK);
	const bool opened = actions & WEFT_CM_OPEN_LINK;

	assert_false(kept && opened);
	assert_int_equal(kept || opened, to != WEFT_CM_IDLE);
	assert_int_equal(low.cm.retry_at != WEFT_NEVER,
			 to == WEFT_CM_CONNECTING || to == WEFT_CM_ACCEPTING);
	assert_int_equal(!!(actions & WEFT_CM_CONNECTED),
			 to == WEFT_CM_READY && from != to);
	/* Only evidence kills, or a connect that timed out. */
	assert_int_equal(
		!!(actions & WEFT_CM_FAIL_PEER),
		to == WEFT_CM_IDLE && from != to && from != WEFT_CM_ACCEPTING &&
			from != WEFT_CM_LINGERING && event != WEFT_CM_ABORT &&
			event != WEFT_CM_GOT_DISCONNECT);
}

static void every_state_and_event(void **state UNUSED)
{
	/* The next state, by its number; a column for each event, in order. */
	static const char *const next[WEFT_CM_NSTATES] = {
		[WEFT_CM_IDLE] = "12...........",
		[WEFT_CM_CONNECTING] = ".23..0.0...00",
		[WEFT_CM_ACCEPTING] = "...3...0...00",
		[WEFT_CM_READY] = "........46.00",
		[WEFT_CM_LEAVING] = ".........7500",
		[WEFT_CM_LEFT] = ".........0.00",
		[WEFT_CM_ANSWERING] = "........7..00",
		[WEFT_CM_LINGERING] = ".2..0.....000",
	};

	for (int from = 0; from < WEFT_CM_NSTATES; from++) {
		assert_non_null(weft_cm_state_names[from]);
		assert_int_equal(strlen(next[from]), WEFT_CM_NEVENTS);
		for (int event = 0; event < WEFT_CM_NEVENTS; event++) {
			const char to = next[from][event];

			weft_cm_init(&low.cm);
			if (from == WEFT_CM_CONNECTING ||
			    from == WEFT_CM_ACCEPTING)
				step(&low, WEFT_CM_CONNECT);
			low.cm.state = from;
			check_actions(from, event, step(&low, event));
			assert_int_equal(low.cm.state,
					 to == '.' ? from : to - '0');
		}
	}
}

static unsigned int retry_until_the_end(unsigned int retry)
{
	const uint64_t deadline = fake.now + TIMEOUT;
	uint64_t backoff = 20 * WEFT_MS;

	while (low.cm.retry_at < deadline) {
		assert_in_range(low.cm.retry_at - fake.now, backoff / 2,
				backoff * 3 / 2);
		backoff = weft_min(2 * backoff, WEFT_SECOND);
		fake.now = low.cm.retry_at;
		assert_int_equal(
			weft_cm_expire(&low.cm, &low.context, fake.now), retry);
	}
	assert_int_equal(low.cm.retry_at, deadline);
	return weft_cm_expire(&low.cm, &low.context, deadline);
}

static void a_connect_backs_off_and_gives_up(void **state UNUSED)
{
	step(&low, WEFT_CM_CONNECT);
	step(&high, WEFT_CM_CONNECT);
	assert_int_not_equal(low.cm.retry_at, high.cm.retry_at);
	assert_int_equal(retry_until_the_end(WEFT_CM_SEND_HELLO),
			 WEFT_CM_CLOSE_LINK | WEFT_CM_FAIL_PEER);
}

static void an_unconfirmed_accept_fails_nobody(void **state UNUSED)
{
	step(&high, WEFT_CM_CONNECT);
	hear(&low, say(&high, WEFT_CM_HELLO));
	assert_int_equal(retry_until_the_end(WEFT_CM_SEND_ACCEPT),
			 WEFT_CM_SEND_RESET | WEFT_CM_CLOSE_LINK);
}

static void repeats_are_harmless(void **state UNUSED)
{
	handshake();
	assert_int_equal(hear(&high, say(&low, WEFT_CM_HELLO)), 0);
	assert_int_equal(hear(&low, say(&high, WEFT_CM_ACCEPT)),
			 WEFT_CM_SEND_CONFIRM);
	assert_int_equal(hear(&high, say(&low, WEFT_CM_CONFIRM)), 0);
	assert_paired();
}

static void stale_sessions_touch_nothing(void **state UNUSED)
{
	struct weft_cm_packet old;

	handshake();
	old = say(&low, WEFT_CM_HELLO);
	step(&low, WEFT_CM_ABORT);
	step(&high, WEFT_CM_ABORT);
	assert_int_equal(hear(&high, old), 0);
	handshake();
	for (old.type = WEFT_CM_HELLO; old.type <= WEFT_CM_REJECT; old.type++) {
		const bool disowned = old.type == WEFT_CM_ACCEPT ||
				      old.type == WEFT_CM_CONFIRM;

		assert_int_equal(hear(&high, old),
				 disowned ? WEFT_CM_RESET_UNKNOWN : 0);
		assert_paired();
	}
	assert_int_equal(hear(&high, say(&low, WEFT_CM_RESET)),
			 WEFT_CM_SUSPECT);
}

/* Keeps all that was ever sent, so that any of it can come at any time. */
static struct {
	struct weft_cm_packet packets[256];
	size_t count;
} air;

static void carry_out(const struct side *side, unsigned int actions)
{
	assert_false(actions & (WEFT_CM_FAIL_PEER | WEFT_CM_SUSPECT));
	for (int i = 0; i < 3; i++)
		if (actions & WEFT_CM_SEND_HELLO << i)
			air.packets[air.count++] = say(side, WEFT_CM_HELLO + i);
}

static void deliver(size_t index)
{
	struct side *to =
		air.packets[index].from == low.context.id ? &high : &low;

	carry_out(to, hear(to, air.packets[index]));
}

static void both_connect_in_any_order(void **state)
{
	for (int round = 0; round < 500; round++) {
		begin(state);
		fake.seed = round * 1000;
		air.count = 0;
		carry_out(&low, step(&low, WEFT_CM_CONNECT));
		carry_out(&high, step(&high, WEFT_CM_CONNECT));
		for (int i = 0; i < round % 30; i++)
			deliver(fake_below(air.count));
		for (size_t i = 0; i < air.count; i++)
			deliver(i);
		assert_paired();
		/* The lower id's first attempt is the one that goes on. */
		assert_int_equal(low.cm.session, 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup(name, begin)
		TEST(every_state_and_event),
		TEST(a_connect_backs_off_and_gives_up),
		TEST(an_unconfirmed_accept_fails_nobody),
		TEST(repeats_are_harmless),
		TEST(stale_sessions_touch_nothing),
		TEST(both_connect_in_any_order),
	};

	return cmocka_run_group_tests_name("machine", tests, NULL, NULL);
}
