// SPDX-License-Identifier: BSD-3-Clause
/* Write and verify test data a word at a time. */
#include "bench/pattern.h"

#include <string.h>

/*
 * Each word is the one before plus STEP. It is odd, so no word repeats within
 * a message, and dense, so every byte differs from word to word.
 */
#define STEP UINT64_C(0x9e3779b97f4a7c15)
#define WORD sizeof(uint64_t)

uint64_t pattern_mix(uint64_t seed, uint64_t fact)
{
	uint64_t product = (seed + fact + 1) * STEP;

	/* The shortest messages see only the low bits, so stir those too. */
	return product ^ (product >> 29);
}

void pattern_fill(void *buf, size_t len, uint64_t seed)
{
	unsigned char *bytes = buf;
	uint64_t word = seed;
	size_t at;

	for (at = 0; len - at >= WORD; at += WORD, word += STEP)
		memcpy(bytes + at, &word, WORD);
	memcpy(bytes + at, &word, len - at);
}

size_t pattern_verify(const void *buf, size_t len, uint64_t seed)
{
	const unsigned char *bytes = buf;
	unsigned char wanted[WORD];
	uint64_t word = seed;
	size_t at = 0;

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
