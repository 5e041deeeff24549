// SPDX-License-Identifier: BSD-3-Clause
/*
 * The unmap monitor. A thread that unmaps watched memory sleeps until the
 * event is read, perhaps inside malloc, so the reader never allocates.
 */
#include "mem/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weft.h>

#include "core/fork.h"
#include "core/log.h"
#include "core/thread.h"
#include "core/watch.h"
#include "mem/maps.h"
#include "mem/pages.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

enum {
	LOG_SIZE = 1024,
	MAX_WATCHED = 512
};

static struct monitor {
	/* Guards all but the log. The thread never takes it. */
	pthread_mutex_t lock;
	unsigned int users;
	int fd;
	int stop;
	pthread_t thread;
	struct weft_undo undo;

	/* Whole mappings known to be watched, up to this place in the log. */
	struct weft_range watched[MAX_WATCHED];
	size_t watched_count;
	uint64_t cursor;

	atomic_bool reading;
	atomic_bool appending;
	_Atomic uint64_t logged;
	struct {
		_Atomic uintptr_t start;
		_Atomic uintptr_t end;
	} log[LOG_SIZE];
} monitor = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* A caller may be inside malloc, so this spins for its turn. */
static void append(uintptr_t start, uintptr_t end)
{
	uint64_t at;

	while (atomic_exchange(&monitor.appending, true))
		sched_yield();
	at = atomic_load(&monitor.logged);
	atomic_store(&monitor.log[at % LOG_SIZE].start, start);
	atomic_store(&monitor.log[at % LOG_SIZE].end, end);
	atomic_store(&monitor.logged, at + 1);
	atomic_store(&monitor.appending, false);
}

void weft_report_unmap(const void *start, size_t len)
{
	append((uintptr_t)start, (uintptr_t)start + len);
}

static void read_events(void)
{
	struct uffd_msg event;

	/* The unmapper resumes on the read, before the range is in the log. */
	atomic_store(&monitor.reading, true);
	while (read(monitor.fd, &event, sizeof(event)) == sizeof(event)) {
		if (event.event == UFFD_EVENT_REMAP)
			append(event.arg.remap.from,
			       event.arg.remap.from + event.arg.remap.len);
		else
			append(event.arg.remove.start, event.arg.remove.end);
	}
	atomic_store(&monitor.reading, false);
}

static void *run(void *arg)
{
	struct pollfd fds[] = {
		{ .fd = monitor.fd, .events = POLLIN },
		{ .fd = monitor.stop, .events = POLLIN },
	};

	(void)arg;
	while (!fds[1].revents)
		if (poll(fds, WEFT_COUNT(fds), -1) > 0)
			read_events();
	/*
	 * Let go here, not after the join: a thread that ends frees memory,
	 * and would wait for ever to have that event read. weft_fd_close()
	 * would wait for a fork, which may be waiting for such a thread.
	 */
	dup3(monitor.stop, monitor.fd, O_CLOEXEC);
	return NULL;
}

bool weft_monitor_settle(void)
{
	struct uffdio_zeropage nothing = { 0 };

	/*
	 * An address can be mapped anew before its unmap event is read. The
	 * kernel answers EAGAIN for just that time, and else rejects the call.
	 */
	if (ioctl(monitor.fd, UFFDIO_ZEROPAGE, &nothing) && errno == EAGAIN)
		return false;
	while (atomic_load(&monitor.reading))
		sched_yield();
	return true;
}

bool weft_monitor_next(uint64_t *cursor, struct weft_range *range)
{
	uint64_t logged;

	if (*cursor == atomic_load(&monitor.logged))
		return false;
	range->start = atomic_load(&monitor.log[*cursor % LOG_SIZE].start);
	range->end = atomic_load(&monitor.log[*cursor % LOG_SIZE].end);
	logged = atomic_load(&monitor.logged);
	if (logged - (*cursor)++ >= LOG_SIZE) {
		*range = (struct weft_range){ 0, UINTPTR_MAX };
		*cursor = logged;
	}
	return true;
}

/* Forgetting a range is safe: it is looked up again when next needed. */
static void remember(struct weft_range range)
{
	if (range.start < range.end && monitor.watched_count < MAX_WATCHED)
		monitor.watched[monitor.watched_count++] = range;
}

static void forget(struct weft_range gone)
{
	for (size_t i = 0; i < monitor.watched_count;) {
		const struct weft_range range = monitor.watched[i];

		if (!weft_range_overlaps(range, gone)) {
			i++;
			continue;
		}
		monitor.watched[i] = monitor.watched[--monitor.watched_count];
		remember((struct weft_range){ range.start, gone.start });
		remember((struct weft_range){ gone.end, range.end });
	}
}

static void catch_up(void)
{
	struct weft_range gone;

	while (weft_monitor_next(&monitor.cursor, &gone))
		forget(gone);
}

