// SPDX-License-Identifier: BSD-3-Clause
/* Error reasons and log lines. */
#include "core/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <weft.h>

enum {
	LINE_MAX_BYTES = 1024
};

static _Thread_local char reason[LINE_MAX_BYTES];

WEFT_PRINTF(2, 0)
static void text_add(struct weft_text *text, const char *format, va_list args)
{
	const size_t room = text->size - text->len;
	const int len = vsnprintf(text->data + text->len, room, format, args);

	if (len > 0)
		text->len += weft_min((size_t)len, room - 1);
}

void weft_text_add(struct weft_text *text, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	text_add(text, format, args);
	va_end(args);
}

void weft_set_reason(const char *format, ...)
{
	char line[LINE_MAX_BYTES];
	struct weft_text text = WEFT_TEXT(line);
	va_list args;

	va_start(args, format);
	text_add(&text, format, args);
	va_end(args);
	memcpy(reason, line, text.len + 1);
}

int weft_report_errno(const char *what)
{
	const int err = errno ? errno : EIO;

	return weft_fail(-err, "cannot %s: %s%s", what, strerror(err),
			 err == EMFILE ? "; raise 'ulimit -n'" : "");
}

int weft_fail_memory(void)
{
	return weft_fail(-ENOMEM, "out of memory");
}

const char *weft_last_error(void)
{
	return reason;
}

int weft_write_all(int fd, const char *data, size_t len)
{
	while (len) {
		const ssize_t done = write(fd, data, len);

		if (done < 0 && errno != EINTR)
			return -errno;
		if (done > 0) {
			data += done;
			len -= (size_t)done;
		}
	}
	return 0;
}

enum weft_log_level weft_log_first(const struct weft_log *log,
				   const char *cause)
{
	char marker[sizeof(log->folder) + 32];

	/*
	 * A worker that prints no warnings must not create the marker, or no
	 * worker on the node would print this one.
	 */
	if (!*log->folder || log->level < WEFT_LOG_WARN)
		return WEFT_LOG_WARN;
	snprintf(marker, sizeof(marker), "%s/weft-%" PRIx64, log->folder,
		 weft_hash(cause, strlen(cause)));
	return mkdir(marker, 0700) && errno == EEXIST ? WEFT_LOG_INFO
						      : WEFT_LOG_WARN;
}

/* Wall-clock time, so that the traces of several nodes can be merged. */
static void add_time(struct weft_text *text)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	weft_text_add(text, "[%lld.%06ld] ", (long long)now.tv_sec,
		      now.tv_nsec / (long)WEFT_US);
}

void weft_log_counted(_Atomic unsigned int *printed, const struct weft_log *log,
		      enum weft_log_level level, const char *format, ...)
{
	static const char *const labels[] = {
		[WEFT_LOG_OFF] = "",	       [WEFT_LOG_ERROR] = "error: ",
		[WEFT_LOG_WARN] = "warning: ", [WEFT_LOG_INFO] = "",
		[WEFT_LOG_DEBUG] = "",
	};
	char line[LINE_MAX_BYTES];
	struct weft_text text = WEFT_TEXT(line);
	const int saved_errno = errno;
	const bool limited = log->level < WEFT_LOG_INFO;
	va_list args;

	if (level > log->level || (limited && *printed >= WEFT_LOG_REPEATS))
		return;
	weft_text_add(&text, "weft: %s%s%s", log->name, *log->name ? ": " : "",
		      labels[level]);
	if (level == WEFT_LOG_DEBUG)
		add_time(&text);
	va_start(args, format);
	text_add(&text, format, args);
	va_end(args);
	if (limited && ++*printed == WEFT_LOG_REPEATS)
		weft_text_add(&text, " (more of this kind are left out; "
				     "WEFT_LOG=info shows all)");
	/* One write, so that the lines of many ranks do not mix. */
	line[text.len] = '\n';
	weft_write_all(STDERR_FILENO, line, text.len + 1);
	errno = saved_errno;
}
