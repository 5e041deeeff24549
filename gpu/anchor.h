/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling with one load whether the process has loaded another library. */
#ifndef WEFT_GPU_ANCHOR_H
#define WEFT_GPU_ANCHOR_H

struct weft_anchor;

/*
 * These two take the dynamic linker's lock, so neither may run under a guard.
 * Return: NULL if no anchor can be loaded, as without /proc.
 */
struct weft_anchor *weft_anchor_get(void);
void weft_anchor_put(struct weft_anchor *anchor);

/* Points at NULL unless a library that came after weft_anchor_get() is in. */
void *const *weft_anchor_sign(const struct weft_anchor *anchor);

/* How many libraries were ever loaded. Waits for no constructor. */
unsigned long long weft_libraries_loaded(void);

#endif