static bool is_watched(struct weft_range range)
{
	for (size_t i = 0; i < monitor.watched_count; i++)
		if (weft_range_covers(monitor.watched[i], range))
			return true;
	return false;
}

/*
 * Watching part of a mapping would split it, which breaks mremap() and eats
 * into the process's limit on mappings. Write-protect mode with nothing
 * protected gives the events without trapping any page fault.
 */
static bool start_watching(struct weft_range range)
{
	struct uffdio_register request = { .mode = UFFDIO_REGISTER_MODE_WP };
	struct weft_range whole, after;

	if (!weft_maps_anonymous(range, &whole))
		return false;
	request.range.start = whole.start;
	request.range.len = whole.end - whole.start;
	if (ioctl(monitor.fd, UFFDIO_REGISTER, &request))
		return false;
	/*
	 * The caller's own range cannot have changed meanwhile, but another
	 * thread may have replaced the rest, or left a hole to fill later.
	 */
	if (!weft_maps_anonymous(whole, &after) ||
	    ioctl(monitor.fd, UFFDIO_REGISTER, &request))
		whole = range;
	forget(whole);
	remember(whole);
	return true;
}

bool weft_monitor_watch(struct weft_range range)
{
	bool watched;

	pthread_mutex_lock(&monitor.lock);
	catch_up();
	watched = is_watched(range) || start_watching(range);
	pthread_mutex_unlock(&monitor.lock);
	return watched;
}

/* Closing would do, unless a raw clone() has left a copy of the descriptor. */
static void stop_thread(void *arg)
{
	(void)arg;
	catch_up();
	while (monitor.watched_count) {
		const struct weft_range range =
			monitor.watched[--monitor.watched_count];
		struct uffdio_range request = { range.start,
						range.end - range.start };

		ioctl(monitor.fd, UFFDIO_UNREGISTER, &request);
	}
	weft_eventfd_signal(monitor.stop);
	pthread_join(monitor.thread, NULL);
}

/* The child has no thread and no watched memory, and its descriptors close. */
static void reset_in_child(void)
{
	monitor = (struct monitor){ .lock = PTHREAD_MUTEX_INITIALIZER };
}

/* From the start: a fork may find the lock, or the turn to append, taken. */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

/* On aarch64 it came with Linux 6.10. Only trying tells, on older kernels. */
static int try_write_protect_mode(void)
{
	struct uffdio_register request = { .mode = UFFDIO_REGISTER_MODE_WP };
	struct weft_pages page;
	int err = weft_pages_map(&page, (size_t)sysconf(_SC_PAGESIZE));

	if (err)
		return err;
	request.range =
		(struct uffdio_range){ (uintptr_t)page.base, page.size };
	if (ioctl(monitor.fd, UFFDIO_REGISTER, &request))
		err = weft_fail_errno("use userfaultfd's write-protect mode");
	else if (ioctl(monitor.fd, UFFDIO_UNREGISTER, &request.range))
		/* Keep the page: nobody would read the event of its unmap. */
		return weft_fail_errno("end a watch of userfaultfd");
	weft_pages_unmap(&page);
	return err;
}

static int new_descriptor(int flags)
{
	return weft_fd_private(
		(int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | flags));
}

static int open_userfaultfd(void)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP |
			    UFFD_FEATURE_EVENT_REMOVE |
			    UFFD_FEATURE_EVENT_REMAP,
	};

	monitor.fd = new_descriptor(UFFD_USER_MODE_ONLY);
	if (monitor.fd < 0 && errno == EINVAL) /* before Linux 5.11 */
		monitor.fd = new_descriptor(0);
	if (monitor.fd < 0)
		return weft_fail_errno("use userfaultfd");
	weft_undo_push(&monitor.undo, weft_fd_close, &monitor.fd);
	if (ioctl(monitor.fd, UFFDIO_API, &api))
		return weft_fail_errno("get unmap events from userfaultfd");
	return try_write_protect_mode();
}

static int start(void)
{
	int err = open_userfaultfd();

	if (!err)
		err = weft_eventfd_open(&monitor.stop, &monitor.undo);
	if (!err)
		err = weft_thread_start(&monitor.thread, "weft-monitor", run,
					NULL);
	if (err)
		weft_undo_to(&monitor.undo, 0);
	else
		weft_undo_push(&monitor.undo, stop_thread, NULL);
	return err;
}

int weft_monitor_join(uint64_t *cursor)
{
	int err = 0;

	pthread_mutex_lock(&monitor.lock);
	if (!monitor.users)
		err = start();
	if (!err)
		monitor.users++;
	*cursor = atomic_load(&monitor.logged);
	pthread_mutex_unlock(&monitor.lock);
	return err;
}

void weft_monitor_leave(void)
{
	pthread_mutex_lock(&monitor.lock);
	if (!--monitor.users)
		weft_undo_to(&monitor.undo, 0);
	pthread_mutex_unlock(&monitor.lock);
}
