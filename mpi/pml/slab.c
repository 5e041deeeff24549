// SPDX-License-Identifier: BSD-3-Clause
/* Keeping idle slabs for a while, and unmapping them on a thread. */
#include "mpi/pml/slab.h"

#include <sys/mman.h>

#include "mpi/common/common.h"

enum {
	IDLE_MS = 1000,
	/* The thread may share a core with the rank, so its steps are short. */
	STEP_SLABS = 2,
	STEP_PAUSE_MS = 1,
};

struct idle_slab {
	struct idle_slab *next;
};

_Static_assert(sizeof(struct idle_slab) <= WEFT_PML_SLAB_HEADER, "promised");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t stop_signal = PTHREAD_COND_INITIALIZER;
static struct idle_slab *idle;
static bool in_use; /* a slab was got or put since the thread last looked */

/* It runs only while there are idle slabs. */
static pthread_t thread;
static enum {
	ABSENT,
	RUNNING,
	STOPPING,
	ENDED, /* and yet to be joined */
} thread_state;

/* With the lock, which it releases meanwhile. */
static void unmap_one(void)
{
	struct idle_slab *slab = idle;

	idle = slab->next;
	pthread_mutex_unlock(&lock);
	munmap(slab, WEFT_PML_SLAB_BYTES);
	pthread_mutex_lock(&lock);
}

static void *unmap_when_idle(void *unused)
{
	pthread_mutex_lock(&lock);
	while (idle && thread_state == RUNNING) {
		const int pause_ms = in_use ? IDLE_MS : STEP_PAUSE_MS;

		in_use = false;
		weft_mpi_cond_wait(&stop_signal, &lock, pause_ms);
		for (int i = 0; i < STEP_SLABS && idle && !in_use; i++)
			unmap_one();
	}
	thread_state = ENDED;
	pthread_mutex_unlock(&lock);
	return unused;
}

void *weft_pml_slab_get(void)
{
	struct idle_slab *slab;

	pthread_mutex_lock(&lock);
	in_use = true;
	slab = idle;
	if (slab)
		idle = slab->next;
	pthread_mutex_unlock(&lock);
	if (!slab)
		slab = mmap(NULL, WEFT_PML_SLAB_BYTES, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	return slab == MAP_FAILED ? NULL : slab;
}

void weft_pml_slab_put(void *memory)
{
	struct idle_slab *slab = memory;

	pthread_mutex_lock(&lock);
	in_use = true;
	slab->next = idle;
	idle = slab;
	if (thread_state == ENDED)
		pthread_join(thread, NULL);
	if (thread_state != RUNNING)
		thread_state = weft_mpi_start_thread(&thread, unmap_when_idle)
				       ? ABSENT
				       : RUNNING;
	if (thread_state == ABSENT)
		unmap_one();
	pthread_mutex_unlock(&lock);
}

void weft_pml_slabs_unmap(void)
{
	pthread_mutex_lock(&lock);
	if (thread_state != ABSENT) {
		thread_state = STOPPING;
		pthread_cond_signal(&stop_signal);
		pthread_mutex_unlock(&lock);
		pthread_join(thread, NULL);
		pthread_mutex_lock(&lock);
		thread_state = ABSENT;
	}
	while (idle)
		unmap_one();
	pthread_mutex_unlock(&lock);
}
