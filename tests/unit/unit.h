/* SPDX-License-Identifier: BSD-3-Clause */
/* What every unit test includes. */
#ifndef WEFT_TESTS_UNIT_UNIT_H
#define WEFT_TESTS_UNIT_UNIT_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <weft.h>

#include <cmocka.h>

#include "tests/doubles/env.h"

#define UNUSED __attribute__((unused))

/* A test that starts in a fresh world and must free all that it allocates. */
#define UNIT(test) cmocka_unit_test_setup_teardown(test, unit_begin, unit_end)

/* An assertion that analysers know not to return. */
#define require(condition)                          \
	do {                                        \
		if (!(condition)) {                 \
			fail_msg("%s", #condition); \
			abort();                    \
		}                                   \
	} while (0)

#define assert_contains(text, part)                                  \
	do {                                                         \
		if (!strstr(text, part))                             \
			fail_msg("\"%s\" lacks \"%s\"", text, part); \
	} while (0)

#define assert_reason(part) assert_contains(weft_last_error(), part)

static inline int unit_begin(void **state UNUSED)
{
	fake_reset();
	fake.blocks = 0;
	return 0;
}

static inline int unit_end(void **state UNUSED)
{
	assert_int_equal(fake.blocks, 0);
	return 0;
}

#endif
