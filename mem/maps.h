/* SPDX-License-Identifier: BSD-3-Clause */
/* Asking the kernel what kind of memory lies at an address. */
#ifndef WEFT_MEM_MAPS_H
#define WEFT_MEM_MAPS_H

#include "mem/monitor.h"

/*
 * Whether all of @range is writable, private and anonymous. Other memory can
 * lose its pages without an unmap event, as when a file is truncated.
 * *@whole gets the extent of the mappings that @range touches.
 */
bool weft_maps_anonymous(struct weft_range range, struct weft_range *whole);

/* Put zeroed pages over each mapped file whose name starts with @path. */
void weft_maps_detach(const char *path);

#endif
