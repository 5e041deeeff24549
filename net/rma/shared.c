// SPDX-License-Identifier: BSD-3-Clause
/* The lock and the users of a region's shared page, whose holders may die. */
#include "net/rma/shared.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	LOCK_LOOKS = 1024,
	/* In /proc/PID/stat, from the name to the count of threads. */
	FIELDS_TO_THREADS = 18,
};

/*
 * A zombie counts: its parent may be the very process that waits for it. But
 * the state is that of the main thread, which others may outlive.
 */
static bool is_dead(pid_t pid)
{
	char text[512];
	const char *state, *threads;
	FILE *file;
	size_t len;

	snprintf(text, sizeof(text), "/proc/%d/stat", (int)pid);
	file = fopen(text, "re");
	if (!file)
		return errno == ENOENT;
	len = fread(text, 1, sizeof(text) - 1, file);
	fclose(file);
	text[len] = '\0';
	/* The state follows the command's name, which may hold any byte. */
	state = strrchr(text, ')');
	if (!state || strncmp(state, ") Z", 3) != 0)
		return false;
	threads = state;
	for (int i = 0; threads && i < FIELDS_TO_THREADS; i++)
		threads = strchr(threads + 1, ' ');
	return threads && strtol(threads, NULL, 10) <= 1;
}

bool weft_shared_lock_contended(struct weft_shared *shared, pid_t self)
{
	for (int i = 0; i < LOCK_LOOKS; i++) {
		weft_relax();
		if (!atomic_load_explicit(&shared->lock,
					  memory_order_relaxed) &&
		    weft_shared_try_lock(shared, self))
			return true;
	}
	return false;
}

void weft_shared_break_lock(struct weft_shared *shared)
{
	pid_t holder = atomic_load(&shared->lock);

	if (holder && is_dead(holder))
		atomic_compare_exchange_strong(&shared->lock, &holder, 0);
}

/*
 * An origin takes a slot and then reads the generation again. The owner raises
 * that and then reads the slots. All four are sequentially consistent, so at
 * least one side sees the other. A close zeroes the token first.
 */
_Atomic uint64_t *weft_shared_enter(struct weft_shared *shared, uint64_t token,
				    pid_t self, uint32_t *generation)
{
	/* The ranks of a node have adjacent ids. Spread them over the lines. */
	const size_t first = (size_t)self * 17;

	*generation = atomic_load(&shared->generation);
	for (size_t i = 0; i < WEFT_SHARED_USERS; i++) {
		_Atomic uint64_t *slot =
			&shared->users[(first + i) % WEFT_SHARED_USERS];
		uint64_t user = 0;

		if (!atomic_compare_exchange_strong(
			    slot, &user,
			    (uint64_t)*generation << 32 | (uint32_t)self))
			continue;
		if (atomic_load(&shared->generation) == *generation &&
		    atomic_load(&shared->token) == token)
			return slot;
		atomic_store(slot, 0);
		break;
	}
	return NULL;
}

bool weft_shared_in_use(struct weft_shared *shared)
{
	const uint32_t generation = atomic_load(&shared->generation);

	for (size_t i = 0; i < WEFT_SHARED_USERS; i++) {
		uint64_t user = atomic_load(&shared->users[i]);

		if (!user || user >> 32 == generation)
			continue;
		if (!is_dead((pid_t)user))
			return true;
		atomic_compare_exchange_strong(&shared->users[i], &user, 0);
	}
	return false;
}
