// SPDX-License-Identifier: BSD-3-Clause
/* Buffers that are not contiguous. */
#include "net/conn/buffer.h"

#include <errno.h>

#include "core/log.h"
#include "core/sized.h"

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

WEFT_NOINLINE int weft_buffer_check(const void *base, size_t len,
				    const struct weft_layout *layout)
{
	struct weft_layout known;
	int err;

	if (!layout)
		return base || !len ? 0
				    : weft_fail(-EINVAL, "the buffer is NULL");
	err = weft_sized_read(&known, sizeof(known), layout);
	if (err)
		return err;
	if (layout->size < FIRST_LAYOUT_SIZE)
		return weft_fail(-EINVAL, "the layout's size field is too "
					  "small; set it to its sizeof");
	if (known.kind == WEFT_LAYOUT_IOV)
		return check_iov(layout, len);
	if (known.kind == WEFT_LAYOUT_STRIDED && known.block && base)
		return 0;
	if (known.kind == WEFT_LAYOUT_STREAM && (known.pack || known.unpack))
		return 0;
	return weft_fail(-EINVAL,
			 "the layout is incomplete: IOV needs a list, STRIDED "
			 "a buffer and a block size, and STREAM a function");
}

struct iovec weft_buffer_segment(struct weft_buffer *buffer, size_t offset,
				 size_t max)
{
	const struct weft_layout *layout = buffer->layout;
	struct iovec segment;

	if (!layout)
		return (struct iovec){ buffer->base + offset, max };
	if (layout->kind == WEFT_LAYOUT_STRIDED) {
		segment.iov_base =
			buffer->base +
			(ptrdiff_t)(offset / layout->block) * layout->stride;
		segment.iov_len = layout->block;
		offset %= layout->block;
	} else {
		while (offset - buffer->segment_offset >=
		       layout->iov[buffer->segment].iov_len)
			buffer->segment_offset +=
				layout->iov[buffer->segment++].iov_len;
		segment = layout->iov[buffer->segment];
		offset -= buffer->segment_offset;
	}
	return (struct iovec){ (char *)segment.iov_base + offset,
			       weft_min(segment.iov_len - offset, max) };
}

ssize_t weft_layout_pack(struct weft_buffer *buffer, size_t offset, void *to,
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
	for (size_t done = 0; done < len;) {
		const struct iovec segment =
			weft_buffer_segment(buffer, offset + done, len - done);

		memcpy((char *)to + done, segment.iov_base, segment.iov_len);
		done += segment.iov_len;
	}
	return (ssize_t)len;
}

int weft_buffer_pack_all(struct weft_buffer *buffer, void *to, size_t len)
{
	if (!buffer->layout) {
		weft_copy(to, buffer->base, len);
		return 0;
	}
	for (size_t done = 0; done < len;) {
		const ssize_t packed = weft_layout_pack(
			buffer, done, (char *)to + done, len - done);

		if (packed < 0)
			return (int)packed;
		done += (size_t)packed;
	}
	return 0;
}

int weft_layout_unpack(struct weft_buffer *buffer, size_t offset,
		       const void *from, size_t len)
{
	const struct weft_layout *layout = buffer->layout;

	if (layout->kind == WEFT_LAYOUT_STREAM) {
		if (!layout->unpack ||
		    layout->unpack(layout->state, offset, from, len) < 0)
			return -EIO;
		return 0;
	}
	for (size_t done = 0; done < len;) {
		const struct iovec segment =
			weft_buffer_segment(buffer, offset + done, len - done);

		memcpy(segment.iov_base, (const char *)from + done,
		       segment.iov_len);
		done += segment.iov_len;
	}
	return 0;
}
