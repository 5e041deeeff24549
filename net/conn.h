/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The state of a peer that is in use: its parked work and its link. Work
 * belongs to the peer and outlives a link, so after a goodbye it goes on over
 * the next one.
 */
#ifndef WEFT_NET_CONN_H
#define WEFT_NET_CONN_H

#include "cm/machine.h"
#include "net/op.h"
#include "net/path/path.h"

/*
 * The last sessions of peers whose records are gone. Without them a late copy
 * of a HELLO would open a link that nobody confirms until the dial's timeout.
 */
struct weft_departed {
	unsigned int count;
	struct {
		uint64_t id;
		uint64_t session;
	} recent[64];
};

struct weft_conn {
	struct weft_link *link;
	size_t eager_limit;
	uint64_t burst; /* the progress pass in which we last sent at once */
	bool open;	/* new records may be sent */
	bool held;	/* the peer wants envelopes only */
	bool heard;	/* since the last look for silence */
	bool connected;

	/* See enum weft_op_state. */
	struct weft_list outbox;
	struct weft_list streams;
	struct weft_list awaiting;
	size_t burst_bytes;
	unsigned int reads;

	/* We hold the peer back while @holding is linked. */
	struct weft_list holding;
	bool told_to_hold;

	/* Our accesses and flushes in call order, and those yet to begin. */
	struct weft_list accesses;
	struct weft_list queued;
	unsigned int begun;
	int failure;	       /* of a quiet access, for the next flush */
	unsigned int refusals; /* the kinds that have been logged */
	unsigned int served;   /* the peer's accesses under way */

	struct weft_worker *worker;
	struct weft_peer *peer;
	struct weft_cm cm;
	struct weft_list busy;	/* on the worker's list of those to tend */
	struct weft_list timed; /* on its list of handshakes */

	/* Evidence against the link, acted on once its packets are read. */
	int doubt;
	const char *doubt_why;
	uint64_t doubt_polls;

	uint8_t failed_paths;
	uint8_t quiet_rounds;
	bool waited_on;
	bool announced;
	bool reported;
	char *reason;
};

/* Return: @peer's connection, made if need be, or NULL without memory. */
struct weft_conn *weft_conn_of(struct weft_worker *worker,
			       struct weft_peer *peer);
void weft_conn_free(struct weft_conn *conn);

/* Have progress tend @conn: send, dial, say goodbye or free it. */
void weft_conn_wake(struct weft_conn *conn);

/* Put @op on the list that @state implies. */
void weft_conn_park(struct weft_conn *conn, struct weft_op *op,
		    enum weft_op_state state);

/* Whether an exchange from an earlier link needs the peer to remember it. */
bool weft_conn_resumes(const struct weft_conn *conn);

/* Return: whether anything moved. */
bool weft_conn_tend_all(struct weft_worker *worker);

static inline bool weft_conn_has_output(const struct weft_conn *conn)
{
	return !weft_list_empty(&conn->outbox) ||
	       !weft_list_empty(&conn->streams);
}

static inline bool weft_conn_has_work(const struct weft_conn *conn)
{
	return weft_conn_has_output(conn) ||
	       !weft_list_empty(&conn->awaiting) ||
	       !weft_list_empty(&conn->queued);
}

#endif
