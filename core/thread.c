// SPDX-License-Identifier: BSD-3-Clause
/* Starting the library's own threads. */
#include "core/thread.h"

#include <signal.h>
#include <string.h>

#include "core/log.h"

/*
 * These go to the thread that caused them. If it blocks them, the kernel kills
 * the process and runs no handler. But our threads touch the program's buffers,
 * whose faults a checkpointer or a garbage collector may catch and mend.
 */
static const int faults[] = {
	SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS
};

int weft_thread_start(pthread_t *thread, const char *name,
		      void *(*run)(void *arg), void *arg)
{
	sigset_t all, before;
	int err;

	sigfillset(&all);
	for (size_t i = 0; i < sizeof(faults) / sizeof(*faults); i++)
		sigdelset(&all, faults[i]);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err)
		return weft_fail(-err,
				 "cannot start thread %s: %s; raise "
				 "'ulimit -u' if it is too low",
				 name, strerror(err));
	pthread_setname_np(*thread, name);
	return 0;
}
