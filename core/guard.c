// SPDX-License-Identifier: BSD-3-Clause
/* The guard's slow paths: locking, and granting and revoking the bias. */
#include "core/guard.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "core/log.h"

enum {
	/* Spin only briefly: the holder may be waiting to run on this core. */
	SPINS = 128,
	/*
	 * Consecutive entries by one thread that earn it the bias. So many that
	 * the exchanges saved outweigh the cost of one revocation.
	 */
	BIAS_STREAK = 1024,
};

void weft_guard_allow_bias(struct weft_guard *guard)
{
	if (!syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
		     0, 0))
		atomic_store(&guard->may_bias, true);
}

static bool try_lock(struct weft_guard *guard)
{
	return !atomic_exchange_explicit(&guard->locked, 1,
					 memory_order_acquire);
}

/*
 * Call with the lock held. The membarrier() pairs with the compiler barrier in
 * weft_guard_enter_biased(). After it, either the owner's store to
 * bias_owner_inside is visible to us, or the owner will see that bias_owner is
 * zero and back out.
 */
static void revoke_bias(struct weft_guard *guard)
{
	if (!atomic_load_explicit(&guard->bias_owner, memory_order_relaxed))
		return;
	atomic_store(&guard->bias_owner, 0);
	guard->streak = 0;
	if (!syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0))
		return;
	/*
	 * membarrier() failed, so a seccomp filter was installed after we
	 * registered. Never grant the bias again, and this once wait for far
	 * longer than a store can stay in the owner's store buffer.
	 */
	atomic_store(&guard->may_bias, false);
	for (struct timespec left = { .tv_nsec = 10 * WEFT_MS };
	     nanosleep(&left, &left) && errno == EINTR;)
		;
}

static void wait_until_clear(struct weft_guard *guard, _Atomic uint32_t *flag)
{
	/*
	 * weft_guard_release_flag() has no fence between clearing the flag and
	 * reading @sleepers. It can therefore read zero while we still see the
	 * flag set and go to sleep. The timeout bounds that lost wake-up. By
	 * then every release sees us, so later sleeps can be long. On a crowded
	 * node they must be, or the waiters' wake-ups keep the holders from
	 * running.
	 */
	struct timespec timeout = { .tv_nsec = WEFT_MS };

	for (int i = 0; i < SPINS; i++) {
		if (!atomic_load_explicit(flag, memory_order_acquire))
			return;
		weft_relax();
	}
	atomic_fetch_add(&guard->sleepers, 1);
	while (atomic_load_explicit(flag, memory_order_acquire))
		if (syscall(SYS_futex, flag, FUTEX_WAIT_PRIVATE, 1, &timeout) &&
		    errno == ETIMEDOUT)
			timeout = (struct timespec){ .tv_sec = 1 };
	atomic_fetch_sub(&guard->sleepers, 1);
}

static void become_holder(struct weft_guard *guard)
{
	atomic_store_explicit(&guard->holder, weft_thread_self(),
			      memory_order_relaxed);
}

bool weft_guard_try(struct weft_guard *guard)
{
	/* Only a hint, but it spares an owner that is inside its bias. */
	if (atomic_load_explicit(&guard->bias_owner_inside,
				 memory_order_relaxed) ||
	    !try_lock(guard))
		return false;
	revoke_bias(guard);
	if (atomic_load_explicit(&guard->bias_owner_inside,
				 memory_order_acquire)) {
		weft_guard_release_flag(guard, &guard->locked);
		return false;
	}
	become_holder(guard);
	return true;
}

static void consider_bias(struct weft_guard *guard, uintptr_t self)
{
	guard->streak = guard->last_locker == self ? guard->streak + 1 : 0;
	guard->last_locker = self;
	if (guard->streak < BIAS_STREAK || !atomic_load(&guard->may_bias) ||
	    (guard->bias_thread && guard->bias_thread != self))
		return;
	guard->bias_thread = self;
	/*
	 * Switch from holding the lock to holding the guard by bias. Set
	 * bias_owner_inside before unlocking, so that no other thread gets in.
	 */
	atomic_store(&guard->bias_owner_inside, 1);
	atomic_store(&guard->bias_owner, self);
	atomic_store(&guard->holder, 0);
	weft_guard_release_flag(guard, &guard->locked);
}

static bool is_inside(const struct weft_guard *guard, uintptr_t self)
{
	return guard->holder == self ||
	       (guard->bias_thread == self && guard->bias_owner_inside);
}

static int fail_entry(const struct weft_guard *guard)
{
	if (guard->forked)
		return weft_fail(-ECHILD,
				 "this worker belongs to the parent "
				 "process; open a new one after fork()");
	return weft_fail(-EDEADLK, "weft was called from a pack or unpack "
				   "function; make the call after it returns");
}

WEFT_NOINLINE int weft_guard_lock(struct weft_guard *guard)
{
	const uintptr_t self = weft_thread_self();

	if (guard->forked || is_inside(guard, self))
		return fail_entry(guard);
	while (!try_lock(guard))
		wait_until_clear(guard, &guard->locked);
	revoke_bias(guard);
	wait_until_clear(guard, &guard->bias_owner_inside);
	become_holder(guard);
	consider_bias(guard, self);
	return 0;
}

void weft_guard_wake(struct weft_guard *guard)
{
	syscall(SYS_futex, &guard->locked, FUTEX_WAKE_PRIVATE, 1);
	syscall(SYS_futex, &guard->bias_owner_inside, FUTEX_WAKE_PRIVATE, 1);
}

void weft_guard_poison(struct weft_guard *guard)
{
	guard->forked = true;
	atomic_store(&guard->bias_owner, 0);
	atomic_store(&guard->locked, 1);
}
