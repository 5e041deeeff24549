/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The guard: a biased lock that makes progress non-reentrant.
 *
 * Any thread can take the lock with one atomic exchange. Even that is a fifth
 * of a short message's cost, so a thread that takes it many times in a row
 * becomes the bias owner, and from then on enters with plain loads and stores.
 * Another thread that wants the guard takes the lock and revokes the bias. It
 * calls membarrier(), which supplies the fence that the owner leaves out.
 */
#ifndef WEFT_CORE_GUARD_H
#define WEFT_CORE_GUARD_H

#include <pthread.h>
#include <stdatomic.h>

#include "core/util.h"

struct weft_guard {
	_Atomic uintptr_t bias_owner;
	/* The thread that holds @locked. Zero during an entry by bias. */
	_Atomic uintptr_t holder;
	_Atomic uint32_t bias_owner_inside;
	_Atomic uint32_t locked;
	_Atomic uint32_t sleepers;
	bool forked;
	atomic_bool may_bias;

	/*
	 * The only thread that may ever have the bias. If it could pass to
	 * another, a former owner that was preempted inside
	 * weft_guard_enter_biased() could resume, and set and clear
	 * bias_owner_inside while the new owner is in.
	 */
	_Atomic uintptr_t bias_thread;
	uintptr_t last_locker;
	unsigned int streak;
};

/*
 * A unique id for this thread. Thread-local storage would cost a call to
 * __tls_get_addr() in a shared library.
 */
static inline uintptr_t weft_thread_self(void)
{
#ifdef HAVE_THREAD_POINTER
	return (uintptr_t)__builtin_thread_pointer();
#else
	return (uintptr_t)pthread_self();
#endif
}

/* Enable biasing if the kernel has membarrier(). May take milliseconds. */
void weft_guard_allow_bias(struct weft_guard *guard);

/* Enter only if that needs no wait. Never gives the caller the bias. */
bool weft_guard_try(struct weft_guard *guard);

int weft_guard_lock(struct weft_guard *guard);
void weft_guard_wake(struct weft_guard *guard) WEFT_NOINLINE;

/* In a forked child: make every later entry fail. */
void weft_guard_poison(struct weft_guard *guard);

static inline bool weft_guard_wanted(const struct weft_guard *guard)
{
	return atomic_load_explicit(&guard->sleepers, memory_order_relaxed);
}

/*
 * Clear @locked or @bias_owner_inside. The release store pairs with the acquire
 * operations on that flag in try_lock(), wait_until_clear() and
 * weft_guard_try().
 */
static inline void weft_guard_release_flag(struct weft_guard *guard,
					   _Atomic uint32_t *flag)
{
	atomic_store_explicit(flag, 0, memory_order_release);
	if (weft_unlikely(weft_guard_wanted(guard)))
		weft_guard_wake(guard);
}

/* Return: whether this thread is the bias owner and has now entered. */
static inline bool weft_guard_enter_biased(struct weft_guard *guard)
{
	const uintptr_t self = weft_thread_self();

	if (weft_unlikely(atomic_load_explicit(&guard->bias_owner,
					       memory_order_relaxed) != self ||
			  atomic_load_explicit(&guard->bias_owner_inside,
					       memory_order_relaxed)))
		return false;
	atomic_store_explicit(&guard->bias_owner_inside, 1,
			      memory_order_relaxed);
	/*
	 * Pairs with the membarrier() in revoke_bias(), which makes this
	 * compiler barrier act as a full fence. Either the revoking thread sees
	 * our flag, or the load below sees the revocation.
	 */
	atomic_signal_fence(memory_order_seq_cst);
	if (weft_likely(atomic_load_explicit(&guard->bias_owner,
					     memory_order_acquire) == self))
		return true;
	weft_guard_release_flag(guard, &guard->bias_owner_inside);
	return false;
}

/* Return: 0, -EDEADLK if this thread holds it, or -ECHILD after a fork. */
static inline int weft_guard_enter(struct weft_guard *guard)
{
	return weft_guard_enter_biased(guard) ? 0 : weft_guard_lock(guard);
}

static inline void weft_guard_leave(struct weft_guard *guard)
{
	if (weft_likely(!atomic_load_explicit(&guard->holder,
					      memory_order_relaxed))) {
		weft_guard_release_flag(guard, &guard->bias_owner_inside);
		return;
	}
	atomic_store_explicit(&guard->holder, 0, memory_order_relaxed);
	weft_guard_release_flag(guard, &guard->locked);
}

#endif
