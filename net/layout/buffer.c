// SPDX-License-Identifier: BSD-3-Clause
/* Checking, packing and unpacking a buffer, for each kind of layout. */
#include "net/layout/buffer.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#include "core/log.h"
#include "core/sized.h"
#include "net/layout/copy.h"

/*
 * Operations read the caller's own struct and not a copy, so it must have all
 * the fields of the first release. A later field needs a check of its size.
 */
#define FIRST_LAYOUT_SIZE (offsetof(struct weft_layout, state) + sizeof(void *))

static int check_iov(const struct weft_layout *layout, size_t len)
{
	for (size_t i = 0; layout->iov && i < layout->iov_count && len; i++) {
		if (layout->iov[i].iov_len && !layout->iov[i].iov_base)
			return weft_fail(
				-EINVAL,
				"segment %zu of the iovec list is NULL", i);
		len -= weft_min(len, layout->iov[i].iov_len);
	}
	if (len)
		return weft_fail(-EINVAL,
				 "the iovec list is %zu bytes shorter than "
				 "the operation's length",
				 len);
	return 0;
}

static int check_base(const void *base, size_t len)
{
	return base || !len ? 0 : weft_fail(-EINVAL, "the buffer is NULL");
}

/* @layout has all the fields of this release. */
static int check_layout(const void *base, size_t len,
			const struct weft_layout *layout)
{
	int err;

	switch (layout->kind) {
	case WEFT_LAYOUT_IOV:
		return check_iov(layout, len);
	case WEFT_LAYOUT_STRIDED:
		if (!layout->block || !base)
			return weft_fail(-EINVAL,
					 "a strided layout needs a buffer and "
					 "a block size");
		return 0;
	case WEFT_LAYOUT_STREAM:
		if (!layout->pack && !layout->unpack)
			return weft_fail(-EINVAL,
					 "a stream layout needs a pack "
					 "or an unpack function");
		return 0;
	case WEFT_LAYOUT_TYPE:
		err = weft_type_check(layout->type, len);
		return err ? err : check_base(base, len);
	default:
		return weft_fail(-EINVAL,
				 "the layout's kind is %" PRIu64
				 "; set it to a WEFT_LAYOUT_* value",
				 layout->kind);
	}
}

WEFT_NOINLINE int weft_buffer_check(const void *base, size_t len,
				    const struct weft_layout *layout)
{
	struct weft_layout known;
	int err;

	if (!layout)
		return check_base(base, len);
	if (weft_likely(layout->size == sizeof(known)))
		return check_layout(base, len, layout);
	err = weft_sized_read(&known, sizeof(known), layout);
	if (err)
		return err;
	if (layout->size < FIRST_LAYOUT_SIZE)
		return weft_fail(-EINVAL, "the layout's size field is too "
					  "small; set it to its sizeof");
	/* Operations would read the rest of a pointer that is cut short. */
	if (layout->size < sizeof(known))
		known.type = NULL;
	return check_layout(base, len, &known);
}

struct iovec weft_buffer_segment(struct weft_buffer *buffer, size_t offset,
				 size_t max)
{
	const struct iovec *iov = buffer->layout->iov;

	while (offset - buffer->segment_offset >= iov[buffer->segment].iov_len)
		buffer->segment_offset += iov[buffer->segment++].iov_len;
	iov += buffer->segment;
	offset -= buffer->segment_offset;
	return (struct iovec){ (char *)iov->iov_base + offset,
			       weft_min(iov->iov_len - offset, max) };
}

static inline void copy_segment(struct iovec segment, char *packed, bool packs)
{
	if (packs)
		weft_copy_block(packed, segment.iov_base, segment.iov_len);
	else
		weft_copy_block(segment.iov_base, packed, segment.iov_len);
}

