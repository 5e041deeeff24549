/* SPDX-License-Identifier: BSD-3-Clause */
/* The parts of the teardown program. */
#ifndef TESTS_API_TEARDOWN_H
#define TESTS_API_TEARDOWN_H

#include "pair.h"

extern const struct test lifetime_tests[];

#endif
