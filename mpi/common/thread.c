// SPDX-License-Identifier: BSD-3-Clause
/* Starting the components' own threads, and pausing one. */
#include "mpi/common/common.h"

#include <signal.h>
#include <time.h>

int weft_mpi_start_thread(pthread_t *thread, void *(*run)(void *unused))
{
	static const int faults[] = { SIGSEGV, SIGBUS,	SIGFPE,
				      SIGILL,  SIGTRAP, SIGSYS };
	sigset_t all, before;
	int err;

	/* As for the library's threads: a blocked fault skips its handler. */
	sigfillset(&all);
	for (size_t i = 0; i < sizeof(faults) / sizeof(*faults); i++)
		sigdelset(&all, faults[i]);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(thread, NULL, run, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err;
}

void weft_mpi_cond_wait(pthread_cond_t *cond, pthread_mutex_t *lock,
			int timeout_ms)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_nsec += timeout_ms * 1000000L;
	until.tv_sec += until.tv_nsec / 1000000000L;
	until.tv_nsec %= 1000000000L;
	pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &until);
}
