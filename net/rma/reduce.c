// SPDX-License-Identifier: BSD-3-Clause
/* One loop for each reduction on each element, made by macros. */
#include "net/rma/reduce.h"

#include <stdatomic.h>

typedef __int128 int128;
typedef unsigned __int128 uint128;
typedef long double long_double;
typedef float float128 __attribute__((mode(TF)));
typedef _Complex float complex_float;
typedef _Complex double complex_double;
typedef _Complex long double complex_long_double;
typedef _Complex float complex_float128 __attribute__((mode(TC)));

typedef void loop_fn(char *restrict to, const char *restrict from, size_t len);

/* At -O2, GCC vectorises a loop only if it knows how often it runs. */
#define BLOCK 64

/* Sets each element of @to to @result, an expression of it, a, and @from's, b.
 */
#define LOOP(name, type, result)                                               \
	static inline void name##_one(char *restrict to,                       \
				      const char *restrict from)               \
	{                                                                      \
		type a, b;                                                     \
                                                                               \
		memcpy(&a, to, sizeof(a));                                     \
		memcpy(&b, from, sizeof(b));                                   \
		a = (type)(result);                                            \
		memcpy(to, &a, sizeof(a));                                     \
	}                                                                      \
	static void name(char *restrict to, const char *restrict from,         \
			 size_t len)                                           \
	{                                                                      \
		for (; len >= BLOCK; len -= BLOCK, to += BLOCK, from += BLOCK) \
			for (size_t i = 0; i < BLOCK; i += sizeof(type))       \
				name##_one(to + i, from + i);                  \
		for (size_t i = 0; i < len; i += sizeof(type))                 \
			name##_one(to + i, from + i);                          \
	}

/* The 1u keeps 16-bit factors from being promoted to int, which can overflow.
 */
