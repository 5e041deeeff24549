/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Tagged messages: sends, receives and probes. The calls here take arguments
 * that have been checked. @staging is NULL unless the buffer is on a device.
 */
#ifndef WEFT_NET_TAG_TAG_H
#define WEFT_NET_TAG_TAG_H

#include "net/tag/match.h"

#define WEFT_TAG_SLOT 0

#define WEFT_RECV_PROBE (WEFT_RECV_PEEK | WEFT_RECV_CLAIM)

struct weft_staging;

/* The budget for unexpected messages: see flow.h. */
struct weft_flow {
	size_t used;
	size_t budget;
	struct weft_list paused; /* the connections that we have sent XOFF */
	uint64_t starved_since;
	bool probe_missed;
	bool warned;
};

/* This folder's part of a worker. */
struct weft_tag {
	struct weft_transport *transport;
	struct weft_match match;
	struct weft_flow flow;
	struct weft_list claimed; /* messages */
};

/* Its part of a connection. */
struct weft_tag_conn {
	bool got_xoff;		    /* we may send envelopes only */
	struct weft_list in_paused; /* linked while the peer should do so */
	struct weft_conn *conn;
};

/* setup.c. Pushes its undo steps. */
int weft_tag_init(struct weft_tag *tag, struct weft_transport *transport);

/* send.c */
int weft_tag_send(struct weft_transport *transport,
		  const struct weft_send_args *args,
		  struct weft_staging *staging);

/*
 * The fast path, which needs no operation. The first says whether a contiguous
 * buffer in host memory may take it, and the second whether the link had room.
 */
bool weft_tag_can_send_now(const struct weft_transport *transport,
			   const struct weft_conn *conn, uint32_t flags,
			   size_t len);
bool weft_tag_send_now(struct weft_transport *transport, struct weft_conn *conn,
		       uint64_t tag, uint32_t data, const void *buf,
		       size_t len);

/* Whether @op is a send that has not left, and so can be cancelled. */
bool weft_tag_is_unsent(const struct weft_op *op);

/* recv.c */
int weft_tag_recv(struct weft_tag *tag, const struct weft_recv_args *args,
		  struct weft_staging *staging);

/*
 * The fast path: post a receive of a whole tag from one peer, into contiguous
 * host memory. Return: its handle, or 0 if it takes weft_tag_recv().
 */
weft_op_t weft_tag_post_plain(struct weft_transport *transport,
			      struct weft_tag *tag, weft_peer_t peer,
			      uint64_t wanted, void *buf, size_t len,
			      void *context);

int weft_tag_cancel(struct weft_tag *tag, weft_op_t handle);

/*
 * End the posted receives that name @peer, or all if it is NULL.
 * Return: whether there were any.
 */
bool weft_tag_fail_posted(struct weft_tag *tag, const struct weft_peer *peer,
			  int status);

/*
 * arrive.c. The fast path for an EAGER record: its receive is easy to find and
 * has room, and the result can go straight to weft_poll()'s caller.
 * Return: false, with nothing done, if it takes the record's handler.
 */
bool weft_tag_try_eager(struct weft_transport *transport, struct weft_tag *tag,
			const struct weft_link *link, struct weft_header header,
			const char *payload);
int weft_tag_on_eager(struct weft_conn *conn, const struct weft_record *record);
int weft_tag_on_rts(struct weft_conn *conn, const struct weft_record *record);

static inline struct weft_tag *
weft_tag_of(const struct weft_transport *transport)
{
	return transport->protocols[WEFT_TAG_SLOT].state;
}

static inline struct weft_tag_conn *weft_tag_conn(const struct weft_conn *conn)
{
	return weft_conn_part(conn, WEFT_TAG_SLOT);
}

#endif
