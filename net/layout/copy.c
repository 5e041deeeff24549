// SPDX-License-Identifier: BSD-3-Clause
/*
 * One loop for each direction, each way to find a block, and each class of
 * block length. The compiler makes them from the functions here, by inlining
 * them with constant arguments.
 */
#include "net/layout/copy.h"

#define SPECIALISED static inline __attribute__((always_inline))

enum {
	LINE = 64,
	PREFETCH_BLOCKS = 24,
};

/* Every 64-bit processor has vectors of this size. */
typedef uint64_t two_words __attribute__((vector_size(16)));
typedef uint32_t four_words __attribute__((vector_size(16)));

/* The constants that select a loop. */
struct variant {
	bool packs;
	bool indexed;
};

SPECIALISED char *block(const struct weft_run *run, struct variant variant,
			size_t i)
{
	return (char *)(run->memory + (variant.indexed
					       ? (uintptr_t)run->table[i]
					       : i * run->stride));
}

/*
 * A block takes one move of @width bytes if @exact, and otherwise two. A @width
 * of zero leaves it to memcpy().
 */
SPECIALISED void copy_one(const struct weft_run *run, struct variant variant,
			  size_t i, size_t width, bool exact)
{
	char *packed = run->packed + i * run->pitch;
	char *to = variant.packs ? packed : block(run, variant, i);
	const char *from = variant.packs ? block(run, variant, i) : packed;

	if (exact)
		memcpy(to, from, width ? width : run->len);
	else
		weft_copy_ends(to, from, run->len, width);
}

/* Copy the blocks from @i on. */
SPECIALISED void copy_blocks(const struct weft_run *run, struct variant variant,
			     size_t i, size_t width, bool exact)
{
	/* Counting would cost as much as copying a word does. */
	if (exact && width && width <= sizeof(uint64_t))
		for (; i + 4 <= run->count; i += 4) {
			copy_one(run, variant, i, width, true);
			copy_one(run, variant, i + 1, width, true);
			copy_one(run, variant, i + 2, width, true);
			copy_one(run, variant, i + 3, width, true);
		}
	for (; i < run->count; i++)
		copy_one(run, variant, i, width, exact);
}

SPECIALISED uint64_t load64(const char *from)
{
	uint64_t word;

	memcpy(&word, from, sizeof(word));
	return word;
}

SPECIALISED uint32_t load32(const char *from)
{
	uint32_t word;

	memcpy(&word, from, sizeof(word));
	return word;
}

/* Fill a vector's worth of packed bytes, with the blocks from @i on. */
SPECIALISED void gather(const struct weft_run *run, struct variant variant,
			size_t i, size_t width)
{
	if (width == sizeof(uint64_t)) {
		const two_words words = { load64(block(run, variant, i)),
					  load64(block(run, variant, i + 1)) };

		memcpy(run->packed + i * width, &words, sizeof(words));
	} else {
		const four_words words = { load32(block(run, variant, i)),
					   load32(block(run, variant, i + 1)),
					   load32(block(run, variant, i + 2)),
					   load32(block(run, variant, i + 3)) };

		memcpy(run->packed + i * width, &words, sizeof(words));
	}
}

/*
 * A packet's cache lines were last read by another core or a NIC, so stores to
 * them wait. Fewer and wider ones let the store buffer wait for more lines at
 * once. Return: how many blocks are done.
 */
SPECIALISED size_t pack_vectors(const struct weft_run *run,
				struct variant variant, size_t width)
{
	const size_t lanes = sizeof(two_words) / width;
	size_t i = 0;

	if (run->pitch == width)
		for (; i + 2 * lanes <= run->count; i += 2 * lanes) {
			gather(run, variant, i, width);
			gather(run, variant, i + lanes, width);
		}
	return i;
}

/*
 * Where each block has a cache line of its own, every store may miss, and
 * unlike loads they miss one after another. The last prefetches go past the
 * run, which is where an array's next row usually is. Return: how many blocks
 * are done.
 */
SPECIALISED size_t unpack_sparse(const struct weft_run *run,
				 struct variant variant, size_t width)
{
	if (variant.indexed || run->count < 2 * PREFETCH_BLOCKS ||
	    ((intptr_t)run->stride < LINE && (intptr_t)run->stride > -LINE))
		return 0;
	for (size_t i = 0; i < run->count; i++) {
		weft_prefetch_write(block(run, variant, i + PREFETCH_BLOCKS));
		copy_one(run, variant, i, width, true);
	}
	return run->count;
}

/* Blocks of 4 or 8 bytes, which most numbers are. */
SPECIALISED void copy_words(const struct weft_run *run, struct variant variant,
			    size_t width)
{
	const size_t done = variant.packs ? pack_vectors(run, variant, width)
					  : unpack_sparse(run, variant, width);

	copy_blocks(run, variant, done, width, true);
}

/* @run is a copy, so that the compiler knows that no store changes it. */
SPECIALISED void copy_run(struct weft_run run, struct variant variant)
{
	if (run.len == 8)
		copy_words(&run, variant, 8);
	else if (run.len == 4)
		copy_words(&run, variant, 4);
	else if (run.len == 16)
		copy_blocks(&run, variant, 0, 16, true);
	else if (run.len > 128)
		copy_blocks(&run, variant, 0, 0, true);
	else if (run.len > 64)
		copy_blocks(&run, variant, 0, 64, false);
	else if (run.len > 32)
		copy_blocks(&run, variant, 0, 32, false);
	else if (run.len > 16)
		copy_blocks(&run, variant, 0, 16, false);
	else if (run.len > 8)
		copy_blocks(&run, variant, 0, 8, false);
	else if (run.len > 4)
		copy_blocks(&run, variant, 0, 4, false);
	else if (run.len == 3)
		copy_blocks(&run, variant, 0, 2, false);
	else if (run.len == 2)
		copy_blocks(&run, variant, 0, 2, true);
	else
		copy_blocks(&run, variant, 0, 1, true);
}

void weft_run_pack(const struct weft_run *run, void *arg)
{
	(void)arg;
	if (run->count == 1)
		weft_copy_block(run->packed, weft_run_block(run, 0), run->len);
	else if (run->table)
		copy_run(*run,
			 (struct variant){ .packs = true, .indexed = true });
	else
		copy_run(*run, (struct variant){ .packs = true });
}

void weft_run_unpack(const struct weft_run *run, void *arg)
{
	(void)arg;
	if (run->count == 1)
		weft_copy_block(weft_run_block(run, 0), run->packed, run->len);
	else if (run->table)
		copy_run(*run, (struct variant){ .indexed = true });
	else
		copy_run(*run, (struct variant){ .indexed = false });
}
