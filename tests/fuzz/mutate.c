// SPDX-License-Identifier: BSD-3-Clause
/*
 * Long inputs from the start. Left alone, libFuzzer raises its length limit so
 * slowly that a run of seconds ends at ten bytes; a custom mutator lifts that.
 */
#include "tests/fuzz/fuzz.h"

enum {
	LONGEST = 512
};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max,
			       unsigned int seed)
{
	(void)seed;
	max = weft_min(max, LONGEST);
	return LLVMFuzzerMutate(data, weft_min(size, max), max);
}
