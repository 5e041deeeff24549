/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting the library's own threads. */
#ifndef WEFT_CORE_THREAD_H
#define WEFT_CORE_THREAD_H

#include <pthread.h>

/*
 * Start a thread that blocks all signals, which belong to the program, except
 * those of its own faults.
 */
int weft_thread_start(pthread_t *thread, const char *name,
		      void *(*run)(void *arg), void *arg);

/* Let the calling thread preempt a busy one sooner, where the kernel can. */
void weft_thread_ask_for_short_slices(void);

#endif
