// SPDX-License-Identifier: BSD-3-Clause
/* Matching, against a search of a plain array from its oldest entry. */
#include <stdlib.h>

#include "net/tag/state.h"
#include "tests/unit/unit.h"

enum {
	ENTRIES = 3000,
	PEERS = 3,
	TAGS = 200,
	/* A search that walked so many each time would take hours. */
	DEEP = 1000000,
};

#define ANY_TAG UINT64_C(0x7fffffff)

struct pattern {
	struct weft_peer *peer;
	uint64_t tag;
	uint64_t ignore;
};

static struct weft_peer peers[PEERS];
static struct weft_conn conns[PEERS];
static struct weft_posted posted;
static struct weft_unexpected unexpected;

/* Each entry is a receive or a message. */
static struct weft_tag_op *ops;
static struct weft_message *messages;
static struct pattern patterns[ENTRIES];
static bool live[ENTRIES];
static size_t count;
static size_t mask_count;

static struct weft_op *op_at(size_t i)
{
	return &ops[i].rndv.op;
}

static int begin(void **state)
{
	unit_begin(state);
	for (int i = 0; i < PEERS; i++) {
		/* Neighbouring ids and tags hash alike, so keys share bins. */
		peers[i] =
			(struct weft_peer){ .by_id.key = i, .conn = &conns[i] };
		conns[i].watched = true;
		weft_list_init(&conns[i].queues[WEFT_QUEUE_PASSIVE]);
	}
	count = 0;
	mask_count = 4;
	ops = calloc(DEEP, sizeof(*ops));
	messages = calloc(DEEP, sizeof(*messages));
	weft_posted_init(&posted, &fake_env);
	weft_unexpected_init(&unexpected, &fake_env);
	return !ops || !messages;
}

static int end(void **state)
{
	weft_list_for_each_safe(node, &posted.from_any)
		weft_posted_remove(&posted, weft_op_at(node));
	for (int i = 0; i < PEERS; i++)
		weft_list_for_each_safe(node,
					&conns[i].queues[WEFT_QUEUE_PASSIVE])
			weft_posted_remove(&posted, weft_op_at(node));
	weft_list_for_each_safe(node, &unexpected.arrivals)
		weft_unexpected_remove(&unexpected, weft_message_at(node));
	weft_posted_destroy(&posted);
	weft_unexpected_destroy(&unexpected);
	free(ops);
	free(messages);
	return unit_end(state);
}

static struct pattern exact(void)
{
	struct pattern pattern = { &peers[fake_below(PEERS)], 0, 0 };

	pattern.tag = fake_below(TAGS);
	pattern.tag |= (uint64_t)fake_below(2) << 63;
	pattern.tag |= (uint64_t)fake_below(2) << 32;
	return pattern;
}

static struct pattern sometimes_wild(void)
{
	static const uint64_t masks[] = { 1, ANY_TAG, UINT64_C(1) << 63,
					  UINT64_MAX };
	const size_t mask = fake_below(mask_count);
	struct pattern pattern = exact();

	if (!fake_below(4))
		pattern.peer = NULL;
	if (!fake_below(4))
		pattern.ignore = mask < WEFT_COUNT(masks) ? masks[mask] : mask;
	return pattern;
}

static bool fits(struct pattern wanted, struct pattern sent)
{
	return (!wanted.peer || wanted.peer == sent.peer) &&
	       (wanted.tag | wanted.ignore) == (sent.tag | wanted.ignore);
}

static bool post_at(size_t i, struct pattern wanted)
{
	*op_at(i) = (struct weft_op){ .peer = wanted.peer,
				      .result.tag = wanted.tag };
	if (!weft_posted_reserve(&posted))
		return false;
	weft_posted_add(&posted, op_at(i), wanted.ignore);
	return true;
}

static void keep_at(size_t i, struct pattern sent)
{
	messages[i] = (struct weft_message){ .envelope = { .peer = sent.peer,
							   .tag = sent.tag } };
	weft_unexpected_add(&unexpected, &messages[i]);
}

static struct weft_message *take(struct pattern wanted)
{
	struct weft_message *message = weft_unexpected_find(
		&unexpected, wanted.peer, wanted.tag, wanted.ignore);

	if (message)
		weft_unexpected_remove(&unexpected, message);
	return message;
}

static void post(void)
{
	patterns[count] = sometimes_wild();
	live[count] = post_at(count, patterns[count]);
	assert_true(live[count++] || !fake.allowed);
}

static void arrive_or_cancel(void)
{
	const struct pattern sent = exact();
	const size_t victim = fake_below(count + 1);
	struct weft_op *oldest = NULL;

	if (!fake_below(4) && victim < count && live[victim]) {
		assert_int_equal(weft_posted_ignore(op_at(victim)),
				 patterns[victim].ignore);
		weft_posted_remove(&posted, op_at(victim));
		live[victim] = false;
	}
	for (size_t i = 0; i < count && !oldest; i++) {
		if (live[i] && fits(patterns[i], sent)) {
			oldest = op_at(i);
			live[i] = false;
		}
	}
	assert_ptr_equal(weft_posted_match(&posted, sent.peer, sent.tag),
			 oldest);
}

static void keep(void)
{
	patterns[count] = exact();
	keep_at(count, patterns[count]);
	live[count++] = true;
}

static void receive_or_peek(void)
{
	const struct pattern wanted = sometimes_wild();
	size_t i = 0;

	while (i < count && !(live[i] && fits(wanted, patterns[i])))
		i++;
	assert_ptr_equal(weft_unexpected_find(&unexpected, wanted.peer,
					      wanted.tag, wanted.ignore),
			 i < count ? &messages[i] : NULL);
	if (i < count && fake_below(4)) {
		weft_unexpected_remove(&unexpected, &messages[i]);
		live[i] = false;
	}
}

