/* SPDX-License-Identifier: BSD-3-Clause */
/* What the fuzz targets share: taking values from the input, and checking. */
#ifndef WEFT_TESTS_FUZZ_FUZZ_H
#define WEFT_TESTS_FUZZ_FUZZ_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

#include "cm/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max,
			       unsigned int seed);

/* Not assert(), which NDEBUG would remove. */
#define check(condition) \
	((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))

static inline _Noreturn void check_failed(const char *file, int line,
					  const char *condition)
{
	fprintf(stderr, "%s:%d: check failed: %s\n", file, line, condition);
	abort();
}

struct input {
	const uint8_t *data;
	size_t left;
};

/* Return: how many bytes there were. The rest of @to is left alone. */
static inline size_t take(struct input *input, void *to, size_t len)
{
	len = weft_min(len, input->left);
	if (!len)
		return 0;
	memcpy(to, input->data, len);
	input->data += len;
	input->left -= len;
	return len;
}

/* Past the end of the input, numbers are zero. */
static inline uint64_t take_number(struct input *input, size_t bytes)
{
	uint64_t value = 0;

	take(input, &value, bytes);
	return value;
}

static inline unsigned int take_byte(struct input *input)
{
	return (unsigned int)take_number(input, 1);
}

/* Mostly a small number, which is more likely to mean something. */
static inline uint64_t take_small(struct input *input)
{
	const unsigned int byte = take_byte(input);

	return byte < 0xf0 ? byte : take_number(input, byte % 8 + 1);
}

static inline bool lies_within(struct weft_bytes part, const void *whole,
			       size_t len)
{
	const uintptr_t offset = (uintptr_t)part.data - (uintptr_t)whole;

	return offset <= len && part.len <= len - offset;
}

#endif
