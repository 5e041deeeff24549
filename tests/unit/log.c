// SPDX-License-Identifier: BSD-3-Clause
/* The bound on repeated log lines. */
#include "core/log.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/unit.h"

enum {
	FAULTS = 5 * WEFT_LOG_REPEATS
};

static char output[64 * 1024];

/* Log many faults of one kind, and one of another. Return: how many lines. */
static int lines_at(enum weft_log_level level)
{
	const struct weft_log log = { .level = level };
	const int saved = dup(STDERR_FILENO), file = memfd_create("log", 0);
	int lines = 0;

	require(saved >= 0 && file >= 0);
	dup2(file, STDERR_FILENO);
	for (int i = 0; i < FAULTS; i++)
		weft_log(&log, WEFT_LOG_ERROR, "lost peer %d", i);
	weft_log(&log, WEFT_LOG_WARN, "something else");
	dup2(saved, STDERR_FILENO);
	memset(output, 0, sizeof(output));
	require(pread(file, output, sizeof(output) - 1, 0) > 0);
	close(file);
	close(saved);
	for (const char *at = output; *at; at++)
		lines += *at == '\n';
	return lines;
}

static void one_kind_falls_silent_and_says_so(void **state UNUSED)
{
	assert_int_equal(lines_at(WEFT_LOG_WARN), WEFT_LOG_REPEATS + 1);
	assert_contains(output, "more of this kind are left out");
	assert_contains(output, "something else");
	assert_int_equal(lines_at(WEFT_LOG_INFO), FAULTS + 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(one_kind_falls_silent_and_says_so),
	};

	return cmocka_run_group_tests_name("log", tests, NULL, NULL);
}
