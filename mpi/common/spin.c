// SPDX-License-Identifier: BSD-3-Clause
/*
 * How long a wait spins. A rank with a core to itself gains nothing by sleeping
 * early, and pays some 50 us to wake. One that shares its core may keep the
 * very peer that it waits for from running.
 *
 * The launcher's idea of oversubscription misses other jobs, threads and CPU
 * quotas. So a rank yields now and then, and sees whether anyone takes the
 * core.
 */
#include "mpi/common/common.h"

#include <sched.h>

#include "opal/runtime/opal_progress.h"

enum {
	/* So that a rank that blocks for a second spins for 2% of it. */
	OWN_CORE_SPIN_NS = 20000000,
	SHARED_CORE_SPIN_NS = 2000000,
	/* Most answers come sooner. */
	FIRST_YIELD_NS = 20000,
	/* A yield that nobody takes returns in far less. */
	TAKEN_YIELD_NS = 5000,
	/* How long the core counts as shared after that. */
	SHARED_MEMORY_NS = 1000000,
};

static uint64_t own_core_spin, shared_core_spin;

/* Threads may be on different cores. */
static _Thread_local struct {
	uint64_t yielded_at;
	uint64_t shared_until;
	bool taken; /* the last yield */
} core __attribute__((tls_model("initial-exec")));

void weft_mpi_spin_init(void)
{
	own_core_spin = OWN_CORE_SPIN_NS;
	shared_core_spin = SHARED_CORE_SPIN_NS;
	weft_sleep_after(weft_mpi_worker, &own_core_spin);
	weft_sleep_after(weft_mpi_worker, &shared_core_spin);
}

static bool is_shared(uint64_t now)
{
	return now < core.shared_until || opal_progress_yield_when_idle;
}

bool weft_mpi_core_is_shared(void)
{
	return is_shared(core.yielded_at);
}

bool weft_mpi_spin_is_over(uint64_t idle, uint64_t now)
{
	return idle >= (is_shared(now) ? shared_core_spin : own_core_spin);
}

/*
 * A message that comes during a yield is late by the system call. So on a core
 * of our own, the gaps between yields grow with the wait. It takes two taken
 * yields in a row to call the core shared, since one may be an interrupt.
 */
void weft_mpi_spin(uint64_t idle, uint64_t now)
{
	bool taken;

	if (idle < FIRST_YIELD_NS || (!is_shared(now) && !core.taken &&
				      now - core.yielded_at < idle / 2))
		return;
	sched_yield();
	core.yielded_at = weft_mpi_now();
	taken = core.yielded_at - now > TAKEN_YIELD_NS;
	if (taken && (core.taken || is_shared(now)))
		core.shared_until = core.yielded_at + SHARED_MEMORY_NS;
	core.taken = taken;
}
