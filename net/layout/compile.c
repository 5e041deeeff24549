// SPDX-License-Identifier: BSD-3-Clause
/*
 * Compiling a description into as few nodes as will do, since the copy loops
 * are fast and going from one node to the next is not.
 *
 * Blocks that touch are joined, loops around a single node are merged with it,
 * patterns that were written out become loops, and what is still short and
 * irregular goes into a table. No step unrolls a loop or does more than a fixed
 * amount of work for each entry.
 */
#include <stdlib.h>
#include <string.h>

#include "net/layout/type.h"

enum {
	/* A pattern of this many nodes or fewer, this often, becomes a loop. */
	MAX_PERIOD = 8,
	MIN_REPEATS = 16,
	/* A table replaces at least so many nodes, with so many entries each.
	 */
	MIN_TABLE_NODES = 16,
	MAX_ENTRIES_PER_NODE = 16,
};

/* A sequence of siblings grows on @stack, and moves to @nodes when complete. */
struct compiler {
	struct weft_node *stack;
	size_t top;
	struct weft_node *nodes;
	size_t node_count;
	int32_t *table;
	size_t table_count;
};

static bool is_one_block(const struct weft_node *node)
{
	return node->kind == WEFT_NODE_STRIDED && node->count == 1;
}

static struct weft_node strided(uint64_t offset, uint64_t len, uint64_t count,
				uint64_t stride)
{
	const bool dense = count == 1 || stride == len;

	return (struct weft_node){ .kind = WEFT_NODE_STRIDED,
				   .offset = offset,
				   .stride = dense ? 0 : stride,
				   .count = dense ? 1 : count,
				   .len = dense ? len * count : len };
}

/* Return: one node for @count repeats of the @n nodes at @body. */
static struct weft_node repeat(struct compiler *compiler,
			       const struct weft_node *body, size_t n,
			       uint64_t count, uint64_t stride)
{
	struct weft_node node = { .kind = WEFT_NODE_LOOP,
				  .stride = stride,
				  .count = count,
				  .first = compiler->node_count,
				  .children = (uint32_t)n };

	if (n == 1 && is_one_block(body))
		return strided(body->offset, body->len, count, stride);
	if (n == 1 && body->kind != WEFT_NODE_INDEXED &&
	    body->count * body->stride == stride) {
		node = *body;
		node.count *= count;
		return node;
	}
	for (size_t i = 0; i < n; i++) {
		struct weft_node *child =
			&compiler->nodes[compiler->node_count++];

		*child = body[i];
		child->start = node.len;
		node.len += child->count * child->len;
	}
	return node;
}

static bool is_shifted(const struct weft_node *a, const struct weft_node *b,
		       uint64_t shift)
{
	return b->offset - a->offset == shift && a->len == b->len &&
	       a->count == b->count && a->stride == b->stride &&
	       a->kind == WEFT_NODE_STRIDED && b->kind == WEFT_NODE_STRIDED;
}

/*
 * The two rewrites. Each may replace the first few of the @n nodes at @from
 * with one at @to, which may be the same place. Return: how many it replaced.
 */
typedef size_t rewrite_fn(struct compiler *compiler, struct weft_node *to,
			  const struct weft_node *from, size_t n);

static size_t make_loop(struct compiler *compiler, struct weft_node *to,
			const struct weft_node *from, size_t n)
{
	for (size_t period = 1;
	     period <= MAX_PERIOD && period * MIN_REPEATS <= n; period++) {
		const uint64_t stride = from[period].offset - from->offset;
		const struct weft_node *last =
			&from[period * (MIN_REPEATS - 1)];
		size_t end = period;

		/* Irregular blocks nearly always fail this, predictably. */
		if (last->offset - from->offset != stride * (MIN_REPEATS - 1))
			continue;
		while (end < n &&
		       is_shifted(&from[end - period], &from[end], stride))
			end++;
		if (end >= period * MIN_REPEATS) {
			*to = repeat(compiler, from, period, end / period,
				     stride);
			return end - end % period;
		}
	}
	return 0;
}

static uint32_t common_divisor(uint32_t a, uint32_t b)
{
	/* Usually @b is a power of two that divides @a. */
	if (!((a | b) & (b - 1)))
		return b;
	while (b) {
		const uint32_t rest = a % b;

		a = b;
		b = rest;
	}
	return a;
}

/* Whether a table's entries, which count from @origin, reach all of @node. */
static bool is_in_reach(const struct weft_node *node, uint64_t origin)
{
	const uint64_t reach = INT32_MAX / (2 * MAX_ENTRIES_PER_NODE);

	return node->kind == WEFT_NODE_STRIDED && node->len <= reach &&
	       node->stride + reach <= 2 * reach &&
	       node->offset - origin + INT32_MAX / 2 <= INT32_MAX;
}

/*
 * Blocks of different lengths are cut into equal units, so that the copy loop
 * has no branch to mispredict.
 */
