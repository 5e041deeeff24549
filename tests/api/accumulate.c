// SPDX-License-Identifier: BSD-3-Clause
/* Accumulates: their arithmetic, their atomicity, and what they refuse. */
#include <complex.h>

#include "area.h"
#include "census.h"

typedef float quad __attribute__((mode(TF)));
typedef _Complex float complex_quad __attribute__((mode(TC)));

/* More than a vectorised block, and not a multiple of one. */
enum {
	MANY = 37
};

/*
 * Accumulate MANY copies of @operand onto copies of @value, at an odd offset.
 * Return: the last result, which all must equal.
 */
static const char *reduce(const struct pair *pair, const struct area *area,
			  unsigned int element, unsigned int reduction,
			  const void *value, const void *operand, size_t size)
{
	static char values[MANY * 32], operands[MANY * 32], old[MANY * 32];

	for (size_t i = 0; i < MANY; i++) {
		memcpy(values + i * size, value, size);
		memcpy(operands + i * size, operand, size);
	}
#define THERE .key = &area->key, .offset = 3, .len = MANY * size
	CHECK_EQ(RUN(put, pair, THERE, .buf = values), 0);
	CHECK_EQ(RUN(accumulate, pair, THERE, .buf = operands, .old = old,
		     .element = element, .reduction = reduction),
		 0);
	CHECK_EQ(latest.result.len, MANY * size);
	CHECK(!memcmp(old, values, MANY * size));
	CHECK_EQ(RUN(get, pair, THERE, .buf = values), 0);
	return values;
}

/* These compare values, since a long double has padding. */
#define EXPECT(element, type, reduction, a, b, want)                      \
	do {                                                              \
		static const type value = (a), operand = (b);             \
		const char *all = reduce(pair, area, WEFT_##element,      \
					 WEFT_REDUCE_##reduction, &value, \
					 &operand, sizeof(type));         \
		type got;                                                 \
                                                                          \
		for (size_t i = 0; i < MANY; i++) {                       \
			memcpy(&got, all + i * sizeof(got), sizeof(got)); \
			CHECK(got == (type)(want));                       \
		}                                                         \
	} while (0)

#define REAL(element, type, tiny)                                      \
	static void check_##element(const struct pair *pair,           \
				    const struct area *area)           \
	{                                                              \
		EXPECT(element, type, SUM, 1, tiny, (type)1 + (tiny)); \
		EXPECT(element, type, PROD, -1.5, 4, -6);              \
		EXPECT(element, type, MIN, -1, -2, -2);                \
		EXPECT(element, type, MAX, -1, -2, -1);                \
	}
#define COMPLEX(element, type)                                            \
	static void check_##element(const struct pair *pair,              \
				    const struct area *area)              \
	{                                                                 \
		EXPECT(element, type, SUM, 1 + 2 * I, 3 - I, 4 + I);      \
		EXPECT(element, type, PROD, 1 + 2 * I, 3 - I, 5 + 5 * I); \
	}

#define EXPECT_PAIR(element, reduction, a, i, b, j, want, index)             \
	do {                                                                 \
		static const struct packed value = { a, i },                 \
					   operand = { b, j };               \
		const struct packed *all = (const void *)reduce(             \
			pair, area, WEFT_##element, WEFT_REDUCE_##reduction, \
			&value, &operand, sizeof(value));                    \
                                                                             \
		CHECK(all[MANY - 1].v == (want) &&                           \
		      all[MANY - 1].at == (index));                          \
	} while (0)
#define PAIR(element, value_type, index_type)                      \
	static void check_##element(const struct pair *pair,       \
				    const struct area *area)       \
	{                                                          \
		struct __attribute__((packed)) packed {            \
			value_type v;                              \
			index_type at;                             \
		};                                                 \
                                                                   \
		EXPECT_PAIR(element, MINLOC, -1, 1, -2, 2, -2, 2); \
		EXPECT_PAIR(element, MAXLOC, -1, 3, -2, 2, -1, 3); \
		EXPECT_PAIR(element, MINLOC, 5, -1, 5, -2, 5, -2); \
		EXPECT_PAIR(element, MAXLOC, 5, -2, 5, -1, 5, -2); \
	}

