/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The guard that makes progress non-reentrant.
 *
 * Any thread can take it with one atomic exchange. Even that is a fifth of a
 * short message's cost, so a thread that has it to itself becomes the
 * favourite and enters with plain stores. Whoever else wants it then withdraws
 * the favour, and pays for both sides' fences with membarrier().
 */
#ifndef WEFT_CORE_GUARD_H
#define WEFT_CORE_GUARD_H

#include <pthread.h>
#include <stdatomic.h>

#include "core/util.h"

struct weft_guard {
	_Atomic uintptr_t bias_owner;
	_Atomic uintptr_t holder; /* of the lock; never the favourite as such */
	_Atomic uint32_t bias_owner_inside;
	_Atomic uint32_t locked;
	_Atomic uint32_t sleepers;
	bool forked;
	atomic_bool may_bias;

	/* Only ever one thread: a former favourite could yet clear its flag. */
	_Atomic uintptr_t chosen;
	uintptr_t last;
	unsigned int streak;
};

/* Tells threads apart. Thread-local storage is dear in a loaded library. */
static inline uintptr_t weft_thread_self(void)
{
#ifdef HAVE_THREAD_POINTER
	return (uintptr_t)__builtin_thread_pointer();
#else
	return (uintptr_t)pthread_self();
#endif
}

/* Allow a favourite, if the kernel can. May take milliseconds. */
void weft_guard_allow_bias(struct weft_guard *guard);

/* Enter only if that needs no wait. Never makes the caller the favourite. */
bool weft_guard_try(struct weft_guard *guard);

int weft_guard_lock(struct weft_guard *guard);
void weft_guard_wake(struct weft_guard *guard) WEFT_APART;

/* In a forked child: make every later entry fail. */
void weft_guard_poison(struct weft_guard *guard);

static inline bool weft_guard_wanted(const struct weft_guard *guard)
{
	return atomic_load_explicit(&guard->sleepers, memory_order_relaxed);
}

static inline void weft_guard_clear(struct weft_guard *guard,
				    _Atomic uint32_t *flag)
{
	atomic_store_explicit(flag, 0, memory_order_release);
	if (weft_unlikely(weft_guard_wanted(guard)))
		weft_guard_wake(guard);
}

/* Return: whether this thread is the favourite, and has entered as such. */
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
	/* Either a rival sees our flag, or we see that it has come. */
	atomic_signal_fence(memory_order_seq_cst);
	if (weft_likely(atomic_load_explicit(&guard->bias_owner,
					     memory_order_acquire) == self))
		return true;
	weft_guard_clear(guard, &guard->bias_owner_inside);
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
		weft_guard_clear(guard, &guard->bias_owner_inside);
		return;
	}
	atomic_store_explicit(&guard->holder, 0, memory_order_relaxed);
	weft_guard_clear(guard, &guard->locked);
}

#endif
