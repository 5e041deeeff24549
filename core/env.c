// SPDX-License-Identifier: BSD-3-Clause
/* The real clock, randomness and allocator. */
#include "core/env.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "core/log.h"
#include "core/util.h"

uint64_t weft_system_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * WEFT_SECOND + (uint64_t)now.tv_nsec;
}

static void system_random(void *to, size_t len)
{
	/*
	 * getrandom() never returns short for up to 256 bytes. A signal can
	 * interrupt it only while the kernel's pool is uninitialised.
	 */
	while (getrandom(to, len, 0) != (ssize_t)len)
		;
}

int weft_system_check(void)
{
	char byte;

	if (getrandom(&byte, 1, 0) == 1 || errno == EINTR)
		return 0;
	return weft_fail(-errno,
			 "cannot make a secret, since getrandom() is refused; "
			 "allow it in the container's seccomp profile");
}

void weft_free_to_system(const struct weft_env *env, void *memory, size_t len)
{
	/* For less, the system call and the later page faults do not pay. */
	if (len > 32 * WEFT_KIB) {
		const size_t page = (size_t)getpagesize();
		const uintptr_t start = weft_round_up((uintptr_t)memory, page);
		const uintptr_t end = ((uintptr_t)memory + len) & ~(page - 1);

		if (start < end)
			madvise((void *)start, end - start, MADV_DONTNEED);
	}
	env->free(memory);
}

const struct weft_env weft_system_env = {
	.now = weft_system_now,
	.random = system_random,
	.alloc = malloc,
	.free = free,
};