REAL(FLOAT, float, 0x1p-23)
REAL(DOUBLE, double, 0x1p-52)
REAL(LONG_DOUBLE, long double, 0x1p-63)
REAL(FLOAT128, quad, 0x1p-112)
COMPLEX(COMPLEX_FLOAT, float complex)
COMPLEX(COMPLEX_DOUBLE, double complex)
COMPLEX(COMPLEX_LONG_DOUBLE, long double complex)
COMPLEX(COMPLEX_FLOAT128, complex_quad)
PAIR(PAIR_INT16_INT32, int16_t, int32_t)
PAIR(PAIR_INT64_INT64, int64_t, int64_t)
PAIR(PAIR_FLOAT_INT32, float, int32_t)
PAIR(PAIR_DOUBLE_INT32, double, int32_t)
PAIR(PAIR_LONG_DOUBLE_INT32, long double, int32_t)
PAIR(PAIR_FLOAT_FLOAT, float, float)
PAIR(PAIR_DOUBLE_DOUBLE, double, double)

static void check_compare_swap(const struct pair *pair, const struct area *area)
{
	const __int128 values[] = { (__int128)1 << 100, 1, 2 };
	__int128 old;

#define SWAP(to, if_it_is)                                                 \
	RUN(accumulate, pair, .key = &area->key, .offset = 1, .len = 16,   \
	    .element = WEFT_INT128, .reduction = WEFT_REDUCE_COMPARE_SWAP, \
	    .buf = &values[to], .compare = &values[if_it_is], .old = &old)
	CHECK_EQ(RUN(put, pair, .key = &area->key, .offset = 1, .len = 16,
		     .buf = values),
		 0);
	CHECK(!SWAP(2, 1) && old == values[0]);
	CHECK(!SWAP(1, 0) && old == values[0]);
	CHECK(!SWAP(2, 0) && old == values[1]);
}

static void reals_complex_numbers_and_pairs(void)
{
	static void (*const checks[])(const struct pair *,
				      const struct area *) = {
		check_FLOAT,
		check_DOUBLE,
		check_LONG_DOUBLE,
		check_FLOAT128,
		check_COMPLEX_FLOAT,
		check_COMPLEX_DOUBLE,
		check_COMPLEX_LONG_DOUBLE,
		check_COMPLEX_FLOAT128,
		check_PAIR_INT16_INT32,
		check_PAIR_INT64_INT64,
		check_PAIR_FLOAT_INT32,
		check_PAIR_DOUBLE_INT32,
		check_PAIR_LONG_DOUBLE_INT32,
		check_PAIR_FLOAT_FLOAT,
		check_PAIR_DOUBLE_DOUBLE,
		check_compare_swap,
	};
	struct weft_worker *worker = open_worker(NULL);
	const struct pair pair = local_pair(worker, worker);

	for (int allocated = 0; allocated < 2; allocated++) {
		struct area area =
			expose(worker, ALL_RIGHTS | allocated * ALLOCATED);

		for (size_t i = 0; i < COUNT(checks); i++)
			checks[i](&pair, &area);
		close_area(&pair, &area);
	}
	weft_worker_close(worker);
}

enum {
	/* Enough to take several fragments on any path. */
	WORDS = 20000
};

static void add_to_all(const struct pair *pair, const struct weft_key *key,
		       size_t rounds)
{
	static uint64_t ones[WORDS];

	for (size_t i = 0; i < WORDS; i++)
		ones[i] = 1;
	for (size_t i = 0; i < rounds; i++)
		CHECK_EQ(RUN(accumulate, pair, .key = key, .buf = ones,
			     .len = sizeof(ones), .element = WEFT_UINT64,
			     .reduction = WEFT_REDUCE_SUM),
			 0);
}

