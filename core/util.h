/* SPDX-License-Identifier: BSD-3-Clause */
/* Small helpers that every part uses. */
#ifndef WEFT_CORE_UTIL_H
#define WEFT_CORE_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define weft_likely(x) __builtin_expect(!!(x), 1)
#define weft_unlikely(x) __builtin_expect(!!(x), 0)
#define WEFT_PRINTF(string, first) \
	__attribute__((format(printf, string, first)))
/*
 * For a fast path: inline everything it calls, except WEFT_NOINLINE functions.
 */
#define WEFT_HOT __attribute__((flatten))
/*
 * Keeps a rarely used function out of its WEFT_HOT callers. Not "cold", which
 * GCC would propagate to the flattened caller.
 */
#define WEFT_NOINLINE __attribute__((noinline))

#define WEFT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define weft_container(ptr, type, member) \
	((type *)(void *)((char *)(ptr)-offsetof(type, member)))

#define WEFT_KIB ((size_t)1 << 10)
#define WEFT_MIB ((size_t)1 << 20)
#define WEFT_GIB ((size_t)1 << 30)

/* Times are nanoseconds on a monotonic clock. */
#define WEFT_US UINT64_C(1000)
#define WEFT_MS (1000 * WEFT_US)
#define WEFT_SECOND (1000 * WEFT_MS)
#define WEFT_NEVER UINT64_MAX

/* A view of bytes; it does not own them. */
struct weft_bytes {
	const void *data;
	size_t len;
};

static inline uint64_t weft_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t weft_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* @unit is a power of two. */
static inline size_t weft_round_up(size_t value, size_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

/* Time left until @deadline; zero once it has passed. */
static inline uint64_t weft_until(uint64_t deadline, uint64_t now)
{
	return deadline > now ? deadline - now : 0;
}

/* Whether sequence number @a precedes @b, allowing for wrap-around. */
static inline bool weft_before(uint64_t a, uint64_t b)
{
	return (int64_t)(a - b) < 0;
}

/* memcpy() that allows NULL for no bytes, and copies 8 to 16 without a call. */
static inline void weft_copy(void *to, const void *from, size_t len)
{
	if (len >= 8 && len <= 16) {
		memcpy(to, from, 8);
		memcpy((char *)to + len - 8, (const char *)from + len - 8, 8);
	} else if (len) {
		memcpy(to, from, len);
	}
}

/* Fibonacci hashing: the high bits of the result are the well-mixed ones. */
static inline uint64_t weft_mix(uint64_t key)
{
	return key * UINT64_C(0x9e3779b97f4a7c15);
}

/* FNV-1a. It detects accidental corruption, and is not cryptographic. */
static inline uint64_t weft_hash(const void *data, size_t len)
{
	const uint8_t *byte = data;
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (size_t i = 0; i < len; i++)
		hash = (hash ^ byte[i]) * UINT64_C(0x100000001b3);
	return hash;
}

/* Prefetch a cache line in exclusive state, ahead of a store to it. */
static inline void weft_prefetch_write(const void *address)
{
#if defined(__x86_64__)
	/* The builtin would emit a read prefetch without -mprfchw. */
	__asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

static inline void weft_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#endif
