/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Splitting a packet into records and dispatching them. A malformed record
 * fails its sender and nobody else.
 */
#ifndef WEFT_NET_CONN_RECEIVE_H
#define WEFT_NET_CONN_RECEIVE_H

#include "net/conn/conn.h"

/* The records that this folder handles itself. */
extern const struct weft_record_type weft_conn_records[];

bool weft_receive_confirm(const struct weft_link *link) WEFT_NOINLINE;

/* Fail the peer for a record that got -EPROTO or -ENOMEM. */
void weft_receive_fail(struct weft_conn *conn, int err) WEFT_NOINLINE;

/*
 * Pass the record at @at, where @left bytes of a packet remain, to its handler.
 * Return: its size, or 0 if @link is gone.
 */
size_t weft_receive_record(const struct weft_link *link, const char *at,
			   size_t left) WEFT_NOINLINE;

static inline void weft_receive_note(struct weft_conn *conn)
{
	conn->heard = true;
	conn->answered = true;
}

/* Call for each packet. Return: whether its records should be handled. */
static inline bool weft_receive_begin(const struct weft_link *link)
{
	if (weft_unlikely(!link->conn->connected) &&
	    !weft_receive_confirm(link))
		return false;
	weft_receive_note(link->conn);
	return true;
}

/*
 * Copy the header at @at, where @left bytes of a packet remain. Only the copy
 * can be trusted, since on shared memory the peer can still write the original.
 *
 * Return: whether the whole record lies within the packet.
 */
static inline bool weft_receive_header(const char *at, size_t left,
				       struct weft_header *header)
{
	if (weft_unlikely(left < WEFT_HEADER))
		return false;
	memcpy(header, at, WEFT_HEADER);
	return weft_likely(header->len <= left - WEFT_HEADER);
}

#endif
