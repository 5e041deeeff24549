/* SPDX-License-Identifier: BSD-3-Clause */
/* The CPU's loops that pack and unpack host memory. */
#ifndef WEFT_NET_LAYOUT_COPY_H
#define WEFT_NET_LAYOUT_COPY_H

#include <string.h>

#include "net/layout/walk.h"

/* A walk's tile, such that both sides of it stay in the first-level cache. */
#define WEFT_COPY_TILE (4 * WEFT_KIB)

/* Visitors that take no argument. */
weft_visit_fn weft_run_pack, weft_run_unpack;

/* Copy @width to twice @width bytes by two moves, which may overlap. */
static inline void weft_copy_ends(char *to, const char *from, size_t len,
				  size_t width)
{
	memcpy(to, from, width);
	memcpy(to + len - width, from + len - width, width);
}

/* memcpy() that allows NULL for no bytes, and copies up to 32 without a call.
 */
static inline void weft_copy_block(char *to, const char *from, size_t len)
{
	if (len > 32)
		memcpy(to, from, len);
	else if (len > 16)
		weft_copy_ends(to, from, len, 16);
	else if (len >= 8)
		weft_copy_ends(to, from, len, 8);
	else if (len >= 4)
		weft_copy_ends(to, from, len, 4);
	else if (len >= 2)
		weft_copy_ends(to, from, len, 2);
	else if (len)
		*to = *from;
}

#endif