#define ARITHMETIC_LOOPS(type, one)   \
	LOOP(sum_##type, type, a + b) \
	LOOP(prod_##type, type, (one) * (a) * (b))
#define ORDER_LOOPS(type)                     \
	LOOP(min_##type, type, b < a ? b : a) \
	LOOP(max_##type, type, b > a ? b : a)

/* Only the order depends on the sign, so the rest wraps around unsigned. */
#define INTEGER_LOOPS(signed_type, type)   \
	ARITHMETIC_LOOPS(type, 1u)         \
	ORDER_LOOPS(signed_type)           \
	LOOP(land_##type, type, !!a & !!b) \
	LOOP(lor_##type, type, !!a | !!b)  \
	LOOP(lxor_##type, type, !!a ^ !!b)

#define REAL_LOOPS(type)          \
	ARITHMETIC_LOOPS(type, 1) \
	ORDER_LOOPS(type)

/* Multiplying by a real one would turn an infinite part into NaN. */
#define COMPLEX_LOOPS(type)           \
	LOOP(sum_##type, type, a + b) \
	LOOP(prod_##type, type, (a) * (b))

#define LOCATION_LOOP(name, value_type, index_type, beats)                   \
	static void name(char *restrict to, const char *restrict from,       \
			 size_t len)                                         \
	{                                                                    \
		const size_t size = sizeof(value_type) + sizeof(index_type); \
                                                                             \
		for (size_t at = 0; at < len; at += size) {                  \
			value_type a, b;                                     \
			index_type i, j;                                     \
                                                                             \
			memcpy(&a, to + at, sizeof(a));                      \
			memcpy(&b, from + at, sizeof(b));                    \
			memcpy(&i, to + at + sizeof(a), sizeof(i));          \
			memcpy(&j, from + at + sizeof(b), sizeof(j));        \
			if ((beats) || (b == a && j < i))                    \
				memcpy(to + at, from + at, size);            \
		}                                                            \
	}
#define PAIR_LOOPS(value, index)                                     \
	LOCATION_LOOP(minloc_##value##_##index, value, index, b < a) \
	LOCATION_LOOP(maxloc_##value##_##index, value, index, b > a)

/* clang-format off */
LOOP(band, uint8_t, (a) & (b))
LOOP(bor, uint8_t, a | b)
LOOP(bxor, uint8_t, a ^ b)
INTEGER_LOOPS(int8_t, uint8_t) ORDER_LOOPS(uint8_t)
INTEGER_LOOPS(int16_t, uint16_t) ORDER_LOOPS(uint16_t)
INTEGER_LOOPS(int32_t, uint32_t) ORDER_LOOPS(uint32_t)
INTEGER_LOOPS(int64_t, uint64_t) ORDER_LOOPS(uint64_t)
INTEGER_LOOPS(int128, uint128)
REAL_LOOPS(float)
REAL_LOOPS(double)
REAL_LOOPS(long_double)
REAL_LOOPS(float128)
COMPLEX_LOOPS(complex_float)
COMPLEX_LOOPS(complex_double)
COMPLEX_LOOPS(complex_long_double)
COMPLEX_LOOPS(complex_float128)
PAIR_LOOPS(int16_t, int32_t)
PAIR_LOOPS(int32_t, int32_t)
PAIR_LOOPS(int64_t, int32_t)
PAIR_LOOPS(int64_t, int64_t)
PAIR_LOOPS(float, int32_t)
PAIR_LOOPS(double, int32_t)
PAIR_LOOPS(long_double, int32_t)
PAIR_LOOPS(float, float)
PAIR_LOOPS(double, double)

#define ARITHMETIC(type) \
	[WEFT_REDUCE_SUM] = sum_##type, [WEFT_REDUCE_PROD] = prod_##type
#define ORDER(type) \
	[WEFT_REDUCE_MIN] = min_##type, [WEFT_REDUCE_MAX] = max_##type

#define INTEGER(type, unsigned_type) { sizeof(type), { \
	ARITHMETIC(unsigned_type), ORDER(type), \
	[WEFT_REDUCE_LAND] = land_##unsigned_type, \
	[WEFT_REDUCE_LOR] = lor_##unsigned_type, \
	[WEFT_REDUCE_LXOR] = lxor_##unsigned_type, \
	[WEFT_REDUCE_BAND] = band, \
	[WEFT_REDUCE_BOR] = bor, \
	[WEFT_REDUCE_BXOR] = bxor } }
#define REAL(type) { sizeof(type), { ARITHMETIC(type), ORDER(type) } }
#define COMPLEX(type) { sizeof(type), { ARITHMETIC(type) } }
#define PAIR(value, index) { sizeof(value) + sizeof(index), { \
	[WEFT_REDUCE_MINLOC] = minloc_##value##_##index, \
	[WEFT_REDUCE_MAXLOC] = maxloc_##value##_##index } }
	/* clang-format on */

	static const struct element {
	size_t size;
	loop_fn *loops[WEFT_REDUCE_MAXLOC + 1];
} elements[] = {
	[WEFT_INT8] = INTEGER(int8_t, uint8_t),
	[WEFT_UINT8] = INTEGER(uint8_t, uint8_t),
	[WEFT_INT16] = INTEGER(int16_t, uint16_t),
	[WEFT_UINT16] = INTEGER(uint16_t, uint16_t),
	[WEFT_INT32] = INTEGER(int32_t, uint32_t),
	[WEFT_UINT32] = INTEGER(uint32_t, uint32_t),
	[WEFT_INT64] = INTEGER(int64_t, uint64_t),
	[WEFT_UINT64] = INTEGER(uint64_t, uint64_t),
	[WEFT_INT128] = INTEGER(int128, uint128),
	[WEFT_FLOAT] = REAL(float),
	[WEFT_DOUBLE] = REAL(double),
	[WEFT_LONG_DOUBLE] = REAL(long_double),
	[WEFT_FLOAT128] = REAL(float128),
	[WEFT_COMPLEX_FLOAT] = COMPLEX(complex_float),
	[WEFT_COMPLEX_DOUBLE] = COMPLEX(complex_double),
	[WEFT_COMPLEX_LONG_DOUBLE] = COMPLEX(complex_long_double),
	[WEFT_COMPLEX_FLOAT128] = COMPLEX(complex_float128),
	[WEFT_PAIR_INT16_INT32] = PAIR(int16_t, int32_t),
	[WEFT_PAIR_INT32_INT32] = PAIR(int32_t, int32_t),
	[WEFT_PAIR_INT64_INT32] = PAIR(int64_t, int32_t),
	[WEFT_PAIR_INT64_INT64] = PAIR(int64_t, int64_t),
	[WEFT_PAIR_FLOAT_INT32] = PAIR(float, int32_t),
	[WEFT_PAIR_DOUBLE_INT32] = PAIR(double, int32_t),
	[WEFT_PAIR_LONG_DOUBLE_INT32] = PAIR(long_double, int32_t),
	[WEFT_PAIR_FLOAT_FLOAT] = PAIR(float, float),
	[WEFT_PAIR_DOUBLE_DOUBLE] = PAIR(double, double),
};

_Static_assert(sizeof(complex_long_double) <= WEFT_ELEMENT_MAX &&
		       BLOCK % sizeof(complex_long_double) == 0,
	       "the largest element");

size_t weft_element_size(uint64_t element)
{
	return element < WEFT_COUNT(elements) ? elements[element].size : 0;
}

bool weft_reduction_allowed(uint64_t reduction, uint64_t element)
{
	if (!weft_element_size(element) || !reduction ||
	    reduction > WEFT_REDUCE_MAXLOC)
		return false;
	return reduction <= WEFT_REDUCE_COMPARE_SWAP ||
	       elements[element].loops[reduction];
}

void weft_reduce(unsigned int reduction, unsigned int element, void *to,
		 const void *from, size_t len)
{
	loop_fn *const loop = elements[element].loops[reduction];

	if (loop)
		loop(to, from, len);
	else if (reduction == WEFT_REDUCE_REPLACE ||
		 (reduction == WEFT_REDUCE_COMPARE_SWAP &&
		  !memcmp(to, (const char *)from + len, len)))
		weft_copy(to, from, len);
}

/* A function for each width, which returns the old value. */
#define DEFINE_APPLY(bits)                                                   \
	static uint64_t apply##bits(void *at, unsigned int kind,             \
				    struct weft_operands with)               \
	{                                                                    \
		_Atomic uint##bits##_t *word = at;                           \
		const uint##bits##_t operand = (uint##bits##_t)with.operand; \
		uint##bits##_t old = (uint##bits##_t)with.compare;           \
                                                                             \
		switch (kind) {                                              \
		case WEFT_ATOMIC_ADD:                                        \
			return atomic_fetch_add(word, operand);              \
		case WEFT_ATOMIC_AND:                                        \
			return atomic_fetch_and(word, operand);              \
		case WEFT_ATOMIC_OR:                                         \
			return atomic_fetch_or(word, operand);               \
		case WEFT_ATOMIC_XOR:                                        \
			return atomic_fetch_xor(word, operand);              \
		case WEFT_ATOMIC_SWAP:                                       \
			return atomic_exchange(word, operand);               \
		default:                                                     \
			atomic_compare_exchange_strong(word, &old, operand); \
			return old;                                          \
		}                                                            \
	}

DEFINE_APPLY(32)
DEFINE_APPLY(64)

uint64_t weft_atomic_apply(void *word, unsigned int flags,
			   struct weft_operands with)
{
	return flags & WEFT_ATOMIC_NARROW
		       ? apply32(word, flags & ~WEFT_ATOMIC_NARROW, with)
		       : apply64(word, flags, with);
}
