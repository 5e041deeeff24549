/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A connection is the state of a peer that is in use: its queues of operations,
 * its place in the handshake, and its link if it has one. The queues outlive a
 * link, so work that a disconnect leaves over goes on over the next link.
 */
#ifndef WEFT_NET_CONN_CONN_H
#define WEFT_NET_CONN_CONN_H

#include "net/conn/op.h"

#define WEFT_URGENT_MAX 160

struct weft_conn {
	struct weft_link *link;
	size_t eager_limit; /* the longest payload that one record may carry */
	uint64_t sent_in;   /* the pass of progress that saw the last send */
	bool open;	    /* new records may be sent */
	bool connected;	    /* the link has finished its handshake */
	bool heard;	    /* a packet came since this was last cleared */
	bool answered;	    /* the same, for demand.c to clear */
	bool watched;	    /* see weft_conn_watch() */
	unsigned int reads; /* RDMA reads in flight */

	/*
	 * If not NULL, writes up to WEFT_URGENT_MAX bytes of records that go
	 * ahead of the outbox. Setting it needs no memory, and causes no
	 * connect.
	 */
	size_t (*urgent)(struct weft_conn *conn, char *to);

	size_t coalesced; /* bytes in the outbox that are being held back */
	/* The longer messages that have followed the first of a pass. */
	struct {
		uint64_t pass;
		size_t count;
	} burst;
	struct weft_list queues[WEFT_NQUEUES];

	/* The protocols' own state, by slot. */
	uint64_t parts[WEFT_PROTOCOL_SLOTS][WEFT_PROTOCOL_ROOM / 8];

	struct weft_transport *transport;
	struct weft_peer *peer;
	struct weft_cm cm;
	struct weft_list in_conns;
	struct weft_list in_active;
	struct weft_list in_engaged;
	struct weft_list in_handshakes;
	struct weft_list in_watched; /* or in the list of unadded ones */

	/* See demand.h. */
	struct {
		uint64_t due; /* a WAKE, unless the peer has answered by then */
		uint8_t ask;  /* a weft_ask */
		uint8_t looks; /* that have found the peer silent */
		bool blocked;  /* the last attempt to transmit found no room */
	} demand;

	/* Evidence that the link is broken: see weft_link_suspect(). */
	struct {
		int status; /* zero if there is none */
		const char *why;
		uint64_t full_polls; /* the path's count when last examined */
	} suspect;

	uint32_t quiet_since; /* the round of housekeeping */
	uint8_t failed_paths; /* a bit for each path that could not connect */
	bool ever_connected;
	bool failure_logged;
	bool traced_full; /* the trace has said that the link has no room */
	char *reason;	  /* why the peer failed */
};

/* Return: @peer's connection, made or revived if need be; NULL if no memory. */
struct weft_conn *weft_conn_of(struct weft_transport *transport,
			       struct weft_peer *peer);
void weft_conn_free(struct weft_conn *conn);

/* Have the next pass of progress service @conn: see service.h. */
void weft_conn_activate(struct weft_conn *conn);

/* Have housekeeping check on the peer for as long as anything waits for it. */
void weft_conn_watch(struct weft_conn *conn) WEFT_NOINLINE;

/*
 * List @conn on its link's path as being in the middle of an exchange, which
 * will need progress also if the caller goes away.
 */
void weft_conn_engage(struct weft_conn *conn);
void weft_conn_disengage(struct weft_conn *conn);

/* Put @op in @state, and last on the queue of @conn that the state names. */
void weft_conn_enqueue(struct weft_conn *conn, struct weft_op *op,
		       const struct weft_op_state *state);

/* Whether an exchange that began on an earlier link is still under way. */
bool weft_conn_resumes(const struct weft_conn *conn);

static inline void *weft_conn_part(const struct weft_conn *conn,
				   unsigned int slot)
{
	return (void *)conn->parts[slot];
}

static inline const struct weft_protocol_hooks *
weft_conn_hooks(const struct weft_conn *conn, unsigned int slot)
{
	return conn->transport->protocols[slot].hooks;
}

/* Return: the first operation on @queue, or NULL. */
static inline struct weft_op *weft_conn_first(const struct weft_conn *conn,
					      enum weft_op_queue queue)
{
	return weft_list_first(struct weft_op, &conn->queues[queue], node);
}

static inline bool weft_conn_has(const struct weft_conn *conn,
				 enum weft_op_queue queue)
{
	return !weft_list_empty(&conn->queues[queue]);
}

static inline bool weft_conn_has_output(const struct weft_conn *conn)
{
	return weft_conn_has(conn, WEFT_QUEUE_OUTBOX) ||
	       weft_conn_has(conn, WEFT_QUEUE_BULK);
}

static inline bool weft_conn_has_work(const struct weft_conn *conn)
{
	for (unsigned int i = 0; i < WEFT_NQUEUES; i++)
		if (i != WEFT_QUEUE_PASSIVE && weft_conn_has(conn, i))
			return true;
	return false;
}

/*
 * Return: the operation that a record of the peer's names by @id, or NULL if
 * there is none or it is with another peer. Any value is safe.
 */
static inline struct weft_op *weft_conn_find_op(const struct weft_conn *conn,
						uint64_t id)
{
	struct weft_op *op = weft_pool_find(&conn->transport->ops, id);

	return op && op->peer == conn->peer ? op : NULL;
}

#endif
