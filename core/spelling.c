// SPDX-License-Identifier: BSD-3-Clause
/* Telling a misspelt setting from a variable of the site's or the program's. */
#include "core/spelling.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "core/util.h"

enum {
	NAME_MAX_BYTES = 40,
	/* Two edits turn a name shorter than this into many ordinary words. */
	LONG_NAME = 6,
};

/* Last words that describe a package, and could pass for a setting's name. */
static const char package_words[] =
	"ARCH_CPU_DOC_GNU_LIB_LIBS_MODULE_MPI_NAME_SUPPORT_VER_VERSION";

/* What other libraries call a setting of ours. */
static const struct {
	const char *setting;
	const char *words;
} other_words[] = {
	{ "LOG", "DEBUG_LOGGING_LOGLEVEL_TRACE_VERBOSE_VERBOSITY" },
	{ "PATHS", "PATH_TLS_TRANSPORT_TRANSPORTS" },
	{ "DEVICE", "DEV_DEVICES_HCA_IFACE_NIC" },
};

size_t weft_spelling_distance(const struct weft_variable *variable,
			      const char *setting)
{
	const size_t len = strlen(setting);
	size_t rows[3][NAME_MAX_BYTES] = { { 0 } };
	int previous = 0;

	for (size_t j = 0; j <= len; j++)
		rows[0][j] = j;
	for (size_t i = 1; i <= variable->len; i++) {
		const int c = toupper((unsigned char)variable->name[i - 1]);
		const size_t *above = rows[(i + 2) % 3];
		const size_t *two_above = rows[(i + 1) % 3];
		size_t *row = rows[i % 3];

		row[0] = i;
		for (size_t j = 1; j <= len; j++) {
			row[j] = weft_min(above[j - 1] + (c != setting[j - 1]),
					  weft_min(above[j], row[j - 1]) + 1);
			if (j > 1 && c == setting[j - 2] &&
			    previous == setting[j - 1])
				row[j] = weft_min(row[j], two_above[j - 2] + 1);
		}
		previous = c;
	}
	return rows[variable->len % 3][len];
}

/* @words has underscores between them. */
static bool is_among(const char *word, size_t len, const char *words)
{
	while (*words) {
		const size_t own = strcspn(words, "_");

		if (own == len && !strncasecmp(word, words, len))
			return true;
		words += own + (words[own] == '_');
	}
	return false;
}

static bool shares_a_word(const struct weft_variable *variable,
			  const char *words)
{
	size_t start = 0;

	for (size_t i = 0; i <= variable->len; i++) {
		if (i < variable->len && variable->name[i] != '_')
			continue;
		if (is_among(variable->name + start, i - start, words))
			return true;
		start = i + 1;
	}
	return false;
}

/* No setting takes a file name or a compiler's option. */
static bool describes_a_package(const struct weft_variable *variable)
{
	const char *value = variable->value;
	const char *last = memrchr(variable->name, '_', variable->len);

	if (!*value || strchr(value, '/') || strchr("~$.", *value) ||
	    (*value == '-' && !isdigit((unsigned char)value[1])))
		return true;
	last = last ? last + 1 : variable->name;
	return is_among(last, variable->len - (size_t)(last - variable->name),
			package_words);
}

enum weft_likeness weft_spelling_compare(const struct weft_variable *variable,
					 const char *setting, bool value_fits)
{
	const size_t distance = weft_spelling_distance(variable, setting);
	/* Any number fits several settings, so it is weak evidence. */
	const bool word_fits =
		value_fits && !isdigit((unsigned char)*variable->value);
	/* Few slips change the first letter, and many other words do. */
	const bool other_start =
		toupper((unsigned char)*variable->name) != *setting &&
		(distance == 2 || (distance == 1 && !value_fits));

	if (distance <= 2 && strlen(setting) >= LONG_NAME)
		return other_start ? WEFT_RELATED : WEFT_MISSPELT;
	if (describes_a_package(variable))
		return WEFT_UNRELATED;
	if (distance <= 1 || (distance == 2 && word_fits))
		return other_start ? WEFT_RELATED : WEFT_MISSPELT;
	if (value_fits && shares_a_word(variable, setting))
		return WEFT_RELATED;
	for (size_t i = 0; i < WEFT_COUNT(other_words); i++)
		if (!strcmp(setting, other_words[i].setting) &&
		    shares_a_word(variable, other_words[i].words))
			return WEFT_RELATED;
	return WEFT_UNRELATED;
}
