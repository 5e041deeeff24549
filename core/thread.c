// SPDX-License-Identifier: BSD-3-Clause
/* Starting the library's own threads. */
#include "core/thread.h"

#include <signal.h>
#include <string.h>

#include "core/log.h"

int weft_thread_start(pthread_t *thread, const char *name,
		      void *(*run)(void *arg), void *arg)
{
	sigset_t all, before;
	int err;

	sigfillset(&all);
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
