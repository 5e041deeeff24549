/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether an unknown WEFT_* variable was meant as a setting. Most are not:
 * module systems derive many from a package's name, and no list could hold
 * them all. So a variable counts only if it resembles a setting.
 */
#ifndef WEFT_CORE_SPELLING_H
#define WEFT_CORE_SPELLING_H

#include <stdbool.h>
#include <stddef.h>

enum weft_likeness {
	WEFT_UNRELATED,
	WEFT_RELATED,  /* it may be meant, or may be another word */
	WEFT_MISSPELT, /* hardly anything but a typing mistake */
};

/* Names are given without their WEFT_, and @value is stripped. */
struct weft_variable {
	const char *name;
	size_t len;
	const char *value;
};

/* Insertions, deletions, changes and swaps of letters, ignoring case. */
size_t weft_spelling_distance(const struct weft_variable *variable,
			      const char *setting);

/* @value_fits: whether @setting would accept the variable's value. */
enum weft_likeness weft_spelling_compare(const struct weft_variable *variable,
					 const char *setting, bool value_fits);

#endif
