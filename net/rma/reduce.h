/* SPDX-License-Identifier: BSD-3-Clause */
/* The processor's loops for accumulates, and its atomics. */
#ifndef WEFT_NET_RMA_REDUCE_H
#define WEFT_NET_RMA_REDUCE_H

#include <weft.h>

#include "core/util.h"
#include "net/rma/wire.h"

/* The packed size of the largest weft_element. */
#define WEFT_ELEMENT_MAX 32

/* Return: the packed size of @element, or 0 if there is no such one. */
size_t weft_element_size(uint64_t element);

/* Whether @reduction exists and may be done on @element. Any values are safe.
 */
bool weft_reduction_allowed(uint64_t reduction, uint64_t element);

/*
 * Combine the @len packed bytes at @to with those at @from, by a reduction that
 * is allowed. For COMPARE_SWAP, the element to compare with follows @from's.
 */
void weft_reduce(unsigned int reduction, unsigned int element, void *to,
		 const void *from, size_t len);

/* Do what an ATOMIC record with @flags asks. Return: the old value. */
uint64_t weft_atomic_apply(void *word, unsigned int flags,
			   struct weft_operands with);

static inline bool weft_atomic_kind_known(uint64_t kind)
{
	return kind >= WEFT_ATOMIC_ADD && kind <= WEFT_ATOMIC_COMPARE_SWAP;
}

/* The bytes of operands that @reduction needs for @len bytes of a region. */
static inline size_t weft_operand_len(unsigned int reduction, size_t len)
{
	if (reduction == WEFT_REDUCE_NO_OP)
		return 0;
	return reduction == WEFT_REDUCE_COMPARE_SWAP ? 2 * len : len;
}

#endif
