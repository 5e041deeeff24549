// SPDX-License-Identifier: BSD-3-Clause
/*
 * No orphans. Open MPI hears of a lost daemon on its own event thread, which
 * can be stuck, so a thread of ours waits on the daemon and calls nothing.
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

/* Open MPI's own, tidier exit takes a second, and gets the first chance. */
enum {
	GRACE_MS = 1500
};

static struct pollfd fds[2];
static struct pollfd *const stop = &fds[0];
static struct pollfd *const daemon_exit = &fds[1];
static pthread_t thread;
static pid_t watcher; /* zero if none; a forked child has no thread */

static FILE *open_proc(pid_t pid, const char *name)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
	return fopen(path, "re");
}

/* Return: the number after @prefix in its first entry, or -1 if none. */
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
	/* Ourselves, in a program that no launcher started. */
	return pid == getpid() ? 0 : pid;
}

static void *watch(void *arg)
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
	sigset_t all, before;

	if (daemon <= 0)
		return;
	*stop = (struct pollfd){ eventfd(0, EFD_CLOEXEC), POLLIN, 0 };
	*daemon_exit = (struct pollfd){ (int)syscall(SYS_pidfd_open, daemon, 0),
					POLLIN, 0 };
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (stop->fd >= 0 && daemon_exit->fd >= 0 &&
	    !pthread_create(&thread, NULL, watch, NULL))
		watcher = getpid();
	else
		close_descriptors();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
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
