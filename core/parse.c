// SPDX-License-Identifier: BSD-3-Clause
/* Parsers for the values of settings. */
#include "core/parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/log.h"

#define WORDS_UNLIMITED \
	"unlimited nolimit none never forever inf infinite infinity max"

/* A table of these ends with a NULL. */
struct unit {
	const char *names;
	uint64_t scale;
};

int weft_parse_strip(const char *text, char *out, size_t size)
{
	size_t len = 0;

	for (; *text; text++) {
		if (isspace((unsigned char)*text))
			continue;
		if (len + 1 == size)
			return weft_fail(-EINVAL, "use under %zu characters",
					 size);
		out[len++] = *text;
	}
	/* Files of variables, as for containers, keep the quotes. */
	while (len >= 2 && strchr("\"'", *out) && out[len - 1] == *out) {
		len -= 2;
		memmove(out, out + 1, len);
	}
	out[len] = '\0';
	return 0;
}

static bool is_among(const char *word, size_t len, const char *words)
{
	while (*words) {
		const size_t own = strcspn(words, " ");

		if (own == len && !strncasecmp(word, words, len))
			return true;
		words += own + (words[own] == ' ');
	}
	return false;
}

bool weft_parse_is(const char *text, const char *words)
{
	return is_among(text, strlen(text), words);
}

