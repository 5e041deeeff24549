// SPDX-License-Identifier: BSD-3-Clause
/* Read numbers from the command line. */
#include "bench/scan.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *scan_number(const char *text, int *number)
{
	long long value;
	char *end;

	if (!isdigit((unsigned char)*text))
		return NULL;
	value = strtoll(text, &end, 10);
	if (value > INT_MAX)
		return NULL;
	*number = (int)value;
	return end;
}

const char *scan_size(const char *text, int *size)
{
	static const char prefixes[] = "kmg";
	const char *prefix;
	int shift = 0;

	text = scan_number(text, size);
	if (!text || !*text)
		return text;
	prefix = strchr(prefixes, tolower((unsigned char)*text));
	if (prefix) {
		shift = 10 * (int)(prefix - prefixes + 1);
		text += strncasecmp(text + 1, "ib", 2) == 0 ? 2 : 1;
	}
	if (tolower((unsigned char)*text) == 'b')
		text++;
	if (*size > INT_MAX >> shift)
		return NULL;
	*size <<= shift;
	return text;
}
