// SPDX-License-Identifier: BSD-3-Clause
/*
 * Descriptions are mostly of the shapes that the compiler rewrites, and of
 * those that it must tell from them: blocks that touch, strides that continue
 * an inner loop, patterns that are written out, and long irregular lists.
 */
#include "tests/unit/described.h"

#include <string.h>

static bool one_in(size_t n)
{
	return !fake_below(n);
}

static uint64_t some_len(void)
{
	return one_in(2) ? 1u << fake_below(5)
			 : fake_below(one_in(4) ? 140 : 12);
}

static int64_t some_gap(void)
{
	return one_in(3) ? 0 : (int64_t)fake_below(one_in(20) ? 600 : 20);
}

/* Return: a stride for items that take @room bytes. */
static int64_t some_stride(int64_t room)
{
	const int64_t stride =
		one_in(30) ? (int64_t)fake_below(3) : room + some_gap();

	return one_in(5) ? -stride : stride;
}

static void add(struct described *to, struct weft_blocks entry)
{
	if (to->count < DESCRIBED_ENTRIES)
		to->entries[to->count++] = entry;
}

/* Lay out @entry's items, of @room bytes, from @at on. Return: their end. */
static int64_t place(struct weft_blocks *entry, int64_t at, int64_t room)
{
	const int64_t count = (int64_t)entry->count;

	entry->stride = some_stride(room);
	entry->offset =
		entry->stride < 0 ? at - (count - 1) * entry->stride : at;
	return at + (one_in(2) ? count * llabs(entry->stride)
			       : (count - 1) * llabs(entry->stride) + room);
}

static int64_t add_list(struct described *to, int64_t at)
{
	const uint64_t unit = 1 + fake_below(one_in(2) ? 8 : 40);
	const size_t most = one_in(2) ? 1 : 1 + fake_below(20);

	for (size_t n = 10 + fake_below(40); n; n--) {
		struct weft_blocks entry = {
			.count = one_in(9) ? 2 : 1,
			.len = unit * (1 + fake_below(most)),
		};

		at = place(&entry, at + some_gap(), (int64_t)entry.len);
		add(to, entry);
	}
	return at;
}

static int64_t add_pattern(struct described *to, int64_t at)
{
	const size_t period = one_in(2) ? 1 : 1 + fake_below(9);
	const size_t total = period * 14 + fake_below(period * 8);
	const size_t flaw = fake_below(3 * total);
	struct weft_blocks pattern[9];
	int64_t room = 0;

	for (size_t i = 0; i < period; i++) {
		pattern[i] = (struct weft_blocks){ .count = one_in(4) ? 3 : 1,
						   .len = 1 + fake_below(9) };
		room = place(&pattern[i], room, (int64_t)pattern[i].len) +
		       some_gap();
	}
	for (size_t i = 0; i < total; i++) {
		struct weft_blocks entry = pattern[i % period];

		entry.offset += at + room * (int64_t)(i / period);
		if (i == flaw && one_in(2))
			entry.stride++;
		else if (i == flaw)
			entry.len--;
		add(to, entry);
	}
	return at + room * (int64_t)(total / period + 1);
}

/* Add siblings that lie from @at on. Return: their end. */
static int64_t add_entries(struct described *to, int64_t at, int depth)
{
	for (size_t n = one_in(2) ? 1 : 1 + fake_below(4); n; n--) {
		const size_t index = to->count;
		struct weft_blocks entry = {
			.count = one_in(3) ? 1 : fake_below(one_in(5) ? 70 : 5),
		};
		int64_t room;

		if (one_in(6)) {
			at = one_in(2) ? add_list(to, at) : add_pattern(to, at);
			continue;
		}
		add(to, entry);
		if (to->count == index)
			break;
		if (depth && one_in(2)) {
			room = add_entries(to, 0, depth - 1);
			entry.nested = to->count - index - 1;
		} else {
			entry.len = some_len();
			room = (int64_t)entry.len;
		}
		at = place(&entry, at + some_gap(), room);
		to->entries[index] = entry;
	}
	return at;
}

/* Return: false if the bytes are too many or too far away. */
static bool expand(struct described *to, const struct weft_blocks *entries,
		   size_t count, int64_t origin)
{
	for (size_t i = 0; i < count; i += 1 + entries[i].nested) {
		const struct weft_blocks *entry = &entries[i];

		for (int64_t n = 0; n < (int64_t)entry->count; n++) {
			const int64_t at =
				origin + entry->offset + n * entry->stride;

			if (entry->len > DESCRIBED_BYTES - to->len ||
			    llabs(at) + entry->len >= DESCRIBED_REACH ||
			    !expand(to, entry + 1, entry->nested, at))
				return false;
			for (int64_t j = 0; j < (int64_t)entry->len; j++)
				to->offsets[to->len++] = at + j;
		}
	}
	return true;
}

static bool has_overlap(const struct described *described)
{
	static bool taken[2 * DESCRIBED_REACH];
	bool *at = taken + DESCRIBED_REACH, found = false;

	for (size_t i = 0; i < described->len; i++) {
		found |= at[described->offsets[i]];
		at[described->offsets[i]] = true;
	}
	for (size_t i = 0; i < described->len; i++)
		at[described->offsets[i]] = false;
	return found;
}

void describe_at_random(struct described *described)
{
	int64_t elements;

	do {
		const int64_t start = one_in(2) ? 0 : 50 - some_gap();

		described->count = described->len = 0;
		described->extent =
			some_stride(add_entries(described, start, 3) - start);
	} while (!expand(described, described->entries, described->count, 0) ||
		 !described->len);
	described->element_len = described->len;
	elements = (int64_t)fake_below(one_in(2) ? 4 : 300);
	for (int64_t i = 1; i < elements; i++)
		if (!expand(described, described->entries, described->count,
			    i * described->extent))
			break;
	described->overlaps = has_overlap(described);
	described->type = type_of(described->entries, described->count,
				  described->extent);
}

struct weft_type *type_of(const struct weft_blocks *entries, size_t count,
			  int64_t extent)
{
	const struct weft_type_args args = { sizeof(args), entries, count,
					     extent };
	struct weft_type *type = NULL;

	require(!weft_type_create(&args, &type));
	return type;
}