/* One origin maps the memory, and the target applies those of the other. */
static void accumulates_are_atomic_across_paths(void)
{
	const size_t rounds = scaled(1000, 30);
	const char *const paths[] = { path_name(), "shm" };
	struct pair pairs[COUNT(paths)];
	struct area area = { 0 };
	struct weft_worker *worker;
	char setting[32];

	for (size_t i = 0; i < COUNT(paths); i++) {
		if (!split(&pairs[i].other))
			continue;
		snprintf(setting, sizeof(setting), "WEFT_PATHS=%s", paths[i]);
		introduce(&pairs[i], open_worker(setting));
		hear(&pairs[i].other, &area.key, sizeof(area.key));
		add_to_all(&pairs[i], &area.key, rounds * (i ? 4 : 1));
		CHECK(!i || counter(pairs[i].worker, "accesses_direct"));
		dismiss(&pairs[i]);
		end_pair(&pairs[i]);
		return;
	}
	snprintf(setting, sizeof(setting), "WEFT_PATHS=shm%s%s",
		 on_path(SHM) ? "" : ",", on_path(SHM) ? "" : path_name());
	worker = open_worker(setting);
	CHECK_EQ(try_expose(worker, &area, WORDS * 8,
			    WEFT_REGION_ATOMIC | ALLOCATED),
		 0);
	for (size_t i = 0; i < COUNT(paths); i++)
		introduce(&pairs[i], worker);
	for (size_t i = 0; i < COUNT(paths); i++)
		tell(&pairs[i].other, &area.key, sizeof(area.key));
	for (size_t i = 0; i < COUNT(paths); i++)
		serve(&pairs[i]);
	for (size_t i = 0; i < WORDS; i++)
		CHECK_EQ(((uint64_t *)area.memory)[i], 5 * rounds);
	for (size_t i = 0; i < COUNT(paths); i++)
		meet(&pairs[i].other);
	weft_worker_close(worker);
}

static ssize_t stop_and_pack(void *state, size_t offset, void *to, size_t len)
{
	(void)state;
	(void)offset;
	raise(SIGSTOP);
	memset(to, 5, len);
	return (ssize_t)len;
}

/*
 * The child stops while it holds the region's lock. The owner's accumulates
 * then wait, in order, and hold up nothing else.
 */
static void with_a_stopped_holder(bool dies)
{
	const struct weft_layout stream = { sizeof(stream), WEFT_LAYOUT_STREAM,
					    .pack = stop_and_pack };
	struct request first, second;
	struct pair pair, self;
	const bool child = start_pair(&pair);
	struct area area = share(&pair, !child, ALL_RIGHTS | ALLOCATED);
	uint8_t seven = 7, old[2];

#define BYTE .key = &area.key, .len = 1, .element = WEFT_UINT8
	if (child) {
		CHECK_EQ(RUN(accumulate, &pair, BYTE, .layout = &stream,
			     .reduction = WEFT_REDUCE_REPLACE),
			 0);
		end_pair(&pair);
		return;
	}
	await_stop(&pair.other);
	area.memory[0] = 1;
	self = local_pair(pair.worker, pair.worker);
	START(accumulate, &self, &first, BYTE, .buf = &seven, .old = &old[0],
	      .reduction = WEFT_REDUCE_SUM);
	START(accumulate, &self, &second, BYTE, .buf = &seven, .old = &old[1],
	      .reduction = WEFT_REDUCE_PROD);
	CHECK_EQ(RUN(put, &self, .key = &area.key, .offset = 1, .buf = &seven,
		     .len = 1, .flags = WEFT_ACCESS_SERVED),
		 0);
	collect_for(pair.worker, 50);
	CHECK(!first.done && !second.done);
	CHECK_HAS(dump_of(pair.worker), "accumulate by another process");
	/* Not reaped, as when the waiting process is its parent. */
	CHECK(!kill(pair.other.pid, dies ? SIGKILL : SIGCONT));
	CHECK(!await(&self, &first) && !await(&self, &second));
	CHECK_EQ(old[0], dies ? 1 : 5);
	CHECK_EQ(old[1], old[0] + 7);
	CHECK_EQ(area.memory[0], old[1] * 7);
	if (dies) {
		await_killed(&pair.other);
		weft_worker_close(pair.worker);
	} else {
		end_pair(&pair);
	}
}

static void a_stopped_origin_delays_only_accumulates(void)
{
	with_a_stopped_holder(false);
}

static void an_origin_that_dies_leaves_no_lock(void)
{
	with_a_stopped_holder(true);
}

/*
 * The child holds the lock for long, and wants it again at once. The owner's
 * accumulate, which has waited all that time, must come between the two.
 */
