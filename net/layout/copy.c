// SPDX-License-Identifier: BSD-3-Clause
/*
 * One loop for each direction, each way to find a block, and each class of
 * block length. The compiler makes them from the functions here, by inlining
 * them with constant arguments.
 */
#include "net/layout/copy.h"

#define SPECIALISED static inline __attribute__((always_inline))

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
 * Copy the blocks from @first on. Each takes one move of @width bytes if
 * @exact, and otherwise two. A @width of zero leaves it to memcpy().
 */
SPECIALISED void copy_blocks(const struct weft_run *run, struct variant variant,
			     size_t first, size_t width, bool exact)
{
	for (size_t i = first; i < run->count; i++) {
		char *packed = run->packed + i * run->pitch;
		char *to = variant.packs ? packed : block(run, variant, i);
		const char *from =
			variant.packs ? block(run, variant, i) : packed;

		if (width && !exact)
			weft_copy_ends(to, from, run->len, width);
		else
			memcpy(to, from, width ? width : run->len);
	}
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
 * Blocks of 4 or 8 bytes. A packet's cache lines were last read by another core
 * or a NIC, so stores to them wait. Fewer and wider ones let the store buffer
 * wait for more lines at once.
 */
SPECIALISED void copy_words(const struct weft_run *run, struct variant variant,
			    size_t width)
{
	const size_t lanes = sizeof(two_words) / width;
	size_t i = 0;

	if (variant.packs && run->pitch == width)
		for (; i + 2 * lanes <= run->count; i += 2 * lanes) {
			gather(run, variant, i, width);
			gather(run, variant, i + lanes, width);
		}
	copy_blocks(run, variant, i, width, true);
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
	else if (run.len > 1)
		copy_blocks(&run, variant, 0, 2, false);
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