static inline void copy_list(struct weft_buffer *buffer, size_t offset,
			     char *packed, size_t len, bool packs)
{
	const struct iovec first = weft_buffer_segment(buffer, offset, len);
	const struct iovec *iov = &buffer->layout->iov[buffer->segment + 1];
	size_t done = first.iov_len;

	copy_segment(first, packed, packs);
	if (done == len)
		return;
	for (; iov->iov_len < len - done; iov++) {
		const struct iovec segment = *iov;

		copy_segment(segment, packed + done, packs);
		done += segment.iov_len;
	}
	copy_segment((struct iovec){ iov->iov_base, len - done }, packed + done,
		     packs);
	buffer->segment = (size_t)(iov - buffer->layout->iov);
	buffer->segment_offset = offset + done;
}

static inline void copy(struct weft_buffer *buffer, size_t offset, char *packed,
			size_t len, bool packs)
{
	struct weft_walk walk = {
		.visit = packs ? weft_run_pack : weft_run_unpack,
		.tile = WEFT_COPY_TILE,
	};

	if (!len)
		return;
	if (buffer->layout->kind == WEFT_LAYOUT_IOV)
		copy_list(buffer, offset, packed, len, packs);
	else
		weft_walk(&walk, buffer->layout, buffer->base, offset, packed,
			  len);
}

WEFT_HOT WEFT_NOINLINE ssize_t weft_layout_pack(struct weft_buffer *buffer,
						size_t offset, void *to,
						size_t len)
{
	const struct weft_layout *layout = buffer->layout;

	if (layout->kind == WEFT_LAYOUT_STREAM) {
		const ssize_t packed =
			layout->pack
				? layout->pack(layout->state, offset, to, len)
				: 0;

		return packed > 0 && (size_t)packed <= len ? packed : -EIO;
	}
	copy(buffer, offset, to, len, true);
	return (ssize_t)len;
}

int weft_buffer_pack(struct weft_buffer *buffer, size_t offset, void *to,
		     size_t len)
{
	if (!buffer->layout) {
		weft_copy(to, offset ? buffer->base + offset : buffer->base,
			  len);
		return 0;
	}
	for (size_t done = 0; done < len;) {
		const ssize_t packed = weft_layout_pack(
			buffer, offset + done, (char *)to + done, len - done);

		if (packed < 0)
			return (int)packed;
		done += (size_t)packed;
	}
	return 0;
}

WEFT_HOT WEFT_NOINLINE int weft_layout_unpack(struct weft_buffer *buffer,
					      size_t offset, const void *from,
					      size_t len)
{
	const struct weft_layout *layout = buffer->layout;

	if (layout->kind == WEFT_LAYOUT_STREAM) {
		if (!layout->unpack ||
		    layout->unpack(layout->state, offset, from, len) < 0)
			return -EIO;
		return 0;
	}
	copy(buffer, offset, (char *)from, len, false);
	return 0;
}

static int check_range(const struct weft_buffer *buffer, size_t offset,
		       const void *packed, size_t len)
{
	if (len > SSIZE_MAX || len > SIZE_MAX - offset)
		return weft_fail(-EINVAL,
				 "no message has %zu bytes from offset %zu on",
				 len, offset);
	if (len && !packed)
		return weft_fail(-EINVAL, "the packed bytes are NULL");
	return weft_buffer_check(buffer->base, offset + len, buffer->layout);
}

int weft_pack(const struct weft_layout *layout, const void *buf, size_t offset,
	      void *to, size_t len)
{
	struct weft_buffer buffer = { .base = (char *)buf, .layout = layout };
	const int err = check_range(&buffer, offset, to, len);

	if (!err && weft_buffer_pack(&buffer, offset, to, len))
		return weft_fail(-EIO, "the stream's pack function has failed");
	return err;
}

int weft_unpack(const struct weft_layout *layout, void *buf, size_t offset,
		const void *from, size_t len)
{
	struct weft_buffer buffer = { .base = buf, .layout = layout };
	const int err = check_range(&buffer, offset, from, len);

	if (!err && weft_buffer_unpack(&buffer, offset, from, len))
		return weft_fail(-EIO,
				 "the stream's unpack function has failed");
	return err;
}
