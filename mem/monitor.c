// SPDX-License-Identifier: BSD-3-Clause
/*
 * The unmap monitor. The kernel blocks a thread that unmaps watched memory
 * until the monitor thread has read the event. The blocked thread may hold
 * malloc's lock, so the monitor thread must never allocate.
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

	/*
	 * The ranges known to be registered with userfaultfd. The unmaps in the
	 * log before @cursor have been removed from them.
	 */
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

/*
 * Writers are serialised by a spin lock, since weft_report_unmap() may be
 * called from inside malloc. Readers take no lock: the store to @logged
 * publishes the entry, and pairs with the first load in weft_monitor_next().
 */
static void log_unmap(uintptr_t start, uintptr_t end)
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
	log_unmap((uintptr_t)start, (uintptr_t)start + len);
}

static void read_events(void)
{
	struct uffd_msg event;

	/*
	 * The unmapping thread resumes as soon as we read its event, before the
	 * range is in the log. It could map and send from that address at once,
	 * so weft_monitor_sync() waits while @reading is set.
	 */
	atomic_store(&monitor.reading, true);
	while (read(monitor.fd, &event, sizeof(event)) == sizeof(event)) {
		if (event.event == UFFD_EVENT_REMAP)
			log_unmap(event.arg.remap.from,
				  event.arg.remap.from + event.arg.remap.len);
		else
			log_unmap(event.arg.remove.start, event.arg.remove.end);
	}
	atomic_store(&monitor.reading, false);
}

static void *monitor_main(void *arg)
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
	 * Close the userfaultfd here, not after the join. An exiting thread
	 * frees memory, and if that is watched it would wait for ever for its
	 * own event to be read. Close it by dup3(), since weft_fd_close() takes
	 * the fork lock: a fork() that holds it may be waiting for malloc's
	 * lock, held by a thread that is blocked on an unmap event.
	 */
	dup3(monitor.stop, monitor.fd, O_CLOEXEC);
	return NULL;
}

bool weft_monitor_sync(void)
{
	struct uffdio_zeropage nothing = { 0 };

	/*
	 * Another thread's munmap() frees the address before we have read its
	 * event, so the address may already be in use again. While any such
	 * event is unread the kernel fails this ioctl with EAGAIN. Otherwise it
	 * rejects the empty range with EINVAL.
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
	/* If writers have wrapped around, the entry may be overwritten. */
	logged = atomic_load(&monitor.logged);
	if (logged - (*cursor)++ >= LOG_SIZE) {
		*range = (struct weft_range){ 0, UINTPTR_MAX };
		*cursor = logged;
	}
	return true;
}

/* If the table is full, the range is just registered again when next needed. */
static void add_watched(struct weft_range range)
{
	if (range.start < range.end && monitor.watched_count < MAX_WATCHED)
		monitor.watched[monitor.watched_count++] = range;
}

static void remove_watched(struct weft_range gone)
{
	for (size_t i = 0; i < monitor.watched_count;) {
		const struct weft_range range = monitor.watched[i];

		if (!weft_range_overlaps(range, gone)) {
			i++;
			continue;
		}
		monitor.watched[i] = monitor.watched[--monitor.watched_count];
		add_watched((struct weft_range){ range.start, gone.start });
		add_watched((struct weft_range){ gone.end, range.end });
	}
}

static void apply_unmap_log(void)
{
	struct weft_range gone;

	while (weft_monitor_next(&monitor.cursor, &gone))
		remove_watched(gone);
}

static bool is_watched(struct weft_range range)
{
	for (size_t i = 0; i < monitor.watched_count; i++)
		if (weft_range_covers(monitor.watched[i], range))
			return true;
	return false;
}

/*
 * Register the whole mappings that @range touches. Registering part of one
 * would split its VMA, which breaks mremap() and counts against
 * vm.max_map_count. Write-protect mode with no page protected delivers the
 * unmap events without trapping any page fault.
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
	 * Between our reading of the maps and the ioctl, another thread may
	 * have unmapped or replaced other parts of @whole, which would then not
	 * be registered. Check and register again. If that fails, record only
	 * the caller's own range, which cannot have changed.
	 */
	if (!weft_maps_anonymous(whole, &after) ||
	    ioctl(monitor.fd, UFFDIO_REGISTER, &request))
		whole = range;
	remove_watched(whole);
	add_watched(whole);
	return true;
}

bool weft_monitor_watch(struct weft_range range)
{
	bool watched;

	pthread_mutex_lock(&monitor.lock);
	apply_unmap_log();
	watched = is_watched(range) || start_watching(range);
	pthread_mutex_unlock(&monitor.lock);
	return watched;
}

/*
 * Unregister explicitly. Closing the userfaultfd is not enough if a raw
 * clone(), which runs no fork handlers, has left a copy in a child: unmaps
 * would then block with nobody to read their events.
 */
static void stop_thread(void *arg)
{
	(void)arg;
	apply_unmap_log();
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

/*
 * Registered at load time: even if the monitor never starts, a fork can happen
 * while another thread holds @lock or @appending.
 */
__attribute__((constructor)) static void register_fork_handler(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

/*
 * Check that the kernel has userfaultfd's write-protect mode, which aarch64
 * gained in Linux 6.10. On older kernels the only sure test is to try it.
 */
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
		/*
		 * Leak the page: unmapping it would block, with no reader yet.
		 */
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

static int start_monitor(void)
{
	int err = open_userfaultfd();

	if (!err)
		err = weft_eventfd_open(&monitor.stop, &monitor.undo);
	if (!err)
		err = weft_thread_start(&monitor.thread, "weft-monitor",
					monitor_main, NULL);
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
		err = start_monitor();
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
