/* SPDX-License-Identifier: BSD-3-Clause */
/* A user's buffer in any layout, read or written front to back. */
#ifndef WEFT_NET_LAYOUT_BUFFER_H
#define WEFT_NET_LAYOUT_BUFFER_H

#include <string.h>
#include <weft.h>

#include "core/util.h"

struct weft_buffer {
	char *base;
	const struct weft_layout *layout; /* NULL if contiguous */
	size_t segment;			  /* the iovec last used, */
	size_t segment_offset;		  /* and the offset where it starts */
};

/* Return: 0, or -EINVAL if the arguments cannot describe @len bytes. */
int weft_buffer_check(const void *base, size_t len,
		      const struct weft_layout *layout);

/* Return: an iovec list's contiguous bytes from @offset on, @max at most. */
struct iovec weft_buffer_segment(struct weft_buffer *buffer, size_t offset,
				 size_t max);

/* Return: the bytes produced, of which a stream may give fewer, or -EIO. */
ssize_t weft_layout_pack(struct weft_buffer *buffer, size_t offset, void *to,
			 size_t len);
int weft_layout_unpack(struct weft_buffer *buffer, size_t offset,
		       const void *from, size_t len);

/* Copy all @len bytes from @offset on. Return: 0 or -EIO. */
int weft_buffer_pack(struct weft_buffer *buffer, size_t offset, void *to,
		     size_t len);

/* Return: 0 or -EIO. */
static inline int weft_buffer_unpack(struct weft_buffer *buffer, size_t offset,
				     const void *from, size_t len)
{
	if (weft_unlikely(buffer->layout))
		return len ? weft_layout_unpack(buffer, offset, from, len) : 0;
	/* An empty buffer may be NULL, to which C forbids adding even zero. */
	weft_copy(offset ? buffer->base + offset : buffer->base, from, len);
	return 0;
}

#endif
