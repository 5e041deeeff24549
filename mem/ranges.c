// SPDX-License-Identifier: BSD-3-Clause
/* An AVL tree of ranges, ordered by their starts. */
#include "mem/ranges.h"

/* A tree that high would have more nodes than fit in any memory. */
enum {
	MAX_HEIGHT = 80
};

/* The links that lead from the root to a node. */
struct descent {
	struct weft_range_node **links[MAX_HEIGHT];
	size_t depth;
};

static int height_of(const struct weft_range_node *node)
{
	return node ? node->height : 0;
}

static void set_height(struct weft_range_node *node)
{
	const int left = height_of(node->child[0]);
	const int right = height_of(node->child[1]);

	node->height = 1 + (left > right ? left : right);
}

/* Put the child on @side in the place of the node at @link. */
static void rotate(struct weft_range_node **link, bool side)
{
	struct weft_range_node *parent = *link, *child = parent->child[side];

	parent->child[side] = child->child[!side];
	child->child[!side] = parent;
	set_height(parent);
	set_height(child);
	*link = child;
}

static void balance(struct weft_range_node **link)
{
	struct weft_range_node *node = *link;
	const bool side = height_of(node->child[1]) > height_of(node->child[0]);
	const struct weft_range_node *tall = node->child[side];

	if (!tall || tall->height - height_of(node->child[!side]) < 2) {
		set_height(node);
		return;
	}
	if (tall->child[!side] &&
	    tall->child[!side]->height > height_of(tall->child[side]))
		rotate(&node->child[side], !side);
	rotate(link, side);
}

/* Nothing changes above a subtree that has kept its height. */
static void balance_upwards(struct descent *descent)
{
	while (descent->depth) {
		struct weft_range_node **link =
			descent->links[--descent->depth];
		const int before = (*link)->height;

		balance(link);
		if ((*link)->height == before)
			break;
	}
}

/* Return: the link that points to @node, or the empty one where it belongs. */
static struct weft_range_node **descend(struct weft_ranges *tree,
					const struct weft_range_node *node,
					struct descent *descent)
{
	struct weft_range_node **link = &tree->root;

	descent->depth = 0;
	while (*link && *link != node) {
		descent->links[descent->depth++] = link;
		link = &(*link)->child[node->range.start >
				       (*link)->range.start];
	}
	return link;
}

void weft_ranges_insert(struct weft_ranges *tree, struct weft_range_node *node)
{
	struct descent descent;

	node->child[0] = node->child[1] = NULL;
	node->height = 1;
	*descend(tree, node, &descent) = node;
	balance_upwards(&descent);
}

/* Put the next higher node in the place of the one at @link. */
static void replace_by_successor(struct weft_range_node **link,
				 struct descent *descent)
{
	struct weft_range_node *node = *link, **next = &node->child[1];
	const size_t below = descent->depth + 1;
	struct weft_range_node *successor;

	descent->links[descent->depth++] = link;
	for (; (*next)->child[0]; next = &(*next)->child[0])
		descent->links[descent->depth++] = next;
	successor = *next;
	*next = successor->child[1];
	successor->child[0] = node->child[0];
	successor->child[1] = node->child[1];
	successor->height = node->height;
	*link = successor;
	if (descent->depth > below)
		descent->links[below] = &successor->child[1];
}

void weft_ranges_remove(struct weft_ranges *tree, struct weft_range_node *node)
{
	struct descent descent;
	struct weft_range_node **link = descend(tree, node, &descent);

	if (*link && node->child[1])
		replace_by_successor(link, &descent);
	else
		*link = node->child[0];
	balance_upwards(&descent);
}

/* The lowest node that starts at or after @start and ends at or after @end. */
static struct weft_range_node *first_from(const struct weft_ranges *tree,
					  uintptr_t start, uintptr_t end)
{
	struct weft_range_node *found = NULL;

	for (struct weft_range_node *node = tree->root; node;) {
		const bool too_low =
			node->range.start < start || node->range.end < end;

		if (!too_low)
			found = node;
		node = node->child[too_low];
	}
	return found;
}

struct weft_range_node *weft_ranges_covering(const struct weft_ranges *tree,
					     struct weft_range range)
{
	struct weft_range_node *node = first_from(tree, 0, range.end);

	return node && node->range.start <= range.start ? node : NULL;
}

struct weft_range_node *weft_ranges_overlapping(const struct weft_ranges *tree,
						struct weft_range range)
{
	struct weft_range_node *node = first_from(tree, 0, range.start + 1);

	return node && node->range.start < range.end ? node : NULL;
}

struct weft_range_node *weft_ranges_within(const struct weft_ranges *tree,
					   struct weft_range range)
{
	struct weft_range_node *node = first_from(tree, range.start, 0);

	return node && node->range.end <= range.end ? node : NULL;
}