static void a_busy_origin_starves_no_other(void)
{
	const struct weft_layout stream = { sizeof(stream), WEFT_LAYOUT_STREAM,
					    .pack = stop_and_pack };
	struct request waiting;
	struct pair pair, self;
	const bool child = start_pair(&pair);
	struct area area = share(&pair, !child, ALL_RIGHTS | ALLOCATED);
	uint8_t seven = 7, old;

	if (child) {
		START(accumulate, &pair, &latest, BYTE, .layout = &stream,
		      .reduction = WEFT_REDUCE_REPLACE,
		      .flags = WEFT_ACCESS_QUIET);
		CHECK_EQ(RUN(accumulate, &pair, BYTE, .old = &old,
			     .reduction = WEFT_REDUCE_NO_OP),
			 0);
		CHECK_EQ(old, 5 + 7);
		dismiss(&pair);
		end_pair(&pair);
		return;
	}
	await_stop(&pair.other);
	self = local_pair(pair.worker, pair.worker);
	START(accumulate, &self, &waiting, BYTE, .buf = &seven,
	      .reduction = WEFT_REDUCE_SUM);
	await_dump(pair.worker, "accumulate by another process");
	/* Several retries must happen, however busy the machine is. */
	for (int i = 0; i < 10; i++)
		collect_for(pair.worker, 11);
	resume_child(&pair.other);
	serve(&pair);
	CHECK_EQ(await(&self, &waiting), 0);
	end_pair(&pair);
}

/* Fails once, at the call that counts *@state down to zero. */
static int unpack_or_fail(void *state, size_t offset, const void *from,
			  size_t len)
{
	(void)offset;
	(void)from;
	(void)len;
	return --*(int *)state ? 0 : -1;
}

static void a_stream_that_fails_once_fails_the_fetch(void)
{
	const size_t len = 8 * MIB;
	struct pair pair;
	const bool child = connect_pair(&pair);
	struct area area = { .memory = calloc(1, len) };

	if (child) {
		CHECK_EQ(try_expose(pair.worker, &area, len, ALL_RIGHTS), 0);
		tell(&pair.other, &area.key, sizeof(area.key));
		serve(&pair);
		end(&pair, &area);
		return;
	}
	hear(&pair.other, &area.key, sizeof(area.key));
	for (int call = 1; call <= (int)scaled(40, 4); call++) {
		int left = call;
		const struct weft_layout stream = { sizeof(stream),
						    WEFT_LAYOUT_STREAM,
						    .unpack = unpack_or_fail,
						    .state = &left };

		CHECK_EQ(RUN(accumulate, &pair, .key = &area.key, .len = len,
			     .old_layout = &stream, .element = WEFT_UINT8,
			     .reduction = WEFT_REDUCE_NO_OP),
			 -EIO);
		CHECK_EQ(left, 0);
	}
	dismiss(&pair);
	end(&pair, &area);
}

/* Each would take many fragments, of which all but the last are in bounds. */
static void an_overrun_touches_nothing(void)
{
	const struct weft_layout gaps = { sizeof(gaps), WEFT_LAYOUT_STRIDED,
					  .block = 1, .stride = 2 };
	const struct weft_layout back = { sizeof(back), WEFT_LAYOUT_STRIDED,
					  .block = 1, .stride = -1 };
	const struct weft_layout wild = { sizeof(wild), WEFT_LAYOUT_STRIDED,
					  .block = 1, .stride = PTRDIFF_MIN };
	struct pair pair;
	const bool child = start_pair(&pair);
	char *buf = new_pattern(AREA, AFTER);

	for (size_t i = 0; i < 3; i++) {
		struct area area = share(&pair, child, area_kinds[i]);

		if (child) {
			serve(&pair);
			CHECK(holds(area.memory, AREA, BEFORE, 0));
			close_area(&pair, &area);
			continue;
		}
#define WHOLE .key = &area.key, .buf = buf
		CHECK_EQ(RUN(accumulate, &pair, WHOLE, .offset = 1, .len = AREA,
			     .element = WEFT_UINT8,
			     .reduction = WEFT_REDUCE_BXOR),
			 -ERANGE);
		CHECK_EQ(RUN(put, &pair, WHOLE, .len = AREA / 2 + 1,
			     .remote = &gaps),
			 -ERANGE);
		CHECK_EQ(RUN(get, &pair, WHOLE, .offset = LONG, .len = LONG + 2,
			     .remote = &back),
			 -ERANGE);
		CHECK_EQ(RUN(put, &pair, WHOLE, .len = 3, .remote = &wild),
			 -ERANGE);
		CHECK(holds(buf, AREA, AFTER, 0));
		dismiss(&pair);
	}
	if (!child)
		CHECK_HAS(take_log(), "refused an accumulate of");
	free(buf);
	end_pair(&pair);
}