static void fill_and_drain(void (*add)(void), void (*remove)(void))
{
	for (count = 0; count < ENTRIES;)
		(fake_below(4) ? add : remove)();
	for (int i = 0; i < 4 * ENTRIES; i++)
		remove();
}

static void receives_match_in_order(void **state UNUSED)
{
	fill_and_drain(post, arrive_or_cancel);
}

static void messages_match_in_order(void **state UNUSED)
{
	fill_and_drain(keep, receive_or_peek);
}

static void more_masks_than_indexes(void **state UNUSED)
{
	mask_count = 4 * WEFT_INDEXES;
	fill_and_drain(post, arrive_or_cancel);
	fill_and_drain(keep, receive_or_peek);
}

static void memory_runs_out_at_any_point(void **state)
{
	for (size_t allowed = 0; allowed < 12; allowed++) {
		fake.allowed = allowed;
		fill_and_drain(post, arrive_or_cancel);
		fake.allowed = allowed;
		fill_and_drain(keep, receive_or_peek);
		assert_int_equal(end(state), 0);
		assert_int_equal(begin(state), 0);
	}
}

/* Entry @i has a key of its own in each of MPI's four classes. */
static struct pattern deep(size_t i, bool wild)
{
	struct pattern pattern = { &peers[i % PEERS], i << 32 | i, 0 };

	if (wild && i & 1)
		pattern.peer = NULL;
	if (wild && i & 2)
		pattern.ignore = ANY_TAG;
	return pattern;
}

static void deep_receives_are_not_walked(void **state UNUSED)
{
	for (size_t i = 0; i < DEEP; i++)
		assert_true(post_at(i, deep(i, true)));
	for (size_t i = DEEP; i--;)
		assert_ptr_equal(weft_posted_match(&posted, deep(i, false).peer,
						   deep(i, false).tag),
				 op_at(i));
	weft_posted_trim(&posted);
	assert_ptr_equal(posted.exact.bins, posted.exact.first_bins);
}

static void deep_messages_are_not_walked(void **state UNUSED)
{
	for (size_t i = 0; i < DEEP; i++)
		keep_at(i, deep(i, false));
	for (size_t i = DEEP; i--;) {
		assert_null(take(deep(DEEP + i, true)));
		assert_ptr_equal(take(deep(i, true)), &messages[i]);
	}
	assert_int_equal(unexpected.index_count, 0);
}

/* These two keys share a bin, however large the table. */
static void a_long_queue_slows_no_other(void **state UNUSED)
{
	const struct pattern idle = { &peers[0], 64, 0 },
			     busy = { &peers[1], 0, 0 };

	for (size_t i = 1; i < DEEP; i++) {
		assert_true(post_at(i, idle));
		keep_at(i, idle);
	}
	for (size_t i = 0; i < DEEP; i++) {
		assert_true(post_at(0, busy));
		assert_ptr_equal(
			weft_posted_match(&posted, busy.peer, busy.tag),
			op_at(0));
		keep_at(0, busy);
		assert_ptr_equal(take(busy), &messages[0]);
	}
}

static void an_empty_communicator_passes_over_nothing(void **state UNUSED)
{
	for (size_t i = 0; i < ENTRIES; i++)
		keep_at(i, (struct pattern){ &peers[0], i, 0 });
	assert_null(
		take((struct pattern){ NULL, UINT64_C(1) << 32, UINT32_MAX }));
	assert_int_equal(unexpected.searches, 0);
}

static void an_idle_index_makes_room(void **state UNUSED)
{
	const struct pattern absent = { NULL, UINT64_C(1) << 31, 1 << 30 };

	for (size_t i = 0; i < 10 * ENTRIES; i++)
		keep_at(i, (struct pattern){ &peers[0], i, 0 });
	for (uint64_t mask = 0; mask < WEFT_INDEXES; mask++)
		assert_null(take((struct pattern){ NULL, absent.tag, mask }));
	assert_int_equal(unexpected.index_count, WEFT_INDEXES);
	/* Without an index of its own, this would take very long. */
	for (size_t i = 0; i < 10 * (size_t)DEEP; i++)
		assert_null(take(absent));
}

static void wants_never_lose_a_tag(void **state UNUSED)
{
	struct weft_pattern added[4 * WEFT_WANTS];
	struct weft_wants wants = { 0 };

	for (size_t n = 0; n < WEFT_COUNT(added); n++) {
		added[n] = (struct weft_pattern){ fake_random() & UINT32_MAX,
						  fake_below(2) ? 0xf0 : 0 };
		weft_wants_add(&wants, added[n]);
		for (size_t i = 0; i <= n; i++) {
			const uint64_t tag = added[i].tag ^
					     (fake_random() & added[i].ignore);

			assert_true(weft_wants_any(
				&wants, (struct weft_pattern){ tag, 0 }));
			assert_false(weft_wants_add(&wants, added[i]));
		}
	}
	assert_false(
		weft_wants_any(&wants, (struct weft_pattern){ UINT64_C(1) << 32,
							      UINT32_MAX }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
		TEST(receives_match_in_order),
		TEST(messages_match_in_order),
		TEST(more_masks_than_indexes),
		TEST(memory_runs_out_at_any_point),
		TEST(deep_receives_are_not_walked),
		TEST(deep_messages_are_not_walked),
		TEST(a_long_queue_slows_no_other),
		TEST(an_empty_communicator_passes_over_nothing),
		TEST(an_idle_index_makes_room),
		UNIT(wants_never_lose_a_tag),
	};

	return cmocka_run_group_tests_name("match", tests, NULL, NULL);
}
