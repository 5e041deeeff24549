// SPDX-License-Identifier: BSD-3-Clause
/* The match bins, against a search of a plain array from its oldest entry. */
#include "net/tag/match.h"

#include "tests/unit/unit.h"

enum {
	ENTRIES = 1500,
	PEERS = 3,
	TAGS = 24
};

struct pattern {
	struct weft_peer *peer;
	uint64_t tag;
	uint64_t ignore;
};

static struct weft_peer peers[PEERS];
static struct weft_tag_op ops[ENTRIES];
static struct weft_message messages[ENTRIES];
static bool live[ENTRIES];
static size_t count;
static struct weft_match match;

static struct weft_op *op_at(size_t i)
{
	return &ops[i].rndv.op;
}

static int begin(void **state)
{
	unit_begin(state);
	/* Neighbouring ids and tags hash alike, so bins hold strangers. */
	for (int i = 0; i < PEERS; i++)
		peers[i].by_id.key = i;
	count = 0;
	return weft_match_init(&match, &fake_env);
}

static int end(void **state)
{
	weft_match_destroy(&match);
	return unit_end(state);
}

static struct pattern exact(void)
{
	struct pattern pattern = { &peers[fake_below(PEERS)], 0, 0 };

	pattern.tag = fake_below(TAGS);
	pattern.tag |= (uint64_t)fake_below(2) << 63;
	return pattern;
}

static struct pattern sometimes_wild(void)
{
	static const uint64_t masks[] = { 1, 6, UINT64_C(1) << 63, UINT64_MAX };
	struct pattern pattern = exact();

	if (!fake_below(16))
		pattern.peer = NULL;
	if (!fake_below(16))
		pattern.ignore = masks[fake_below(WEFT_COUNT(masks))];
	return pattern;
}

static bool fits(struct pattern wanted, const struct weft_peer *peer,
		 uint64_t tag)
{
	return (!wanted.peer || wanted.peer == peer) &&
	       (wanted.tag | wanted.ignore) == (tag | wanted.ignore);
}

static void post(void)
{
	const struct pattern wanted = sometimes_wild();

	*op_at(count) = (struct weft_op){ .peer = wanted.peer,
					  .result.tag = wanted.tag };
	weft_match_post(&match, op_at(count), wanted.ignore);
	live[count++] = true;
}

static void arrive(void)
{
	const struct pattern sent = exact();
	struct weft_op *oldest = NULL;

	for (size_t i = 0; i < count && !oldest; i++) {
		const struct pattern wanted = { op_at(i)->peer,
						op_at(i)->result.tag,
						ops[i].ignore };

		if (live[i] && fits(wanted, sent.peer, sent.tag)) {
			oldest = op_at(i);
			live[i] = false;
		}
	}
	assert_ptr_equal(weft_match_receive(&match, sent.peer, sent.tag),
			 oldest);
}

static void keep(void)
{
	const struct pattern sent = exact();

	messages[count] =
		(struct weft_message){ .envelope = { sent.peer, sent.tag } };
	weft_match_keep(&match, &messages[count]);
	live[count++] = true;
}

static void receive(void)
{
	const struct pattern wanted = sometimes_wild();
	struct weft_message *oldest = NULL;

	for (size_t i = 0; i < count && !oldest; i++) {
		if (live[i] && fits(wanted, messages[i].envelope.peer,
				    messages[i].envelope.tag)) {
			oldest = &messages[i];
			live[i] = false;
		}
	}
	assert_ptr_equal(weft_match_message(&match, wanted.peer, wanted.tag,
					    wanted.ignore),
			 oldest);
	if (oldest)
		weft_match_forget(&match, oldest);
}

static void fill_and_drain(void (*add)(void), void (*take)(void))
{
	while (count < ENTRIES)
		(fake_below(8) ? add : take)();
	for (int i = 0; i < ENTRIES; i++)
		take();
}

static void receives_through_growth(void **state UNUSED)
{
	const unsigned int shift = match.posted.shift;

	fill_and_drain(post, arrive);
	assert_int_equal(match.posted.shift, shift - 4);
}

static void messages_through_growth(void **state UNUSED)
{
	const unsigned int shift = match.unexpected.shift;

	fill_and_drain(keep, receive);
	assert_int_equal(match.unexpected.shift, shift - 4);
}

static void bins_that_cannot_grow(void **state UNUSED)
{
	fake.allowed = 0;
	fill_and_drain(post, arrive);
	count = 0;
	fill_and_drain(keep, receive);
}

static void withdraw(const struct weft_peer *peer)
{
	struct weft_list list;

	weft_match_withdraw(&match, peer, &list);
	weft_list_for_each(node, &list) {
		const size_t i = weft_tag_op(weft_op_at(node)) - ops;

		assert_true(live[i] && (!peer || op_at(i)->peer == peer));
		live[i] = false;
	}
	for (size_t i = 0; i < count; i++)
		assert_false(live[i] && (!peer || op_at(i)->peer == peer));
}

static void cancelled_and_withdrawn_receives(void **state UNUSED)
{
	while (count < 600)
		post();
	for (size_t i = 0; i < count; i += 7) {
		weft_match_unpost(&match, op_at(i));
		live[i] = false;
	}
	withdraw(&peers[1]);
	for (int i = 0; i < 200; i++)
		arrive();
	withdraw(NULL);
	assert_int_equal(match.posted.count, 0);
}

static void a_failed_start_leaks_nothing(void **state UNUSED)
{
	fake.allowed = 1;
	assert_int_equal(weft_match_init(&match, &fake_env), -ENOMEM);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
		TEST(receives_through_growth),
		TEST(messages_through_growth),
		TEST(bins_that_cannot_grow),
		TEST(cancelled_and_withdrawn_receives),
		UNIT(a_failed_start_leaks_nothing),
	};

	return cmocka_run_group_tests_name("match", tests, NULL, NULL);
}
