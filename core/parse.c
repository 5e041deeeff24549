// SPDX-License-Identifier: BSD-3-Clause
/* Parsers for the values of settings. */
#include "core/parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/log.h"

struct unit {
	const char *name;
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
	out[len] = '\0';
	return 0;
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

/* Not strtod(), whose decimal point follows the program's locale. */
static bool parse_scaled(const char *text, const struct unit *units,
			 uint64_t *out)
{
	double digits = 0, divisor = 1, value;
	bool point = false, any = false;

	for (; isdigit((unsigned char)*text) || (*text == '.' && !point);
	     text++) {
		if (*text == '.') {
			point = true;
			continue;
		}
		digits = digits * 10 + (*text - '0');
		divisor *= point ? 10 : 1;
		any = true;
	}
	while (units->name && strcasecmp(text, units->name) != 0)
		units++;
	value = digits * (double)units->scale / divisor;
	/* The bound keeps a time plus the clock from overflowing. */
	if (!any || !units->name || !(value < 0x1p62))
		return false;
	*out = (uint64_t)value;
	return true;
}

int weft_parse_size(const char *text, void *out)
{
	static const struct unit units[] = {
		{ "", 1 },	    { "b", 1 },		 { "k", WEFT_KIB },
		{ "kb", WEFT_KIB }, { "kib", WEFT_KIB }, { "m", WEFT_MIB },
		{ "mb", WEFT_MIB }, { "mib", WEFT_MIB }, { "g", WEFT_GIB },
		{ "gb", WEFT_GIB }, { "gib", WEFT_GIB }, { NULL, 0 },
	};

	if (!parse_scaled(text, units, out))
		return weft_fail(-EINVAL,
				 "use a size such as 4096, 64k, 1MiB or 2GiB");
	return 0;
}

int weft_parse_time(const char *text, void *out)
{
	static const struct unit units[] = {
		{ "", WEFT_SECOND },	     { "ms", WEFT_MS },
		{ "s", WEFT_SECOND },	     { "min", 60 * WEFT_SECOND },
		{ "h", 3600 * WEFT_SECOND }, { NULL, 0 },
	};

	if (!parse_scaled(text, units, out))
		return weft_fail(-EINVAL, "use seconds, or a time such as "
					  "250ms, 1.5s or 10min");
	return 0;
}

static int find(const char *word, size_t len, const char *const *names)
{
	for (int i = 0; names[i]; i++)
		if (strlen(names[i]) == len &&
		    !strncasecmp(word, names[i], len))
			return i;
	return -1;
}

static int fail_listing(const char *advice, const char *const *names)
{
	char list[128] = "";
	struct weft_text text = WEFT_TEXT(list);

	for (int i = 0; names[i]; i++)
		weft_text_add(&text, "%s%s", i ? ", " : "", names[i]);
	return weft_fail(-EINVAL, "%s %s", advice, list);
}

int weft_parse_choice(const char *text, const char *const *names, void *out)
{
	const int index = find(text, strlen(text), names);

	if (index < 0)
		return fail_listing("use one of", names);
	*(uint64_t *)out = (uint64_t)index;
	return 0;
}

int weft_parse_set(const char *text, const char *const *names, void *out)
{
	uint64_t set = 0;

	text += strspn(text, ",");
	do {
		const size_t len = strcspn(text, ",");
		const int index = find(text, len, names);

		if (index < 0)
			return fail_listing("use a comma-separated list out of",
					    names);
		set |= UINT64_C(1) << index;
		text += len + strspn(text + len, ",");
	} while (*text);
	*(uint64_t *)out = set;
	return 0;
}