static void bad_accumulates_are_refused(void)
{
	const struct weft_layout list = { sizeof(list),
					  .kind = WEFT_LAYOUT_IOV };
	struct weft_worker *worker = open_worker(NULL);
	const struct pair pair = local_pair(worker, worker);
	struct area area = expose(worker, WEFT_REGION_GET | WEFT_REGION_PUT);
	const double two[2] = { 0 };

#define TRY(...) RUN(accumulate, &pair, .key = &area.key, __VA_ARGS__)
#define DOUBLES(how) \
	.buf = two, .element = WEFT_DOUBLE, .reduction = WEFT_REDUCE_##how
	CHECK_EQ(TRY(DOUBLES(BAND), .len = 8), -EINVAL);
	CHECK_EQ(TRY(DOUBLES(MINLOC), .len = 8), -EINVAL);
	CHECK_EQ(TRY(DOUBLES(SUM), .len = 12), -EINVAL);
	CHECK_HAS(weft_last_error(), "multiple of its element's 8");
	CHECK_EQ(TRY(DOUBLES(COMPARE_SWAP), .len = 8), -EINVAL);
	CHECK_EQ(TRY(DOUBLES(COMPARE_SWAP), .len = 16, .compare = two),
		 -EINVAL);
	CHECK_EQ(TRY(DOUBLES(SUM), .remote = &list), -EINVAL);
	CHECK_EQ(TRY(.element = WEFT_INT8, .reduction = WEFT_REDUCE_SUM,
		     .len = 1),
		 -EINVAL);
	CHECK_EQ(TRY(.element = 99, .reduction = WEFT_REDUCE_NO_OP), -EINVAL);
	CHECK_EQ(TRY(.element = WEFT_INT8, .reduction = 99), -EINVAL);
	CHECK_EQ(TRY(.reduction = WEFT_REDUCE_NO_OP), -EINVAL);
	CHECK_EQ(weft_accumulate(worker, NULL), -EINVAL);
	CHECK_EQ(counter(worker, "accumulates"), 0);
	CHECK_EQ(TRY(DOUBLES(SUM), .len = 8), -EPERM);
	CHECK_HAS(take_log(), "without the right");
	close_area(&pair, &area);
	weft_worker_close(worker);
}

static void the_fast_path_needs_a_mapping_and_its_turn(void)
{
	struct weft_worker *worker = open_worker("WEFT_BACKGROUND=off");
	const struct pair pair = local_pair(worker, worker);
	struct area area = expose(worker, ALL_RIGHTS | ALLOCATED);
	struct area closed = expose(worker, ALL_RIGHTS | ALLOCATED);
	struct area gets = expose(worker, WEFT_REGION_GET | ALLOCATED);
	uint64_t *word = (void *)area.memory, value = 5, three = 3;
	struct weft_accumulate_args args = {
		sizeof(args),
		pair.peer,
		&area.key,
		.buf = &value,
		.len = 8,
		.reduction = WEFT_REDUCE_SUM,
		.element = WEFT_UINT64,
		.old = &value,
	};
	void *base;

	*word = 2;
	CHECK_EQ(weft_try_accumulate(worker, &args), 0);
	CHECK(!weft_region_map(worker, pair.peer, &area.key, &base) &&
	      !weft_region_map(worker, pair.peer, &closed.key, &base) &&
	      !weft_region_map(worker, pair.peer, &gets.key, &base));
	CHECK(weft_try_accumulate(worker, &args) && *word == 7 && value == 2);
	START(accumulate, &pair, &latest, .key = &area.key, .buf = &three,
	      .len = 8, .reduction = WEFT_REDUCE_PROD, .element = WEFT_UINT64,
	      .flags = WEFT_ACCESS_SERVED);
	CHECK_EQ(weft_try_accumulate(worker, &args), 0);
	CHECK(!await(&pair, &latest) && *word == 21);

	args.reduction = WEFT_REDUCE_COMPARE_SWAP;
	args.compare = &three;
	CHECK(weft_try_accumulate(worker, &args) && *word == 21 && value == 21);
	*word = 3;
	CHECK(weft_try_accumulate(worker, &args) && *word == 21 && value == 3);
	args.offset = AREA - 7;
	CHECK_EQ(weft_try_accumulate(worker, &args), 0);
	args.offset = 0;
	args.key = &gets.key;
	CHECK_EQ(weft_try_accumulate(worker, &args), 0);
	close_area(&pair, &closed);
	args.key = &closed.key;
	CHECK_EQ(weft_try_accumulate(worker, &args), 0);
	CHECK_EQ(weft_try_accumulate(worker, NULL), 0);
	weft_worker_close(worker);
}

