// SPDX-License-Identifier: BSD-3-Clause
/* A private descriptor stays out of a child, whenever another thread forks. */
#include "core/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/unit.h"

static pthread_t forker;
static atomic_bool forked, fork_at_close;
static int subject, status;

static void *fork_and_look(void *arg)
{
	const pid_t child = fork();

	if (!child)
		_exit(fcntl(subject, F_GETFD) >= 0);
	forked = true;
	while (waitpid(child, &status, 0) < 0 && errno == EINTR)
		;
	return arg;
}

/* A fork that is rightly held up does not come, so the wait has an end. */
static int invite_fork(int fd)
{
	subject = fd;
	status = -1;
	forked = false;
	require(!pthread_create(&forker, NULL, fork_and_look, NULL));
	for (int tries = 0; tries < 100 && !forked; tries++)
		usleep(1000);
	return fd;
}

static void assert_child_lacked_it(void)
{
	pthread_join(forker, NULL);
	assert_int_equal(status, 0);
}

/* Stands in for libc's, to stretch the moment before a descriptor goes. */
int close(int fd)
{
	if (atomic_exchange(&fork_at_close, false))
		invite_fork(fd);
	return (int)syscall(SYS_close, fd);
}

static void as_it_opens(void **state UNUSED)
{
	int fd = weft_fd_private(invite_fork(eventfd(0, 0)));

	assert_true(fd >= 0);
	assert_child_lacked_it();
	weft_fd_close(&fd);
}

static void as_it_closes(void **state UNUSED)
{
	int fd = weft_fd_private(eventfd(0, 0));

	fork_at_close = true;
	weft_fd_close(&fd);
	require(!fork_at_close);
	assert_child_lacked_it();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(as_it_opens),
		cmocka_unit_test(as_it_closes),
	};

	return cmocka_run_group_tests_name("fork", tests, NULL, NULL);
}
