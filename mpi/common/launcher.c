// SPDX-License-Identifier: BSD-3-Clause
/*
 * Ends this process when the daemon that launched it dies, so that it is not
 * left as an orphan. Open MPI notices a lost daemon on its own event thread,
 * which can be stuck. So a thread of ours polls a pidfd of the daemon, and
 * never calls into Open MPI or weft.
 */
#include "mpi/common/common.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define JOB_VARIABLE "PMIX_NAMESPACE"

/*
 * Open MPI's own exit cleans up more and takes about a second. Wait this long
 * for it before calling _exit().
 */
enum {
	GRACE_MS = 1500
};

static struct pollfd fds[2];
static struct pollfd *const stop = &fds[0];
static struct pollfd *const daemon_exit = &fds[1];
static pthread_t thread;
/*
 * The process that runs the thread, or zero. A forked child inherits this
 * variable, but not the thread.
 */
static pid_t watcher;

static FILE *open_proc(pid_t pid, const char *name)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
	return fopen(path, "re");
}

/*
 * Find the first entry of /proc/@pid/@name that starts with @prefix, or with
 * @whole that equals it. Return: the number after the prefix (0 if there is
 * none), or -1 if no entry matches.
 */
static long find_entry(pid_t pid, const char *name, int separator,
		       const char *prefix, bool whole)
{
	FILE *file = open_proc(pid, name);
	const size_t len = strlen(prefix);
	char *entry = NULL;
	size_t size = 0;
	long found = -1;

	while (file && found < 0 &&
	       getdelim(&entry, &size, separator, file) > 0)
		if (!strncmp(entry, prefix, len + whole))
			found = strtol(entry + len, NULL, 10);
	free(entry);
	if (file)
		fclose(file);
	return found;
}

/* The nearest ancestor that was not itself started as part of our job. */
static pid_t find_daemon(void)
{
	const char *job = getenv(JOB_VARIABLE);
	char entry[300];
	pid_t pid = getpid();

	snprintf(entry, sizeof(entry), JOB_VARIABLE "=%s", job ? job : "");
	while (pid > 0 && find_entry(pid, "environ", '\0', entry, true) >= 0)
		pid = (pid_t)find_entry(pid, "status", '\n', "PPid:", false);
	/* The search ends at ourselves if no launcher started this program. */
	return pid == getpid() ? 0 : pid;
}

static void *watch_daemon(void *arg)
{
	(void)arg;
	pthread_setname_np(pthread_self(), "weft-launcher");
	while (poll(fds, 2, -1) <= 0)
		;
	if (!stop->revents && poll(stop, 1, GRACE_MS) <= 0)
		_exit(1);
	return NULL;
}

static void close_descriptors(void)
{
	for (size_t i = 0; i < 2; i++)
		if (fds[i].fd >= 0)
			close(fds[i].fd);
}

void weft_mpi_watch_launcher(void)
{
	const pid_t daemon = find_daemon();

	if (daemon <= 0)
		return;
	*stop = (struct pollfd){ eventfd(0, EFD_CLOEXEC), POLLIN, 0 };
	*daemon_exit = (struct pollfd){ (int)syscall(SYS_pidfd_open, daemon, 0),
					POLLIN, 0 };
	if (stop->fd >= 0 && daemon_exit->fd >= 0 &&
	    !weft_mpi_start_thread(&thread, watch_daemon))
		watcher = getpid();
	else
		close_descriptors();
}

void weft_mpi_unwatch_launcher(void)
{
	if (watcher != getpid())
		return;
	watcher = 0;
	eventfd_write(stop->fd, 1);
	pthread_join(thread, NULL);
	close_descriptors();
}
