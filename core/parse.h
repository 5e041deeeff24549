/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Parsers for the values of settings. They ignore letter case, store a
 * uint64_t at @out, and fail with a reason that lists the good values.
 */
#ifndef WEFT_CORE_PARSE_H
#define WEFT_CORE_PARSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The size "unlimited". It can be doubled, or added to any real size. */
#define WEFT_UNLIMITED (UINT64_C(1) << 62)

/* The ways to say no and yes, as weft_parse_is() takes them. */
#define WEFT_WORDS_OFF "off no false 0 none never disable disabled"
#define WEFT_WORDS_ON "on yes true 1 enable enabled"

/* Copy @text without its white space, and without quotes around it. */
int weft_parse_strip(const char *text, char *out, size_t size);

/* Whether @text is one of @words, which have spaces between them. */
bool weft_parse_is(const char *text, const char *words);

/* A whole number up to @max, from "26" or "0x1a". */
int weft_parse_number(const char *text, unsigned int max, void *out);

/*
 * Bytes up to WEFT_UNLIMITED, from "100", "64k", "1.5MiB" or "unlimited". Every
 * unit is a power of 1024.
 */
int weft_parse_size(const char *text, void *out);

/*
 * Nanoseconds, from "30", "250ms", "1h30m" or "1:30:00". Either WEFT_NEVER, or
 * small enough to add to the clock.
 */
int weft_parse_time(const char *text, void *out);

/*
 * The index of @text in @choices, which ends in NULL. Each choice is a name,
 * and then its synonyms, with spaces between them.
 */
int weft_parse_choice(const char *text, const char *const *choices, void *out);

/* A bit for each of @choices in the comma-separated @text. */
int weft_parse_set(const char *text, const char *const *choices, void *out);

#endif
