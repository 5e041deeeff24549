// SPDX-License-Identifier: BSD-3-Clause
/* Memory, text, deadlines and child processes. */
#include "tools/info/util.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <weft.h>

enum {
	REAP_PAUSE_US = 1000
};

void die(const char *format, ...)
{
	va_list args;

	fputs("weft-info: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	exit(EXIT_FAILURE);
}

void *must(void *memory)
{
	if (!memory)
		die("out of memory");
	return memory;
}

void set_text(char *to, size_t size, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(to, size, format, args);
	va_end(args);
}

void print_hanging(int indent, const char *text)
{
	for (int pad = 0; *text || !pad; pad = indent) {
		const size_t len = strcspn(text, "\n");

		printf("%*s%.*s\n", pad, "", (int)len, text);
		text += len + (text[len] == '\n');
	}
}

static int compare_numbers(const void *first, const void *second)
{
	const double a = *(const double *)first, b = *(const double *)second;

	return (a > b) - (a < b);
}

void sort_numbers(double *numbers, size_t count)
{
	qsort(numbers, count, sizeof(*numbers), compare_numbers);
}

const char *setting_value(const char *name)
{
	struct weft_setting_info setting = { .size = sizeof(setting) };

	for (unsigned int i = 0; !weft_setting_info(i, &setting); i++)
		if (!strcmp(setting.name, name))
			return setting.value;
	return NULL;
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int ms_until(double deadline)
{
	const double left = deadline - now();

	return left > 0 ? (int)(left * 1e3) + 1 : 0;
}

bool readable_by(int fd, double deadline)
{
	struct pollfd ready = { .fd = fd, .events = POLLIN };
	int count;

	do
		count = poll(&ready, 1, ms_until(deadline));
	while (count < 0 && errno == EINTR);
	return count > 0;
}

pid_t start_child(void)
{
	const pid_t parent = getpid();
	pid_t child;

	/*
	 * If SIGCHLD was inherited as ignored, waitpid() would get no status.
	 */
	signal(SIGCHLD, SIG_DFL);
	child = fork();
	if (child < 0)
		die("cannot start a process: %s; see 'ulimit -u'",
		    strerror(errno));
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	return 0;
}

int end_child(pid_t child, double deadline)
{
	int status = 0;

	while (!waitpid(child, &status, WNOHANG)) {
		if (now() > deadline) {
			/*
			 * Do not wait for it: a process that is stuck in a
			 * driver may never exit.
			 */
			kill(child, SIGKILL);
			return -1;
		}
		usleep(REAP_PAUSE_US);
	}
	return status;
}
