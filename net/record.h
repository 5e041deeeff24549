/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing the record that an operation in the outbox sends next. */
#ifndef WEFT_NET_RECORD_H
#define WEFT_NET_RECORD_H

#include "net/conn.h"

/* The head of the outbox, unless it still waits for the device. */
struct weft_op *weft_record_next(struct weft_conn *conn);

/* The size of the record that @op would like to send next. */
size_t weft_record_size(const struct weft_conn *conn, const struct weft_op *op);

/* @fits is false only for a record whose payload must stay behind. */
size_t weft_record_write(struct weft_conn *conn, struct weft_op *op, char *to,
			 bool fits);

/* Offer a long @op, with keys if the peer can read it. Return: the size. */
size_t weft_record_offer(struct weft_conn *conn, struct weft_op *op, char *to,
			 struct weft_header *header);

/* Copy into the space that @link has reserved. */
static inline void weft_link_fill(struct weft_link *link, void *to,
				  const void *from, size_t len)
{
	if (weft_unlikely(len >= WEFT_FILL_MIN) && link->path->ops->fill)
		link->path->ops->fill(link, to, from, len);
	else
		weft_copy(to, from, len);
}

/* Write a record. Return: its size. */
static inline size_t weft_record_put(char *to, struct weft_header header,
				     const void *body, size_t body_len,
				     size_t payload_len)
{
	header.len = (uint16_t)(body_len + payload_len);
	memcpy(to, &header, WEFT_HEADER);
	weft_copy(to + WEFT_HEADER, body, body_len);
	return WEFT_HEADER + header.len;
}

static inline ssize_t weft_record_pack(struct weft_link *link,
				       struct weft_buffer *buffer,
				       size_t offset, void *to, size_t len)
{
	if (buffer->layout)
		return weft_layout_pack(buffer, offset, to, len);
	weft_link_fill(link, to, buffer->base + offset, len);
	return (ssize_t)len;
}

#endif
