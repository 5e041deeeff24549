/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing records into the space that a link has reserved. */
#ifndef WEFT_NET_CONN_RECORD_H
#define WEFT_NET_CONN_RECORD_H

#include "net/conn/conn.h"

/* The longest payload that one record can carry over @path. */
static inline size_t weft_path_max_payload(const struct weft_path *path)
{
	return weft_min(path->max_packet - WEFT_RECORD_HEADROOM,
			WEFT_RECORD_PAYLOAD_MAX);
}

/* memcpy() into that space, in the way that the path finds fastest. */
static inline void weft_link_fill(struct weft_link *link, void *to,
				  const void *from, size_t len)
{
	if (weft_unlikely(len >= WEFT_FILL_MIN) && link->path->ops->fill)
		link->path->ops->fill(link, to, from, len);
	else
		weft_copy(to, from, len);
}

/*
 * Write @header and the @len bytes of @fields. The caller writes a further
 * @rest bytes behind them, before or after this. Return: the record's size.
 */
static inline size_t weft_record_put(char *to, struct weft_header header,
				     const void *fields, size_t len,
				     size_t rest)
{
	header.len = (uint16_t)(len + rest);
	memcpy(to, &header, WEFT_HEADER);
	weft_copy(to + WEFT_HEADER, fields, len);
	return WEFT_HEADER + header.len;
}

/* Return: the bytes written, of which a stream may give fewer, or -EIO. */
static inline ssize_t weft_record_pack(struct weft_link *link,
				       struct weft_buffer *buffer,
				       size_t offset, void *to, size_t len)
{
	if (buffer->layout)
		return weft_layout_pack(buffer, offset, to, len);
	weft_link_fill(link, to, buffer->base + offset, len);
	return (ssize_t)len;
}

/*
 * Write all of @op's payload. Return: false if that has failed and ended @op.
 */
static inline bool weft_record_pack_all(struct weft_conn *conn,
					struct weft_op *op, char *to)
{
	if (!op->buffer.layout) {
		weft_link_fill(conn->link, to, op->buffer.base, op->result.len);
	} else if (weft_buffer_pack(&op->buffer, 0, to, op->result.len)) {
		weft_op_finish(conn->transport, op, -EIO);
		return false;
	}
	conn->link->path->counters[WEFT_BYTES_SENT] += op->result.len;
	return true;
}

#endif
