// SPDX-License-Identifier: BSD-3-Clause
/* Write and verify test data. */
#include "bench/pattern.h"

#include <stdbool.h>
#include <string.h>

/*
 * Each word is the one before plus STEP. STEP is odd, so no word repeats within
 * a message, and has no byte of 0 or 0xff, so every byte differs from word to
 * word.
 */
#define STEP UINT64_C(0x9e3779b97f4a7c15)
#define WORD sizeof(uint64_t)

/* Vectors make filling and checking cheap enough for a timed loop. */
typedef uint64_t word_pair __attribute__((vector_size(2 * WORD)));
#define BLOCK (8 * sizeof(word_pair))

uint64_t pattern_mix(uint64_t seed, uint64_t fact)
{
	uint64_t product = (seed + fact + 1) * STEP;

	/*
	 * The shortest messages hold only the low bytes, so mix high bits in.
	 */
	return product ^ (product >> 29);
}

void pattern_fill(void *buf, size_t len, uint64_t seed)
{
	unsigned char *bytes = buf;
	word_pair pair = { seed, seed + STEP };
	uint64_t word;
	size_t at = 0;

#pragma GCC unroll 4
	for (; at < len - len % BLOCK; at += sizeof(pair), pair += 2 * STEP)
		memcpy(bytes + at, &pair, sizeof(pair));
	for (word = pair[0]; len - at >= WORD; at += WORD, word += STEP)
		memcpy(bytes + at, &word, WORD);
	memcpy(bytes + at, &word, len - at);
}

static bool block_is_right(const unsigned char *bytes, uint64_t word)
{
	word_pair wanted = { word, word + STEP }, wrong = { 0 }, found;

#pragma GCC unroll 8
	for (size_t at = 0; at < BLOCK; at += sizeof(found)) {
		memcpy(&found, bytes + at, sizeof(found));
		wrong |= found ^ wanted;
		wanted += 2 * STEP;
	}
	return !(wrong[0] | wrong[1]);
}

size_t pattern_verify(const void *buf, size_t len, uint64_t seed)
{
	const unsigned char *bytes = buf;
	unsigned char wanted[WORD];
	uint64_t word = seed;
	size_t at = 0;

	while (len - at >= BLOCK && block_is_right(bytes + at, word)) {
		at += BLOCK;
		word += BLOCK / WORD * STEP;
	}
	while (len - at >= WORD && memcmp(bytes + at, &word, WORD) == 0) {
		at += WORD;
		word += STEP;
	}
	/* What is left starts with a wrong word, or is less than a word. */
	memcpy(wanted, &word, WORD);
	while (at < len && bytes[at] == wanted[at % WORD])
		at++;
	return at;
}
