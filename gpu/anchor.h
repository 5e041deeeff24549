/* SPDX-License-Identifier: BSD-3-Clause */
/* Detecting, with one memory load, that the process has loaded a library. */
#ifndef WEFT_GPU_ANCHOR_H
#define WEFT_GPU_ANCHOR_H

struct weft_anchor;

/*
 * These two take the dynamic linker's lock, so neither may run under a guard.
 * Return: NULL if no anchor can be loaded, as without /proc.
 */
struct weft_anchor *weft_anchor_get(void);
void weft_anchor_put(struct weft_anchor *anchor);

/*
 * Return: the address of a pointer that is NULL unless a library loaded after
 * the anchor is still loaded.
 */
void *const *weft_anchor_next_link(const struct weft_anchor *anchor);

/*
 * How many libraries were ever loaded. Unlike dlopen(), it does not block while
 * another thread runs a library's constructor.
 */
unsigned long long weft_libraries_loaded(void);

#endif
