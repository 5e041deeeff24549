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
#include "mem/pages.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

/* UFFDIO_CONTINUE, which the build machine's headers may predate. */
struct continuation {
	struct uffdio_range range;
	uint64_t mode;
	int64_t mapped;
};

#define CONTINUE _IOWR(UFFDIO, 0x07, struct continuation)

static struct monitor {
	/* Guards starting and stopping. The thread never takes it. */
	pthread_mutex_t lock;
	unsigned int users;
	int fd;
	int stop;
	bool has_continue; /* Linux 5.13 */
	pthread_t thread;
	struct weft_undo undo;

	atomic_bool reading;
	atomic_bool appending;
	_Atomic uint64_t logged;
} monitor = { .lock = PTHREAD_MUTEX_INITIALIZER };

static struct log_entry {
	_Atomic uintptr_t start;
	_Atomic uintptr_t end;
	_Atomic enum weft_unmap_kind kind;
} unmap_log[WEFT_MONITOR_LOG_SIZE];

/*
 * Writers are serialised by a spin lock, since weft_report_unmap() may be
 * called from inside malloc. Readers take no lock: the store to @logged
 * publishes the entry, and pairs with the first load in weft_monitor_next().
 */
void weft_monitor_log(struct weft_range range, enum weft_unmap_kind kind)
{
	struct log_entry *entry;
	uint64_t at;

	if (range.start >= range.end)
		return;
	while (atomic_exchange(&monitor.appending, true))
		sched_yield();
	at = atomic_load(&monitor.logged);
	entry = &unmap_log[at % WEFT_MONITOR_LOG_SIZE];
	atomic_store(&entry->start, range.start);
	atomic_store(&entry->end, range.end);
	atomic_store(&entry->kind, kind);
	atomic_store(&monitor.logged, at + 1);
	atomic_store(&monitor.appending, false);
}

static void log_bytes(uintptr_t start, size_t len, enum weft_unmap_kind kind)
{
	const uintptr_t end = start + weft_min(len, UINTPTR_MAX - start);

	weft_monitor_log((struct weft_range){ start, end }, kind);
}

void weft_report_unmap(const void *start, size_t len)
{
	log_bytes((uintptr_t)start, len, WEFT_UNMAP_REPORTED);
}

static void log_event(const struct uffd_msg *event)
{
	if (event->event != UFFD_EVENT_REMAP) {
		log_bytes(event->arg.remove.start,
			  event->arg.remove.end - event->arg.remove.start,
			  event->event == UFFD_EVENT_REMOVE ? WEFT_UNMAP_PAGES
							    : WEFT_UNMAP_GONE);
		return;
	}
	log_bytes(event->arg.remap.from, event->arg.remap.len, WEFT_UNMAP_GONE);
	/*
	 * The watch moves along, and would hide from weft_monitor_check() that
	 * what was at the new address went without an event.
	 */
	log_bytes(event->arg.remap.to, event->arg.remap.len, WEFT_UNMAP_GONE);
}