static size_t make_table(struct compiler *compiler, struct weft_node *to,
			 const struct weft_node *from, size_t n)
{
	struct weft_node table = { .kind = WEFT_NODE_INDEXED,
				   .offset = from->offset,
				   .len = from->len,
				   .first = compiler->table_count };
	uint64_t longest = 0;
	size_t taken = 0;

	if (n < MIN_TABLE_NODES)
		return 0;
	for (; taken < n && is_in_reach(&from[taken], table.offset); taken++) {
		const uint64_t unit = common_divisor((uint32_t)from[taken].len,
						     (uint32_t)table.len);

		longest =
			weft_max(longest, from[taken].count * from[taken].len);
		if (longest > unit * MAX_ENTRIES_PER_NODE)
			break;
		table.len = unit;
	}
	if (taken < MIN_TABLE_NODES)
		return 0;
	for (const struct weft_node *node = from; node < from + taken; node++)
		for (uint64_t i = 0; i < node->count; i++)
			for (uint64_t at = 0; at < node->len; at += table.len)
				compiler->table[compiler->table_count++] =
					(int32_t)(node->offset - table.offset +
						  i * node->stride + at);
	table.count = compiler->table_count - table.first;
	*to = table;
	return taken;
}

/* Return: how many of the @n nodes at @body are left. */
static size_t apply(struct compiler *compiler, rewrite_fn *rewrite,
		    struct weft_node *body, size_t n)
{
	size_t kept = 0;

	for (size_t i = 0; i < n; kept++) {
		const size_t replaced =
			rewrite(compiler, &body[kept], &body[i], n - i);

		if (replaced)
			i += replaced;
		else
			body[kept] = body[i++];
	}
	return kept;
}

/* Pop the sequence that starts at @floor. Return: a node that repeats it. */
static struct weft_node close_loop(struct compiler *compiler, size_t floor,
				   uint64_t count, uint64_t stride)
{
	struct weft_node *body = &compiler->stack[floor];
	size_t n = compiler->top - floor;

	n = apply(compiler, make_loop, body, n);
	n = apply(compiler, make_table, body, n);
	compiler->top = floor;
	return repeat(compiler, body, n, count, stride);
}

/* Add @node to the sequence that starts at @floor. */
static void push(struct compiler *compiler, size_t floor, struct weft_node node)
{
	if (compiler->top > floor && is_one_block(&node)) {
		struct weft_node *last = &compiler->stack[compiler->top - 1];

		if (is_one_block(last) &&
		    last->offset + last->len == node.offset) {
			last->len += node.len;
			return;
		}
	}
	compiler->stack[compiler->top++] = node;
}

/* Add @n entries, whose offsets count from @origin, to that sequence. */
static void push_entries(struct compiler *compiler, size_t floor,
			 const struct weft_blocks *entries, size_t n,
			 uint64_t origin)
{
	for (size_t i = 0; i < n; i += 1 + entries[i].nested) {
		const struct weft_blocks *entry = &entries[i];
		const uint64_t offset = origin + (uint64_t)entry->offset;
		const uint64_t stride = (uint64_t)entry->stride;
		const size_t inner = compiler->top;

		if (!entry->count)
			continue;
		if (entry->len) {
			push(compiler, floor,
			     strided(offset, entry->len, entry->count, stride));
			continue;
		}
		push_entries(compiler, entry->count == 1 ? floor : inner,
			     entry + 1, entry->nested, offset);
		if (entry->count > 1 && compiler->top > inner)
			push(compiler, floor,
			     close_loop(compiler, inner, entry->count, stride));
	}
}

static struct weft_type *assemble(const struct compiler *compiler,
				  struct weft_node root,
				  struct weft_span element)
{
	const struct weft_type head = { .root = root,
					.element = element,
					.node_count = compiler->node_count,
					.table_count = compiler->table_count };
	struct weft_type *type = malloc(weft_type_footprint(&head));

	if (!type)
		return NULL;
	*type = head;
	memcpy(type->nodes, compiler->nodes,
	       head.node_count * sizeof(*type->nodes));
	memcpy(type->nodes + head.node_count, compiler->table,
	       head.table_count * sizeof(*compiler->table));
	return type;
}

struct weft_type *weft_type_compile(const struct weft_type_args *args,
				    struct weft_span element)
{
	/* An entry makes one node at most, and rewrites only remove nodes. */
	const size_t most = args->count + 1;
	struct compiler compiler = {
		.stack = reallocarray(NULL, most,
				      2 * sizeof(struct weft_node) +
					      MAX_ENTRIES_PER_NODE *
						      sizeof(int32_t)),
	};
	struct weft_node root = { 0 };
	struct weft_type *type;

	if (!compiler.stack)
		return NULL;
	compiler.nodes = compiler.stack + most;
	compiler.table = (void *)(compiler.nodes + most);
	push_entries(&compiler, 0, args->blocks, args->count, 0);
	if (element.len)
		root = close_loop(&compiler, 0, UINT64_MAX / element.len,
				  (uint64_t)args->extent);
	type = assemble(&compiler, root, element);
	free(compiler.stack);
	return type;
}
