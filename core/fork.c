// SPDX-License-Identifier: BSD-3-Clause
/* The process's fork handlers. */
#include "core/fork.h"

#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

/* The default of fs.nr_open. Untouched pages of the bitmap use no memory. */
enum {
	MAX_FDS = 1 << 20
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list hooks = { &hooks, &hooks };
static uint64_t private_fds[MAX_FDS / 64];
static int highest_fd = -1;

static uint64_t bit(int fd)
{
	return UINT64_C(1) << (fd % 64);
}

static void set_private(int fd, bool private)
{
	if (fd < 0 || fd >= MAX_FDS)
		return;
	if (private)
		private_fds[fd / 64] |= bit(fd);
	else
		private_fds[fd / 64] &= ~bit(fd);
	if (fd > highest_fd)
		highest_fd = fd;
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

static void before(void)
{
	take_lock();
	weft_list_for_each_entry(struct weft_fork_hook, hook, &hooks, node)
		if (hook->before)
			hook->before(hook);
}

static void in_child(void)
{
	for (int fd = 0; fd <= highest_fd; fd++) {
		if (private_fds[fd / 64] & bit(fd))
			close(fd);
		set_private(fd, false);
	}
	weft_list_for_each_entry(struct weft_fork_hook, hook, &hooks, node) {
		weft_list_remove(&hook->node);
		hook->in_child(hook);
	}
	drop_lock();
}

/* The C library drops these handlers again if weft is unloaded. */
static void install(void)
{
	pthread_atfork(before, drop_lock, in_child);
}

void weft_fork_hold(void)
{
	pthread_once(&once, install);
	take_lock();
}

int weft_fork_release(int private_fd)
{
	set_private(private_fd, true);
	drop_lock();
	return private_fd;
}

void weft_fork_hook_add(struct weft_fork_hook *hook)
{
	weft_fork_hold();
	weft_list_append(&hooks, &hook->node);
	drop_lock();
}

void weft_fork_hook_remove(void *arg)
{
	struct weft_fork_hook *hook = arg;

	take_lock();
	weft_list_remove(&hook->node);
	drop_lock();
}

void weft_fd_forget(int fd)
{
	take_lock();
	set_private(fd, false);
	drop_lock();
}

void weft_fd_close(void *arg)
{
	int *fd = arg;

	if (*fd < 0)
		return;
	take_lock();
	set_private(*fd, false);
	close(*fd);
	drop_lock();
	*fd = -1;
}
