// SPDX-License-Identifier: BSD-3-Clause
/* The calls of weft.h for types, and the check of a description. */
#include "net/layout/type.h"

#include <errno.h>
#include <stdlib.h>

#include "core/log.h"
#include "core/sized.h"

/* Add @entry, which repeats @item, to @span. Return: false on overflow. */
static bool extend(struct weft_span *span, const struct weft_blocks *entry,
		   struct weft_span item)
{
	int64_t len, last, lower, upper;

	if (!entry->count || !item.len)
		return true;
	if (__builtin_mul_overflow(entry->count, item.len, &len) ||
	    __builtin_add_overflow(len, span->len, &len) ||
	    __builtin_mul_overflow(entry->count - 1, entry->stride, &last) ||
	    __builtin_add_overflow(entry->offset, last, &last) ||
	    __builtin_add_overflow(entry->stride < 0 ? last : entry->offset,
				   item.lower, &lower) ||
	    __builtin_add_overflow(entry->stride < 0 ? entry->offset : last,
				   item.upper, &upper))
		return false;
	if (!span->len || lower < span->lower)
		span->lower = lower;
	if (!span->len || upper > span->upper)
		span->upper = upper;
	span->len = (uint64_t)len;
	return true;
}

static int refuse_entry(size_t index, const char *fault)
{
	return weft_fail(-EINVAL, "entry %zu of the type %s", index, fault);
}

/* Check the entries from @first up to @end, and add them to @span. */
static int measure(const struct weft_blocks *entries, size_t first, size_t end,
		   unsigned int depth, struct weft_span *span)
{
	for (size_t i = first; i < end; i += 1 + entries[i].nested) {
		const struct weft_blocks *entry = &entries[i];
		struct weft_span item = { .len = entry->len,
					  .upper = (int64_t)entry->len };
		int err = 0;

		if (entry->nested && entry->len)
			return refuse_entry(i, "has both a length and nested "
					       "entries; give only one");
		if (entry->nested >= end - i)
			return refuse_entry(i, "has more nested entries than "
					       "follow it at its level");
		if (entry->nested && depth == WEFT_TYPE_MAX_DEPTH)
			return refuse_entry(i, "nests deeper than "
					       "WEFT_TYPE_MAX_DEPTH");
		if (entry->nested)
			err = measure(entries, i + 1, i + 1 + entry->nested,
				      depth + 1, &item);
		if (err)
			return err;
		if (!extend(span, entry, item))
			return refuse_entry(i, "takes a length or an offset "
					       "beyond 63 bits");
	}
	return 0;
}

int weft_type_create(const struct weft_type_args *args, struct weft_type **type)
{
	struct weft_span element = { 0 };
	struct weft_type_args known;
	struct weft_type *compiled;
	int err = weft_sized_read(&known, sizeof(known), args);

	if (err)
		return err;
	if (!type)
		return weft_fail(-EINVAL, "the place for the type is NULL");
	if (known.count && !known.blocks)
		return weft_fail(-EINVAL, "the type's entries are NULL");
	if (known.count >= UINT32_MAX)
		return weft_fail(-EINVAL,
				 "a type cannot have %zu entries; describe "
				 "what repeats by a count and a stride",
				 known.count);
	err = measure(known.blocks, 0, known.count, 0, &element);
	if (err)
		return err;
	compiled = weft_type_compile(&known, element);
	if (!compiled)
		return weft_fail_memory();
	compiled->extent = known.extent;
	*type = compiled;
	return 0;
}

void weft_type_free(struct weft_type *type)
{
	if (type && !atomic_fetch_sub(&type->keepers, 1))
		free(type);
}

int weft_type_info(const struct weft_type *type, struct weft_type_info *info)
{
	struct weft_type_info known = { .size = sizeof(known) };

	if (!type)
		return weft_type_check(type, 0);
	known.len = type->element.len;
	known.lower = type->element.lower;
	known.upper = type->element.upper;
	known.footprint = weft_type_footprint(type);
	return weft_sized_write(info, &known, sizeof(known));
}

int weft_type_check(const struct weft_type *type, size_t len)
{
	if (!type)
		return weft_fail(-EINVAL, "the type is NULL");
	if (len && !type->element.len)
		return weft_fail(-EINVAL,
				 "the type is empty, and cannot hold %zu bytes",
				 len);
	return 0;
}
