/* SPDX-License-Identifier: BSD-3-Clause */
/* Public structs that carry their size, from older and newer callers. */
#ifndef WEFT_CORE_SIZED_H
#define WEFT_CORE_SIZED_H

#include "core/util.h"

/*
 * Copy the caller's struct at @from into ours. Fields that it lacks read as
 * zero; fields that we lack must be zero.
 */
int weft_sized_read(void *to, size_t size, const void *from) WEFT_NOINLINE;

/* Fill as much of the caller's struct at @to as both sides know. */
int weft_sized_write(void *to, const void *from, size_t size);

#endif
