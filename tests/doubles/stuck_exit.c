// SPDX-License-Identifier: BSD-3-Clause
/*
 * Preloaded into a rank. Open MPI's event thread ends the process when the
 * daemon is lost; here it blocks instead, as it does when it makes a call to
 * the daemon that is gone. So only weft's watch on the launcher can end it.
 */
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void block_unless_ours(void)
{
	char name[16] = "";

	pthread_getname_np(pthread_self(), name, sizeof(name));
	if (gettid() != getpid() && strncmp(name, "weft", 4) != 0)
		for (;;)
			pause();
}

void _exit(int status)
{
	block_unless_ours();
	for (;;)
		syscall(SYS_exit_group, status);
}

/*
 * A rank must end within 3 s of its daemon. Timing that would depend on the
 * machine's load, so a grace period of over 2 s is made to last for ever.
 */
int poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	const struct timespec timeout = { timeout_ms / 1000,
					  timeout_ms % 1000 * 1000000L };
	char name[16] = "";

	pthread_getname_np(pthread_self(), name, sizeof(name));
	if (timeout_ms > 2000 && !strcmp(name, "weft-launcher"))
		timeout_ms = -1;
	return ppoll(fds, count, timeout_ms < 0 ? NULL : &timeout, NULL);
}
