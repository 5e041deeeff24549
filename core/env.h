/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The clock, randomness and allocator that the protocol is handed, so that a
 * simulation can supply its own.
 */
#ifndef WEFT_CORE_ENV_H
#define WEFT_CORE_ENV_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct weft_env {
	uint64_t (*now)(void);
	void (*random)(void *to, size_t len);
	void *(*alloc)(size_t len);
	void (*free)(void *memory);
};

extern const struct weft_env weft_system_env;

uint64_t weft_system_now(void);

/*
 * Return: 0 if getrandom() works. Check that first: random() cannot report
 * failure, and would loop for ever.
 */
int weft_system_check(void);

/*
 * free() for a block of @len bytes. The allocator keeps the pages of a block in
 * the middle of its heap, so those of a large one go to the system first.
 */
void weft_free_to_system(const struct weft_env *env, void *memory, size_t len);

static inline void *weft_zalloc(const struct weft_env *env, size_t len)
{
	void *memory = env->alloc(len);

	return memory ? memset(memory, 0, len) : NULL;
}

static inline uint64_t weft_random64(const struct weft_env *env)
{
	uint64_t value;

	env->random(&value, sizeof(value));
	return value;
}

#endif
