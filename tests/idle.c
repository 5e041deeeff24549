// SPDX-License-Identifier: BSD-3-Clause
/* Counting what a blocked process does. */
#include "tests/idle.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <time.h>

#include "tests/tasks.h"

/*
 * The busiest healthy case has three waiting threads and a provider with no
 * wait descriptor, which is polled each millisecond: about 1,300 wake-ups and
 * 4,000 clock reads. A spin reads the clock hundreds of times a millisecond.
 */
enum {
	WAKE_UPS_PER_SECOND = 2000,
	CLOCK_READS_PER_SECOND = 12000,
};

static _Atomic int64_t clock_reads;

/* In front of the C library's, for every library in the process. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	static __typeof__(clock_gettime) *_Atomic real;

	if (!real)
		real = dlsym(RTLD_NEXT, "clock_gettime");
	atomic_fetch_add_explicit(&clock_reads, 1, memory_order_relaxed);
	return real(clock, time);
}

struct activity activity_so_far(void)
{
	struct timespec now;
	struct rusage usage;

	clock_gettime(CLOCK_MONOTONIC, &now);
	getrusage(RUSAGE_SELF, &usage);
	return (struct activity){ now.tv_sec * 1000 + now.tv_nsec / 1000000,
				  usage.ru_nvcsw, clock_reads };
}

bool stays_idle(struct activity start)
{
	struct activity end;
	long long ms, wake_ups, reads;

	sleep(1);
	end = activity_so_far();
	task_await_all_asleep(getpid());
	ms = end.ms - start.ms;
	wake_ups = end.wake_ups - start.wake_ups;
	reads = end.clock_reads - start.clock_reads;
	printf("blocked for %lld ms: %lld wake-ups, %lld clock reads\n", ms,
	       wake_ups, reads);
	fflush(stdout);
	return 1000 * wake_ups <= WAKE_UPS_PER_SECOND * ms &&
	       1000 * reads <= CLOCK_READS_PER_SECOND * ms;
}
