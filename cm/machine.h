/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The connection state machine, the same for every path. It does no I/O: an
 * event and the time go in, and actions come out for the caller to carry out.
 *
 * Set-up is a three-way handshake (HELLO, ACCEPT, CONFIRM) in datagrams that
 * may be lost, repeated or reordered. Each attempt has a higher session number
 * than the last, which tells a delayed packet from a new one.
 *
 * To disconnect, each side sends a disconnect record on the link itself. It is
 * ordered behind all data, so closing loses nothing.
 */
#ifndef WEFT_CM_MACHINE_H
#define WEFT_CM_MACHINE_H

#include "cm/codec.h"

enum weft_cm_state {
	WEFT_CM_IDLE,
	WEFT_CM_CONNECTING, /* sent HELLO */
	WEFT_CM_ACCEPTING,  /* sent ACCEPT */
	WEFT_CM_READY,
	WEFT_CM_LEAVING,   /* sent our disconnect */
	WEFT_CM_LEFT,	   /* ... and it has reached the peer */
	WEFT_CM_ANSWERING, /* received a disconnect, not yet sent ours */
	WEFT_CM_LINGERING, /* received and sent; ours is in flight */
	WEFT_CM_NSTATES,
};

enum weft_cm_event {
	WEFT_CM_CONNECT,
	WEFT_CM_NEW_HELLO,
	WEFT_CM_OUR_ACCEPT, /* an ACCEPT of our current session */
	WEFT_CM_CONFIRMED,  /* a CONFIRM, or data */
	WEFT_CM_OUR_RESET,
	WEFT_CM_OUR_REJECT,
	WEFT_CM_RETRY,
	WEFT_CM_GIVE_UP,
	WEFT_CM_SENT_DISCONNECT,
	WEFT_CM_GOT_DISCONNECT,
	WEFT_CM_FLUSHED,
	WEFT_CM_BROKEN,
	WEFT_CM_ABORT,
	WEFT_CM_NEVENTS,
};

/* Carried out in this order. */
enum weft_cm_action {
	WEFT_CM_SEND_RESET = 1 << 0,
	WEFT_CM_CLOSE_LINK = 1 << 1,
	WEFT_CM_OPEN_LINK = 1 << 2,
	WEFT_CM_JOIN_LINK = 1 << 3,
	WEFT_CM_SEND_HELLO = 1 << 4,
	WEFT_CM_SEND_ACCEPT = 1 << 5,
	WEFT_CM_SEND_CONFIRM = 1 << 6,
	WEFT_CM_CONNECTED = 1 << 7,
	/*
	 * The link is probably dead. Process the packets that have already
	 * arrived on it, then report WEFT_CM_BROKEN.
	 */
	WEFT_CM_SUSPECT = 1 << 8,
	WEFT_CM_FAIL_PEER = 1 << 9,
	/* The packet names a session that we do not have: answer RESET. */
	WEFT_CM_RESET_UNKNOWN = 1 << 10,
};

/* What a path can tell of a peer that does not answer the handshake. */
enum weft_cm_presence {
	WEFT_CM_NO_SIGN,
	WEFT_CM_ASKED,	 /* it has begun to find out, and a later call will tell
			  */
	WEFT_CM_STOPPED, /* the process exists, and does not run */
};

struct weft_cm {
	enum weft_cm_state state;
	bool unconfirmed;  /* @peer_session never became a connection */
	uint8_t reprieves; /* delays of @give_up_at for WEFT_CM_ASKED */
	uint64_t session;
	uint64_t peer_session;
	uint64_t retry_at; /* WEFT_NEVER when no timer runs */
	uint64_t give_up_at;
	uint64_t backoff;
};

/* What a worker's connections share. */
struct weft_cm_context {
	uint64_t id;
	uint64_t last_session;
	uint64_t timeout;
	uint64_t jitter;
};

extern const char *const weft_cm_state_names[WEFT_CM_NSTATES];

void weft_cm_init(struct weft_cm *cm);

/* Each returns weft_cm_action bits. */
unsigned int weft_cm_step(struct weft_cm *cm, struct weft_cm_context *context,
			  enum weft_cm_event event, uint64_t now);
unsigned int weft_cm_receive(struct weft_cm *cm,
			     struct weft_cm_context *context,
			     const struct weft_cm_packet *packet, uint64_t now);

/* Whether the handshake has taken so long that the peer may be stopped. */
bool weft_cm_is_overdue(const struct weft_cm *cm, uint64_t now);

/*
 * Call before weft_cm_expire(). The time that a peer is stopped does not count.
 */
void weft_cm_note_presence(struct weft_cm *cm, enum weft_cm_presence presence,
			   uint64_t now);

/* Call once @now has reached retry_at. */
unsigned int weft_cm_expire(struct weft_cm *cm, struct weft_cm_context *context,
			    uint64_t now);

#endif
