// SPDX-License-Identifier: BSD-3-Clause
/* Print the table of results. */
#include "bench/table.h"

#include <stdio.h>

#define KEY_WIDTH 10
#define COLUMN_WIDTH 20

void table_print_header(const struct options *options, const char *key,
			const char *const columns[MAX_COLUMNS])
{
	printf("# %-*s", KEY_WIDTH - 2, key);
	for (int i = 0; i < MAX_COLUMNS && columns[i]; i++)
		printf("%*s", COLUMN_WIDTH, columns[i]);
	if (options->validate)
		printf("%*s", COLUMN_WIDTH, "Validation");
	putchar('\n');
	fflush(stdout);
}

/* How many decimals give at least four significant digits. */
static int decimals(double figure)
{
	return figure < 0.1 ? 6 : figure < 1 ? 4 : figure < 10 ? 3 : 2;
}

void table_print_row(const struct options *options, int key,
		     const char *const columns[MAX_COLUMNS],
		     const double figures[MAX_COLUMNS], bool passed)
{
	printf("%-*d", KEY_WIDTH, key);
	for (int i = 0; i < MAX_COLUMNS && columns[i]; i++)
		printf("%*.*f", COLUMN_WIDTH, decimals(figures[i]), figures[i]);
	if (options->validate)
		printf("%*s", COLUMN_WIDTH, passed ? "Pass" : "Fail");
	putchar('\n');
	fflush(stdout);
}
