/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A compiled type: a tree of nodes, each of which repeats one item. An item is
 * a block of bytes or a sequence of further nodes.
 *
 * The whole is one allocation with fixed-width fields and no pointers, so a
 * copy of its bytes works at any address. Offsets and strides are added modulo
 * 2^64, which makes the negative ones work too.
 */
#ifndef WEFT_NET_LAYOUT_TYPE_H
#define WEFT_NET_LAYOUT_TYPE_H

#include <stdatomic.h>
#include <weft.h>

#include "core/util.h"

enum weft_node_kind {
	WEFT_NODE_STRIDED, /* blocks, @stride apart */
	WEFT_NODE_INDEXED, /* blocks, displaced by the table's entries */
	WEFT_NODE_LOOP,	   /* its children, repeated @stride apart */
};

struct weft_node {
	uint64_t offset; /* of the first block; zero in a loop */
	uint64_t stride;
	uint64_t count; /* of items; never zero, and over one in a loop */
	uint64_t len;	/* packed bytes of one item; never zero */
	uint64_t start; /* packed bytes of the siblings before it */
	uint64_t first; /* its first child, or its first entry in the table */
	uint32_t children;
	uint32_t kind;
};

/* The bytes that part of a description covers, and where they lie. */
struct weft_span {
	uint64_t len;
	int64_t lower;
	int64_t upper;
};

struct weft_type {
	struct weft_node root; /* repeats the element as often as can be */
	struct weft_span element;
	int64_t extent;
	_Atomic uint64_t keepers; /* RMA operations; see weft_type_keep() */
	uint64_t node_count;
	uint64_t table_count;
	struct weft_node nodes[]; /* siblings are adjacent; then the table */
};

static inline const int32_t *weft_type_table(const struct weft_type *type)
{
	return (const void *)(type->nodes + type->node_count);
}

static inline size_t weft_type_footprint(const struct weft_type *type)
{
	return sizeof(*type) + type->node_count * sizeof(*type->nodes) +
	       type->table_count * sizeof(int32_t);
}

/* Make it take one more weft_type_free() to free @type. */
static inline void weft_type_keep(const struct weft_type *type)
{
	atomic_fetch_add(&((struct weft_type *)type)->keepers, 1);
}

/* Return: 0, or -EINVAL if @type cannot describe @len bytes. */
int weft_type_check(const struct weft_type *type, size_t len);

/*
 * Compile a description that has been checked, and found to cover @element.
 * Return: a type for free(), or NULL without memory.
 */
struct weft_type *weft_type_compile(const struct weft_type_args *args,
				    struct weft_span element);

#endif