/* The target is stopped, so only copying can free the buffers. */
static void a_local_flush_needs_no_target(void)
{
	struct pair pair;
	const bool child = connect_pair(&pair);
	struct area area = share(&pair, child, ALL_RIGHTS);
	uint64_t sum = 0, word;

	if (child) {
		serve(&pair);
		end(&pair, &area);
		return;
	}
	CHECK_EQ(RUN(put, &pair, .key = &area.key, .buf = &sum, .len = 8), 0);
	stop_child(&pair.other);
	for (uint64_t i = 0; i < 1000; i++) {
		word = i;
		START(accumulate, &pair, &latest, .key = &area.key,
		      .buf = &word, .len = 8, .element = WEFT_UINT64,
		      .reduction = WEFT_REDUCE_SUM, .flags = WEFT_ACCESS_QUIET);
		START(put, &pair, &latest, .key = &area.key,
		      .offset = 8 + 8 * i, .buf = &word, .len = 8,
		      .flags = WEFT_ACCESS_QUIET);
		START(flush, &pair, &latest, .flags = WEFT_FLUSH_LOCAL);
		CHECK(latest.done && !latest.result.status);
	}
	word = 0;
	resume_child(&pair.other);
	CHECK_EQ(FLUSH(&pair), 0);
	CHECK_EQ(RUN(get, &pair, .key = &area.key, .buf = &sum, .len = 8), 0);
	CHECK_EQ(sum, 999 * 1000 / 2);
	CHECK_EQ(RUN(get, &pair, .key = &area.key, .offset = 8 + 8 * 777,
		     .buf = &word, .len = 8),
		 0);
	CHECK_EQ(word, 777);
	dismiss(&pair);
	end(&pair, &area);
}

/*
 * The target is stopped, so they pile up and are batched. Sums and products of
 * one word must keep their order, also with puts and another region between.
 */
static void a_long_stream_keeps_its_order(void)
{
	struct pair pair;
	const bool child = connect_pair(&pair);
	struct area areas[] = { share(&pair, child, ALL_RIGHTS),
				share(&pair, child, ALL_RIGHTS) };
	const size_t count = scaled(60000, 6000);
	uint64_t *values = malloc(count * 8), want[2], got;
	int64_t heap;

	if (child) {
		serve(&pair);
		CHECK_EQ(counter(pair.worker, "accesses_served"), count + 5);
		free(values);
		close_area(&pair, &areas[1]);
		end(&pair, &areas[0]);
		return;
	}
	for (size_t i = 0; i < 2; i++)
		CHECK(!RUN(get, &pair, .key = &areas[i].key, .buf = &want[i],
			   .len = 8));
	stop_child(&pair.other);
	heap = heap_bytes();
	for (size_t i = 0; i < count; i++) {
		const size_t area = i / 700 % 2, step = i / 300 % 3;

		values[i] = 2 * i + 1;
#define QUIET_WORD                                            \
	.key = &areas[area].key, .buf = &values[i], .len = 8, \
	.flags = WEFT_ACCESS_QUIET
		if (step == 2) {
			START(put, &pair, &latest, QUIET_WORD,
			      .offset = 8 * i + 8);
			continue;
		}
		START(accumulate, &pair, &latest, QUIET_WORD,
		      .element = WEFT_UINT64,
		      .reduction = step ? WEFT_REDUCE_PROD : WEFT_REDUCE_SUM);
		want[area] =
			step ? want[area] * values[i] : want[area] + values[i];
	}
	/* An operation for each would take over 300 bytes. */
	CHECK_BELOW(heap_bytes() - heap, 64 * count + MIB);
	resume_child(&pair.other);
	CHECK_EQ(FLUSH(&pair), 0);
	for (size_t i = 0; i < 2; i++)
		CHECK(!RUN(get, &pair, .key = &areas[i].key, .buf = &got,
			   .len = 8) &&
		      got == want[i]);
	CHECK(!RUN(get, &pair, .key = &areas[0].key, .offset = 8 * 1500 + 8,
		   .buf = &got, .len = 8));
	CHECK_EQ(got, values[1500]);
	free(values);
	dismiss(&pair);
	end_pair(&pair);
}

