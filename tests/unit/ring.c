// SPDX-License-Identifier: BSD-3-Clause
/* The shared-memory ring, with both of its ends in one thread. */
#include "net/path/shm/ring.h"

#include "tests/unit/unit.h"

#define LINES (WEFT_RING_BYTES / WEFT_LINE)
#define ONE_LINE (WEFT_LINE - sizeof(struct weft_ring_record))

static struct weft_ring ring;
static struct weft_ring_writer writer;
static struct weft_ring_reader reader;
static uint8_t written, checked;

static void start_at(uint64_t position)
{
	memset(&ring, 0, sizeof(ring));
	ring.read = position;
	writer = (struct weft_ring_writer){ .ring = &ring,
					    .position = position,
					    .read = position };
	reader = (struct weft_ring_reader){ .ring = &ring,
					    .position = position };
	written = checked = 0;
}

static bool put(size_t len)
{
	char *to = weft_ring_reserve(&writer, len);

	if (!to)
		return false;
	assert_true(to + len <= ring.data + sizeof(ring.data));
	memset(to, ++written, len);
	weft_ring_commit(&writer, len, 0);
	return true;
}

static size_t skip_record(void)
{
	const struct weft_ring_record *record = weft_ring_peek(&reader);

	require(record);
	reader.position = weft_ring_after(reader.position,
					  record->cell ? 0 : record->len);
	weft_ring_release(&reader);
	return record->len;
}

static size_t get(void)
{
	static char expected[WEFT_PACKET_GUARANTEED];
	const struct weft_ring_record *record = weft_ring_peek(&reader);

	require(record);
	memset(expected, ++checked, record->len);
	assert_true(!memcmp(record + 1, expected, record->len));
	return skip_record();
}

static void full_until_released(void **state UNUSED)
{
	start_at(0);
	assert_null(weft_ring_peek(&reader));
	for (size_t i = 0; i < LINES; i++)
		assert_true(put(ONE_LINE));
	assert_false(put(0));
	assert_int_equal(get(), ONE_LINE);
	assert_false(put(ONE_LINE + 1));
	assert_true(put(ONE_LINE));
	assert_false(put(0));
	for (size_t i = 0; i < LINES; i++)
		assert_int_equal(get(), ONE_LINE);
	assert_null(weft_ring_peek(&reader));
}

static void the_last_line_runs_into_spare_space(void **state UNUSED)
{
	start_at(WEFT_RING_BYTES - WEFT_LINE);
	assert_true(put(WEFT_PACKET_GUARANTEED));
	assert_int_equal(writer.position, WEFT_RING_BYTES);
	while (put(1))
		;
	assert_int_equal(get(), WEFT_PACKET_GUARANTEED);
	for (size_t i = 1; i < LINES; i++)
		assert_int_equal(get(), 1);
}

static void a_cell_takes_one_line(void **state UNUSED)
{
	start_at(0);
	assert_non_null(weft_ring_reserve(&writer, 0));
	weft_ring_commit(&writer, 30000, 5);
	assert_int_equal(writer.position, WEFT_LINE);
	assert_int_equal(weft_ring_at(&ring, 0)->cell, 5);
	assert_int_equal(skip_record(), 30000);
}

static void churn(uint64_t from)
{
	start_at(from);
	while (writer.position < from + 40 * WEFT_RING_BYTES) {
		const size_t most =
			fake_below(8) ? 200 : WEFT_PACKET_GUARANTEED;

		if (fake_below(2) && put(fake_below(most + 1)))
			continue;
		if (reader.position == writer.position)
			assert_null(weft_ring_peek(&reader));
		else
			get();
	}
}

static void many_laps(void **state UNUSED)
{
	churn(0);
}

/* There the marks pass through zero, which is also what fresh memory holds. */
static void past_two_to_the_32_lines(void **state UNUSED)
{
	for (uint64_t laps = 2; laps < 8; laps++)
		churn(((uint64_t)WEFT_LINE << 32) - laps * WEFT_RING_BYTES);
}

/* Fill a reservation with the marks that its lines will have @laps later. */
static void forge(size_t len, size_t committed, uint64_t laps)
{
	char *to = weft_ring_reserve(&writer, len);

	require(to);
	for (size_t at = ONE_LINE; at + sizeof(uint32_t) <= len;
	     at += WEFT_LINE) {
		const uint32_t mark = weft_ring_mark(
			writer.position + at + sizeof(struct weft_ring_record) +
			laps * WEFT_RING_BYTES);

		memcpy(to + at, &mark, sizeof(mark));
	}
	weft_ring_commit(&writer, committed, 0);
	assert_int_equal(skip_record(), committed);
	assert_null(weft_ring_peek(&reader));
}

static void payload_cannot_pass_for_a_mark(void **state UNUSED)
{
	start_at(0);
	for (int round = 0; round < 300; round++) {
		const size_t len = fake_below(WEFT_PACKET_GUARANTEED + 1);

		/* Space may be reserved, written and then not committed. */
		forge(len, round % 2 ? len : fake_below(len + 1),
		      fake_below(3));
		for (size_t i = fake_below(round % 3 ? 4 : 2 * LINES); i; i--)
			forge(0, 0, 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(full_until_released),
		UNIT(the_last_line_runs_into_spare_space),
		UNIT(a_cell_takes_one_line),
		UNIT(many_laps),
		UNIT(past_two_to_the_32_lines),
		UNIT(payload_cannot_pass_for_a_mark),
	};

	return cmocka_run_group_tests_name("ring", tests, NULL, NULL);
}
