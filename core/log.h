/* SPDX-License-Identifier: BSD-3-Clause */
/* Error messages, log lines and bounded string building. */
#ifndef WEFT_CORE_LOG_H
#define WEFT_CORE_LOG_H

#include <errno.h>

#include "core/util.h"

#define WEFT_NAME_MAX 80

enum weft_log_level {
	WEFT_LOG_OFF,
	WEFT_LOG_ERROR,
	WEFT_LOG_WARN,
	WEFT_LOG_INFO,
	WEFT_LOG_DEBUG,
};

struct weft_log {
	enum weft_log_level level;
	char name[WEFT_NAME_MAX];
	char folder[256]; /* shared with the node's other workers, or empty */
};

/* A string in a fixed buffer. Text that does not fit is truncated. */
struct weft_text {
	char *data;
	size_t size;
	size_t len;
};

#define WEFT_TEXT(array) ((struct weft_text){ (array), sizeof(array), 0 })

void weft_text_add(struct weft_text *text, const char *format, ...)
	WEFT_PRINTF(2, 3);

/*
 * Set the message that weft_last_error() returns on this thread. The previous
 * message may be one of the arguments.
 */
void weft_set_reason(const char *format, ...) WEFT_PRINTF(1, 2) WEFT_NOINLINE;

/* Set the reason and yield @err. A macro, so that analysers see the value. */
#define weft_fail(err, ...) (weft_set_reason(__VA_ARGS__), (err))

/* weft_fail() after a call that set errno. @what reads "cannot @what". */
int weft_report_errno(const char *what) WEFT_NOINLINE;

static inline int weft_fail_errno(const char *what)
{
	const int err = weft_report_errno(what);

	return err < 0 ? err : -1;
}

int weft_fail_memory(void) WEFT_NOINLINE;

/* For an argument of a public call. @what reads "@what is NULL". */
#define weft_fail_null(what) weft_fail(-EINVAL, "%s is NULL", what)

/* How many errors or warnings one weft_log() in the source prints. */
#define WEFT_LOG_REPEATS 20

/* @printed counts the lines of one place in the source. */
void weft_log_counted(_Atomic unsigned int *printed, const struct weft_log *log,
		      enum weft_log_level level, const char *format, ...)
	WEFT_PRINTF(4, 5);

/*
 * Print one line to stderr, if @level is enabled. Leaves errno unchanged.
 *
 * A loop, a flapping port or a large job can repeat any fault. So unless the
 * level is INFO or more, each place falls silent after WEFT_LOG_REPEATS lines
 * in this process, and says so.
 */
#define weft_log(log, level, ...)                                     \
	__extension__({                                               \
		static _Atomic unsigned int printed_;                 \
		weft_log_counted(&printed_, log, level, __VA_ARGS__); \
	})

static inline bool weft_tracing(const struct weft_log *log)
{
	return weft_unlikely(log->level >= WEFT_LOG_DEBUG);
}

/*
 * One line of the WEFT_LOG=debug trace. The arguments are evaluated only while
 * tracing. The test itself costs a branch, so keep this off the eager path.
 */
#define weft_trace(log, ...)                                            \
	(weft_tracing(log) ? weft_log(log, WEFT_LOG_DEBUG, __VA_ARGS__) \
			   : (void)0)

/*
 * The level at which to log @cause, so that a node warns of it only once.
 * Return: WARN for the first worker that shares @log's folder to ask, and INFO
 * for the rest.
 */
enum weft_log_level weft_log_first(const struct weft_log *log,
				   const char *cause);

/* Write all of @data, retrying after EINTR and short writes. */
int weft_write_all(int fd, const char *data, size_t len);

#endif