static void one_flush_covers_all_peers(void)
{
	struct pair pair, self, all;
	const bool child = connect_pair(&pair);
	struct area area = share(&pair, child, ALL_RIGHTS), own;
	const struct weft_key wrong = { 0 };
	struct request flush;
	char got[2] = { 0 };

	if (child) {
		serve(&pair);
		end(&pair, &area);
		return;
	}
	own = expose(pair.worker, ALL_RIGHTS);
	all = self = local_pair(pair.worker, pair.worker);
	all.peer = WEFT_ANY_PEER;
#define FLUSH_ALL(pair, request)                                               \
	posted(request, weft_flush_all((pair).worker,                          \
				       &(struct weft_flush_args){              \
					       sizeof(struct weft_flush_args), \
					       (pair).peer,                    \
					       .context = fresh(request) }))
	FLUSH_ALL(all, &flush);
	CHECK(flush.done && !flush.result.status);
	FLUSH_ALL(self, &flush);
	CHECK_EQ(flush.result.status, -EINVAL);

	stop_child(&pair.other);
	START(get, &pair, &latest, .key = &area.key, .buf = &got[0], .len = 1,
	      .flags = WEFT_ACCESS_QUIET);
	START(get, &self, &latest, .key = &own.key, .buf = &got[1], .len = 1,
	      .flags = WEFT_ACCESS_QUIET);
	FLUSH_ALL(all, &flush);
	collect_for(pair.worker, 20);
	CHECK(!flush.done);
	resume_child(&pair.other);
	CHECK_EQ(await(&all, &flush), 0);
	CHECK(holds(&got[0], 1, BEFORE, 0) && holds(&got[1], 1, BEFORE, 0));

	/* A failure is reported once, whether or not it is over already. */
	for (int over = 0; over < 2; over++) {
		START(put, &pair, &latest, .key = &wrong,
		      .flags = WEFT_ACCESS_QUIET);
		if (over)
			CHECK_EQ(RUN(get, &pair, .key = &area.key,
				     .flags = WEFT_ACCESS_FENCE),
				 0);
		FLUSH_ALL(all, &flush);
		CHECK_EQ(await(&all, &flush), -ENOKEY);
		CHECK_EQ(flush.result.peer, pair.peer);
		CHECK_EQ(FLUSH(&pair), 0);
	}
	CHECK_HAS(take_log(), "no open region");
	close_area(&self, &own);
	dismiss(&pair);
	end(&pair, &area);
}

const struct test accumulate_tests[] = {
	TEST(reals_complex_numbers_and_pairs, SHM),
	TEST(accumulates_are_atomic_across_paths, ALL),
	TEST(a_stopped_origin_delays_only_accumulates, SHM),
	TEST(an_origin_that_dies_leaves_no_lock, SHM),
	TEST(a_busy_origin_starves_no_other, SHM),
	TEST(a_stream_that_fails_once_fails_the_fetch, ALL),
	TEST(an_overrun_touches_nothing, ALL),
	TEST(bad_accumulates_are_refused, SHM),
	TEST(the_fast_path_needs_a_mapping_and_its_turn, SHM),
	TEST(a_local_flush_needs_no_target, ALL),
	TEST(a_long_stream_keeps_its_order, ALL),
	TEST(one_flush_covers_all_peers, ALL),
	{ 0 },
};