static void read_events(void)
{
	struct uffd_msg event;

	/*
	 * The unmapping thread resumes as soon as we read its event, before the
	 * range is in the log. It could map and send from that address at once,
	 * so readers of the log first wait while @reading is set.
	 */
	atomic_store(&monitor.reading, true);
	while (read(monitor.fd, &event, sizeof(event)) == sizeof(event))
		log_event(&event);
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

static void await_logging(void)
{
	while (atomic_load(&monitor.reading))
		sched_yield();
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
	await_logging();
	return true;
}

static struct uffdio_range kernel_range(struct weft_range range)
{
	return (struct uffdio_range){ range.start, weft_range_len(range) };
}

/*
 * No ioctl just asks whether a range is watched. But those that fill pages fail
 * with ENOENT unless it is, before they look at any page, so the cost does not
 * grow with the length. These two then fail for another reason: private memory
 * has no page cache to continue from, and address zero cannot be copied from.
 * The copy is the slower, since it first allocates a page.
 */
static int try_to_fill(struct weft_range range)
{
	struct continuation continuation = { .range = kernel_range(range) };
	struct uffdio_copy copy = { .dst = range.start,
				    .len = weft_range_len(range) };

	if (monitor.has_continue)
		return ioctl(monitor.fd, CONTINUE, &continuation) ? errno : 0;
	return ioctl(monitor.fd, UFFDIO_COPY, &copy) ? errno : 0;
}

int weft_monitor_check(struct weft_range range)
{
	const int err = try_to_fill(range);

	if (err && err != ENOENT && err != EINVAL && err != EFAULT &&
	    err != EEXIST)
		return -EAGAIN;
	await_logging();
	return err == ENOENT ? -ENOENT : 0;
}

uint64_t weft_monitor_cursor(void)
{
	return atomic_load(&monitor.logged);
}

bool weft_monitor_next(uint64_t *cursor, struct weft_unmap *unmap)
{
	const struct log_entry *entry =
		&unmap_log[*cursor % WEFT_MONITOR_LOG_SIZE];
	uint64_t logged;

	if (*cursor == atomic_load(&monitor.logged))
		return false;
	unmap->range.start = atomic_load(&entry->start);
	unmap->range.end = atomic_load(&entry->end);
	unmap->kind = atomic_load(&entry->kind);
	/* If writers have wrapped around, the entry may be overwritten. */
	logged = atomic_load(&monitor.logged);
	if (logged - (*cursor)++ >= WEFT_MONITOR_LOG_SIZE) {
		*unmap = (struct weft_unmap){ WEFT_ALL_ADDRESSES,
					      WEFT_UNMAP_GONE };
		*cursor = logged;
	}
	return true;
}

/*
 * Write-protect mode with no page protected delivers the unmap events without
 * trapping any page fault.
 */
bool weft_monitor_watch(struct weft_range range)
{
	struct uffdio_register request = { .range = kernel_range(range),
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return !ioctl(monitor.fd, UFFDIO_REGISTER, &request);
}

bool weft_monitor_unwatch(struct weft_range range)
{
	struct uffdio_range request = kernel_range(range);

	return !ioctl(monitor.fd, UFFDIO_UNREGISTER, &request);
}

static void stop_thread(void *arg)
{
	(void)arg;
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
 * gained in Linux 6.10, and UFFDIO_CONTINUE. On older kernels the only sure
 * test is to try them.
 */
static int try_features(void)
{
	struct weft_range range;
	struct weft_pages page;
	int err = weft_pages_map(&page, (size_t)sysconf(_SC_PAGESIZE));

	if (err)
		return err;
	range.start = (uintptr_t)page.base;
	range.end = range.start + page.size;
	monitor.has_continue = true;
	if (try_to_fill(range) != ENOENT)
		monitor.has_continue = false;
	if (!weft_monitor_watch(range))
		err = weft_fail_errno("use userfaultfd's write-protect mode");
	else if (!weft_monitor_unwatch(range))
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

static bool enable_events(uint64_t more_features)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP |
			    UFFD_FEATURE_EVENT_REMOVE |
			    UFFD_FEATURE_EVENT_REMAP | more_features,
	};

	return !ioctl(monitor.fd, UFFDIO_API, &api);
}

static int open_userfaultfd(void)
{
	monitor.fd = new_descriptor(UFFD_USER_MODE_ONLY);
	if (monitor.fd < 0 && errno == EINVAL) /* before Linux 5.11 */
		monitor.fd = new_descriptor(0);
	if (monitor.fd < 0)
		return weft_fail_errno("use userfaultfd");
	weft_undo_push(&monitor.undo, weft_fd_close, &monitor.fd);
	/* From Linux 6.7, WP_ASYNC lets us watch files, and so static data. */
	if (!enable_events(UFFD_FEATURE_WP_ASYNC) && !enable_events(0))
		return weft_fail_errno("get unmap events from userfaultfd");
	return try_features();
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

int weft_monitor_join(void)
{
	int err = 0;

	pthread_mutex_lock(&monitor.lock);
	if (!monitor.users)
		err = start_monitor();
	if (!err)
		monitor.users++;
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
