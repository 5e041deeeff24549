// SPDX-License-Identifier: BSD-3-Clause
/* Sizing a table of FIFOs. */
#include "net/tag/table.h"

static size_t bin_count(const struct weft_table *table)
{
	return (size_t)1 << (64 - table->shift);
}

void weft_table_init(struct weft_table *table, const struct weft_env *env)
{
	*table = (struct weft_table){
		.bins = table->first_bins,
		.shift = 64 - WEFT_TABLE_FIRST_BITS,
		.limit = WEFT_TABLE_FIRST_BINS,
		.env = env,
	};
}

void weft_table_resize(struct weft_table *table)
{
	struct weft_table_node **old = table->bins, **bins = table->first_bins;
	const size_t old_count = bin_count(table);
	unsigned int bits = WEFT_TABLE_FIRST_BITS;
	size_t left = table->keys;

	while ((size_t)1 << bits < 2 * table->keys)
		bits++;
	if (64 - bits == table->shift)
		return;
	if (bits > WEFT_TABLE_FIRST_BITS)
		bins = weft_zalloc(table->env, sizeof(*bins) << bits);
	if (!bins) {
		/* The chains only get longer. Try again when they have. */
		table->limit = 2 * weft_max(table->keys, old_count);
		return;
	}
	table->bins = bins;
	table->shift = 64 - bits;
	table->limit = bin_count(table);
	/*
	 * This leaves the old bins empty, as the first ones must be for reuse.
	 */
	for (size_t i = 0; left; i++) {
		for (struct weft_table_node *node; (node = old[i]); left--) {
			struct weft_table_node **bin =
				weft_table_bin(table, node->key);

			old[i] = node->chain;
			node->chain = *bin;
			*bin = node;
		}
	}
	if (old != table->first_bins)
		weft_free_to_system(table->env, old, old_count * sizeof(*old));
}

void weft_table_trim(struct weft_table *table)
{
	/* The bins of a few thousand keys are not worth building again. */
	if (bin_count(table) > 4096 && table->keys < bin_count(table) / 16)
		weft_table_resize(table);
}