int weft_parse_number(const char *text, unsigned int max, void *out)
{
	char *end;
	/* A leading zero does not mean octal. */
	const unsigned long value =
		strtoul(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	if (!isdigit((unsigned char)*text) || *end || value > max)
		return weft_fail(-EINVAL, "use a whole number from 0 to %u",
				 max);
	*(uint64_t *)out = value;
	return 0;
}

/*
 * A number is kept as a fraction until it has been multiplied by its unit, so
 * that "0.3s" comes out exact.
 */
struct decimal {
	double digits;
	double divisor;
};

static const char *read_exponent(const char *text, struct decimal *number)
{
	const char *digit;
	unsigned long count;
	char *end;

	if (tolower((unsigned char)*text) != 'e')
		return text;
	digit = text + 1 + (text[1] == '+' || text[1] == '-');
	if (!isdigit((unsigned char)*digit))
		return text;
	for (count = weft_min(strtoul(digit, &end, 10), 400); count; count--)
		*(text[1] == '-' ? &number->divisor : &number->digits) *= 10;
	return end;
}

/*
 * Not strtod(), whose decimal point follows the program's locale. Return: the
 * end of the number, or NULL if there is none.
 */
static const char *read_decimal(const char *text, struct decimal *number)
{
	bool point = false, any = false;

	*number = (struct decimal){ 0, 1 };
	for (; isdigit((unsigned char)*text) || (*text == '.' && !point);
	     text++) {
		if (*text == '.') {
			point = true;
			continue;
		}
		number->digits = number->digits * 10 + (*text - '0');
		number->divisor *= point ? 10 : 1;
		any = true;
	}
	return any ? read_exponent(text, number) : NULL;
}

/* Return: the end of the unit, or NULL. *@scale is zero if there is none. */
static const char *read_unit(const char *text, const struct unit *units,
			     uint64_t *scale)
{
	const size_t len = strcspn(text, "0123456789.");

	while (units->names && !is_among(text, len, units->names))
		units++;
	*scale = units->scale;
	return len && !units->names ? NULL : text + len;
}

static double scaled(struct decimal number, uint64_t scale)
{
	return number.digits * (double)scale / number.divisor;
}

static bool read_size(const char *text, double *bytes)
{
	static const struct unit units[] = {
		{ "b byte bytes", 1 },
		{ "k kb ki kib kbyte kbytes kilobyte kilobytes", WEFT_KIB },
		{ "m mb mi mib mbyte mbytes megabyte megabytes", WEFT_MIB },
		{ "g gb gi gib gbyte gbytes gigabyte gigabytes", WEFT_GIB },
		{ "t tb ti tib tbyte tbytes terabyte terabytes",
		  WEFT_GIB << 10 },
		{ "p pb pi pib", WEFT_GIB << 20 },
		{ NULL, 0 },
	};
	struct decimal number;
	uint64_t scale;
	char *end;

	if (!strncasecmp(text, "0x", 2)) {
		*bytes = (double)strtoull(text, &end, 16);
		return !*end;
	}
	text = read_decimal(text, &number);
	text = text ? read_unit(text, units, &scale) : NULL;
	if (!text || *text)
		return false;
	*bytes = scaled(number, scale ? scale : 1);
	return true;
}

int weft_parse_size(const char *text, void *out)
{
	double bytes = (double)WEFT_UNLIMITED;

	if (!weft_parse_is(text, WORDS_UNLIMITED) && !read_size(text, &bytes))
		return weft_fail(-EINVAL, "use a size such as 0, 4096, 64k, "
					  "1MiB or 2GiB, or unlimited");
	*(uint64_t *)out = bytes < (double)WEFT_UNLIMITED ? (uint64_t)bytes
							  : WEFT_UNLIMITED;
	return 0;
}

/* Hours, minutes and seconds. With only two, either pair could be meant. */
static bool read_clock(const char *text, double *time)
{
	*time = 0;
	for (int i = 0; i < 3; i++) {
		struct decimal number;

		text = read_decimal(text, &number);
		if (!text || *text++ != (i < 2 ? ':' : '\0'))
			return false;
		*time = *time * 60 + scaled(number, WEFT_SECOND);
	}
	return true;
}

/* Seconds, or a sum of numbers with ever smaller units. */
static bool read_time(const char *text, double *time)
{
	static const struct unit units[] = {
		{ "ns nsec nanosecond nanoseconds", 1 },
		{ "us \u00b5s \u03bcs usec usecs microsecond microseconds",
		  WEFT_US },
		{ "ms msec msecs millisecond milliseconds", WEFT_MS },
		{ "s sec secs second seconds", WEFT_SECOND },
		{ "m min mins minute minutes", 60 * WEFT_SECOND },
		{ "h hr hrs hour hours", 3600 * WEFT_SECOND },
		{ "d day days", 86400 * WEFT_SECOND },
		{ "w week weeks", 604800 * WEFT_SECOND },
		{ NULL, 0 },
	};
	uint64_t scale, previous = UINT64_MAX;

	if (strchr(text, ':'))
		return read_clock(text, time);
	*time = 0;
	do {
		struct decimal number;

		text = read_decimal(text, &number);
		text = text ? read_unit(text, units, &scale) : NULL;
		if (!text || scale >= previous ||
		    (!scale && previous != UINT64_MAX))
			return false;
		*time += scaled(number, scale ? scale : WEFT_SECOND);
		previous = scale;
	} while (*text);
	return true;
}

int weft_parse_time(const char *text, void *out)
{
	/* 146 years. Adding the clock to less cannot overflow. */
	const double never = 0x1p62;
	double time;

	if (!read_time(text, &time)) {
		if (!weft_parse_is(text, WORDS_UNLIMITED " " WEFT_WORDS_OFF))
			return weft_fail(-EINVAL,
					 "use seconds, a time such as 250ms, "
					 "1.5s, 10min or 1:30:00, or never");
		time = never;
	}
	*(uint64_t *)out = time < never ? (uint64_t)time : WEFT_NEVER;
	return 0;
}

static int find(const char *word, size_t len, const char *const *choices)
{
	for (int i = 0; choices[i]; i++)
		if (is_among(word, len, choices[i]))
			return i;
	return -1;
}

static int fail_listing(const char *advice, const char *const *choices)
{
	char list[128] = "";
	struct weft_text text = WEFT_TEXT(list);

	for (int i = 0; choices[i]; i++)
		weft_text_add(&text, "%s%.*s", i ? ", " : "",
			      (int)strcspn(choices[i], " "), choices[i]);
	return weft_fail(-EINVAL, "%s %s", advice, list);
}

int weft_parse_choice(const char *text, const char *const *choices, void *out)
{
	const int index = find(text, strlen(text), choices);

	if (index < 0)
		return fail_listing("use one of", choices);
	*(uint64_t *)out = (uint64_t)index;
	return 0;
}

int weft_parse_set(const char *text, const char *const *choices, void *out)
{
	uint64_t set = 0;

	text += strspn(text, ",");
	do {
		const size_t len = strcspn(text, ",");
		const int index = find(text, len, choices);

		if (index < 0)
			return fail_listing("use a comma-separated list out of",
					    choices);
		set |= UINT64_C(1) << index;
		text += len + strspn(text + len, ",");
	} while (*text);
	*(uint64_t *)out = set;
	return 0;
}
