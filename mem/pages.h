/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory for a device's own use. */
#ifndef WEFT_MEM_PAGES_H
#define WEFT_MEM_PAGES_H

#include "core/undo.h"

struct weft_pages {
	char *base;
	size_t size;
};

/*
 * Map whole pages, marked MADV_DONTFORK. Otherwise, after a fork, copy-on-write
 * could give the parent new pages while the device still uses the old ones.
 */
int weft_pages_map(struct weft_pages *pages, size_t size);
void weft_pages_unmap(void *pages);

/* Explain that pinning @bytes failed with @err, with the limit and remedy. */
int weft_pages_fail_pin(int err, const char *device, size_t bytes);

#endif
