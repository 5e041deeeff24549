// SPDX-License-Identifier: BSD-3-Clause
/*
 * Walking a compiled type. The recursion is as deep as the loops nest, which
 * WEFT_TYPE_MAX_DEPTH limits.
 */
#include "net/layout/walk.h"

static void visit_loop(const struct weft_walk *walk,
		       const struct weft_node *loop, uintptr_t base,
		       size_t count, char *packed);
static void visit_range(const struct weft_walk *walk,
			const struct weft_node *node, uintptr_t base,
			size_t skip, char *packed, size_t len);

/* Many x86 processors take three times as long to divide 64 bits. */
static size_t divide(uint64_t a, uint64_t b)
{
	if (a < b)
		return 0;
	return a >> 32 ? a / b : (uint32_t)a / (uint32_t)b;
}

static const int32_t *table_of(const struct weft_walk *walk,
			       const struct weft_node *node)
{
	return weft_type_table(walk->type) + node->first;
}

/* Return: where a block is, or what a loop's children count from. */
static uintptr_t item_at(const struct weft_walk *walk,
			 const struct weft_node *node, uintptr_t base,
			 size_t index)
{
	return base + node->offset +
	       (node->kind == WEFT_NODE_INDEXED
			? (uintptr_t)table_of(walk, node)[index]
			: index * node->stride);
}

static struct weft_run run_of(const struct weft_walk *walk,
			      const struct weft_node *node, uintptr_t base,
			      size_t index, size_t count, char *packed)
{
	return (struct weft_run){
		.memory = base + node->offset + index * node->stride,
		.stride = node->stride,
		.table = node->kind == WEFT_NODE_INDEXED
				 ? table_of(walk, node) + index
				 : NULL,
		.packed = packed,
		.pitch = node->len,
		.len = node->len,
		.count = count,
	};
}

/*
 * Visit all of @node in each of @rows->count repeats of an enclosing loop. The
 * longer of the two dimensions makes the runs.
 */
static void visit_rows(const struct weft_walk *walk,
		       const struct weft_node *node, struct weft_run *rows,
		       uintptr_t base, char *packed)
{
	if (node->count > rows->count) {
		struct weft_run row =
			run_of(walk, node, base, 0, node->count, packed);

		for (size_t left = rows->count; left; left--) {
			if (node->kind == WEFT_NODE_LOOP)
				visit_loop(walk, node, row.memory, row.count,
					   row.packed);
			else
				walk->visit(&row, walk->arg);
			row.memory += rows->stride;
			row.packed += rows->pitch;
		}
		return;
	}
	for (size_t i = 0; i < node->count; i++, packed += node->len) {
		const uintptr_t item = item_at(walk, node, base, i);

		if (node->kind != WEFT_NODE_LOOP) {
			rows->memory = item;
			rows->packed = packed;
			rows->len = node->len;
			walk->visit(rows, walk->arg);
		}
		for (size_t j = 0; j < node->children; j++) {
			const struct weft_node *child =
				&walk->type->nodes[node->first + j];

			visit_rows(walk, child, rows, item,
				   packed + child->start);
		}
	}
}

static void visit_loop(const struct weft_walk *walk,
		       const struct weft_node *loop, uintptr_t base,
		       size_t count, char *packed)
{
	const struct weft_node *children = &walk->type->nodes[loop->first];
	const size_t most = count * loop->len <= walk->tile
				    ? count
				    : 1 + divide(walk->tile, loop->len);
	struct weft_run rows = { .stride = loop->stride, .pitch = loop->len };

	for (; count; count -= rows.count) {
		rows.count = weft_min(count, most);
		for (size_t i = 0; i < loop->children; i++)
			visit_rows(walk, &children[i], &rows, base,
				   packed + children[i].start);
		base += rows.count * rows.stride;
		packed += rows.count * rows.pitch;
	}
}

/* Visit @count whole items of @node, from the one at @index on. */
static void visit_items(const struct weft_walk *walk,
			const struct weft_node *node, uintptr_t base,
			size_t index, size_t count, char *packed)
{
	const struct weft_run run =
		run_of(walk, node, base, index, count, packed);

	if (node->kind == WEFT_NODE_LOOP)
		visit_loop(walk, node, run.memory, count, packed);
	else
		walk->visit(&run, walk->arg);
}

/* Return: the child of @loop that has the byte at @offset of an item. */
static const struct weft_node *find_child(const struct weft_walk *walk,
					  const struct weft_node *loop,
					  size_t offset)
{
	const struct weft_node *child = &walk->type->nodes[loop->first];

	for (size_t n = loop->children; n > 1; n -= n / 2)
		if (child[n / 2].start <= offset)
			child += n / 2;
	return child;
}

/* Visit @len bytes within the @item of @node, after its first @skip. */
static void visit_part(const struct weft_walk *walk,
		       const struct weft_node *node, uintptr_t item,
		       size_t skip, char *packed, size_t len)
{
	const struct weft_node *child;

	if (node->kind != WEFT_NODE_LOOP) {
		const struct weft_run run = { .memory = item + skip,
					      .packed = packed,
					      .pitch = len,
					      .len = len,
					      .count = 1 };

		walk->visit(&run, walk->arg);
		return;
	}
	child = find_child(walk, node, skip);
	for (skip -= child->start; len; child++, skip = 0) {
		const size_t whole = child->count * child->len;
		const size_t part = weft_min(len, whole - skip);

		if (part == whole)
			visit_items(walk, child, item, 0, child->count, packed);
		else
			visit_range(walk, child, item, skip, packed, part);
		packed += part;
		len -= part;
	}
}

/* Visit the @len bytes that follow the first @skip of @node. */
static void visit_range(const struct weft_walk *walk,
			const struct weft_node *node, uintptr_t base,
			size_t skip, char *packed, size_t len)
{
	size_t index = divide(skip, node->len), whole;

	skip -= index * node->len;
	if (skip && len) {
		const size_t part = weft_min(len, node->len - skip);

		visit_part(walk, node, item_at(walk, node, base, index++), skip,
			   packed, part);
		packed += part;
		len -= part;
	}
	whole = divide(len, node->len);
	if (whole)
		visit_items(walk, node, base, index, whole, packed);
	len -= whole * node->len;
	if (len)
		visit_part(walk, node, item_at(walk, node, base, index + whole),
			   0, packed + whole * node->len, len);
}

WEFT_NOINLINE void weft_walk(struct weft_walk *walk,
			     const struct weft_layout *layout, const void *base,
			     size_t skip, char *packed, size_t len)
{
	struct weft_node strided;
	const struct weft_node *root = &strided;

	if (layout->kind == WEFT_LAYOUT_TYPE) {
		walk->type = layout->type;
		root = &layout->type->root;
	} else {
		strided =
			(struct weft_node){ .kind = WEFT_NODE_STRIDED,
					    .stride = (uint64_t)layout->stride,
					    .count = UINT64_MAX,
					    .len = layout->block };
	}
	visit_range(walk, root, (uintptr_t)base, skip, packed, len);
}
