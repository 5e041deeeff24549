/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Flow control on the sender's side: see flow.h for the whole.
 *
 * Under an XOFF, sends wait in the connection's backlog and not in its outbox,
 * where they would block RMA and our answers to the peer. Only those that the
 * peer wants may leave, with all before them.
 *
 * A program may rely on its short sends being buffered, and the receiver may be
 * doing anything but receive. But the sender is here, and knows that it waits.
 * So when no XON has come for a moment, short sends are copied to the heap and
 * complete (bundle.h). A receiver that keeps up sends its XON sooner, and so
 * slows the sender down at no cost in memory.
 */
#ifndef WEFT_NET_TAG_BACKLOG_H
#define WEFT_NET_TAG_BACKLOG_H

#include "net/tag/send.h"

/* Whether a new send must queue in the backlog. */
static inline bool weft_backlog_applies(const struct weft_conn *conn)
{
	return weft_tag_conn(conn)->backlog ||
	       weft_conn_has(conn, WEFT_QUEUE_BACKLOG);
}

/* Call when the send @op has joined the backlog. That may complete it. */
void weft_backlog_added(struct weft_conn *conn, struct weft_op *op);

/*
 * Move the first of the backlog to the outbox, if it may leave. Call whenever a
 * send has left the outbox. They go one by one, so an XOFF has few to take
 * back.
 */
void weft_backlog_pump(struct weft_conn *conn);

/* Act on an XOFF, or on an XON or the link's end. The first returns -EPROTO. */
int weft_backlog_pause(struct weft_conn *conn, struct weft_bytes patterns);
void weft_backlog_resume(struct weft_conn *conn);

/* Buffer the sends that have waited long enough. Return: when to call again. */
uint64_t weft_backlog_expire(struct weft_tag *tag, uint64_t now);

/* Call when copies from a GPU have ended, since buffering may wait for them. */
void weft_backlog_on_staged(struct weft_tag *tag);

#endif
