// SPDX-License-Identifier: BSD-3-Clause
/* Both ends of the socket over which weft-info asks a worker for its report. */
#include <dirent.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/socket.h"
#include "net/worker/worker.h"

#define SERVICE WEFT_STATUS_SERVICE
#define SOCKET_NAME "@weft/" SERVICE "/"

enum {
	ANSWER_TIMEOUT_MS = 5000
};

/* One datagram, so that a reader who stalls cannot stall the worker. */
static void on_request(struct weft_watch *watch)
{
	struct weft_worker *worker =
		weft_container(watch, struct weft_worker, status.watch);
	int fd = weft_socket_accept(&worker->status.listener);
	struct weft_text text = { NULL, WEFT_REPORT_MAX, 0 };

	if (fd < 0)
		return;
	text.data = worker->transport.ctx.env->alloc(text.size);
	if (text.data) {
		weft_report_waits(worker, &text);
		send(fd, text.data, text.len, MSG_NOSIGNAL);
		worker->transport.ctx.env->free(text.data);
	}
	weft_fd_close(&fd);
}

int weft_status_open(struct weft_worker *worker)
{
	struct weft_context *ctx = &worker->transport.ctx;
	const int err = weft_socket_listen(&worker->status.listener, SERVICE,
					   ctx->id, &ctx->undo);

	if (err)
		return err;
	worker->status.watch.ready = on_request;
	return weft_watch_control(&ctx->watcher, worker->status.listener.fd,
				  &worker->status.watch);
}

static bool holds_socket(DIR *fds, const char *inode)
{
	char wanted[48], target[48];

	snprintf(wanted, sizeof(wanted), "socket:[%s]", inode);
	rewinddir(fds);
	for (const struct dirent *entry; (entry = readdir(fds));) {
		const ssize_t len = readlinkat(dirfd(fds), entry->d_name,
					       target, sizeof(target));

		if (len == (ssize_t)strlen(wanted) &&
		    !memcmp(target, wanted, (size_t)len))
			return true;
	}
	return false;
}

static bool wait_for_answer(struct pollfd *socket)
{
	const uint64_t end = weft_system_now() + ANSWER_TIMEOUT_MS * WEFT_MS;
	int ready;

	do
		ready = poll(
			socket, 1,
			(int)(weft_until(end, weft_system_now()) / WEFT_MS));
	while (ready < 0 && errno == EINTR);
	return ready > 0;
}

static int relay(uint64_t id, int out)
{
	struct pollfd ready = { weft_socket_connect(SERVICE, id), POLLIN, 0 };
	char *report;
	ssize_t len = 0;
	int err = 0;

	if (ready.fd < 0)
		return ready.fd;
	report = malloc(WEFT_REPORT_MAX);
	if (report && wait_for_answer(&ready))
		len = recv(ready.fd, report, WEFT_REPORT_MAX, 0);
	if (len <= 0)
		err = weft_fail(-ETIMEDOUT, "its worker does not answer; if it "
					    "is stopped, send it SIGCONT");
	else if (weft_write_all(out, report, (size_t)len))
		err = weft_fail_errno("write the report");
	free(report);
	weft_fd_close(&ready.fd);
	return err;
}

/* A socket's name holds a worker's id, and its inode ties it to a process. */
static int relay_all(FILE *sockets, DIR *fds, int out)
{
	int err = weft_fail(-ESRCH, "it has no weft worker; give the process "
				    "id of a rank, not of the launcher");
	char line[256], flags[16], inode[24], name[128];

	while (fgets(line, sizeof(line), sockets)) {
		if (sscanf(line, "%*s %*s %*s %15s %*s %*s %23s %127s", flags,
			   inode, name) != 3 ||
		    strncmp(name, SOCKET_NAME, strlen(SOCKET_NAME)) != 0 ||
		    !strtoul(flags, NULL, 16) /* not listening */ ||
		    !holds_socket(fds, inode))
			continue;
		err = relay(strtoull(name + strlen(SOCKET_NAME), NULL, 16),
			    out);
		if (err)
			break;
	}
	return err;
}

int weft_process_dump(pid_t pid, int fd)
{
	char path[48];
	FILE *sockets;
	DIR *fds;
	int err;

	snprintf(path, sizeof(path), "/proc/%d/fd", (int)pid);
	fds = opendir(path);
	snprintf(path, sizeof(path), "/proc/%d/net/unix", (int)pid);
	sockets = fds ? fopen(path, "re") : NULL;
	if (sockets) {
		err = relay_all(sockets, fds, fd);
		fclose(sockets);
	} else {
		err = weft_fail(-errno,
				"%s; give the id of a running process "
				"of your own",
				strerror(errno));
	}
	if (fds)
		closedir(fds);
	if (err)
		return weft_fail(err, "cannot ask process %d: %s", (int)pid,
				 weft_last_error());
	return 0;
}
