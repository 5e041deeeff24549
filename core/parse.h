/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Parsers for the values of settings. They ignore letter case, store a
 * uint64_t at @out, and fail with a reason that lists the good values.
 */
#ifndef WEFT_CORE_PARSE_H
#define WEFT_CORE_PARSE_H

#include <stddef.h>

/* Copy @text without its white space. */
int weft_parse_strip(const char *text, char *out, size_t size);

/* A whole number up to @max, from "26" or "0x1a". */
int weft_parse_number(const char *text, unsigned int max, void *out);

/* Bytes, from "100", "64k" or "1.5MiB". Every unit is a power of 1024. */
int weft_parse_size(const char *text, void *out);

/* Nanoseconds, from "30", "0.5s", "250ms" or "2min". */
int weft_parse_time(const char *text, void *out);

/* The index of @text in @names, which ends in NULL. */
int weft_parse_choice(const char *text, const char *const *names, void *out);

/* A bit for each of @names in the comma-separated @text. */
int weft_parse_set(const char *text, const char *const *names, void *out);

#endif
