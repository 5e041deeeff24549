// SPDX-License-Identifier: BSD-3-Clause
/*
 * Preloaded into a rank. Open MPI's event thread ends the process when the
 * daemon is lost; here it blocks instead, as it does when it makes a call to
 * the daemon that is gone.
 */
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
