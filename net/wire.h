/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The records that travel over a link. A packet holds one or more, unpadded:
 * each is a header and then @len bytes.
 *
 * A short message is one EAGER record. Any other starts with an OFFER, which
 * the receiver answers once it has matched: with DONE after reading the
 * sender's buffer, or with PULL, to have it sent in DATA records.
 *
 * A sender cannot revoke a GPU ticket, and one that fails may change its buffer
 * under the receiver's copy. So the receiver then pulls no bytes, and counts on
 * its copy only when DONE shows that the send was still pending.
 *
 * An access starts with PUT, GET or ATOMIC, and a short one ends with RESULT.
 * A long put goes on as a message that has matched, and a long get as one in
 * the other direction: at once in DATA records, or offered in the RESULT.
 */
#ifndef WEFT_NET_WIRE_H
#define WEFT_NET_WIRE_H

#include <stdint.h>

enum weft_record_type {
	WEFT_RECORD_EAGER = 1, /* @tag, @data; the payload */
	WEFT_RECORD_RTS,       /* @tag, @data; a weft_rts, and see flags */
	WEFT_RECORD_CTS,       /* @tag is the send; a weft_cts */
	WEFT_RECORD_DATA,      /* @tag is the receive; the next bytes */
	WEFT_RECORD_ABORT,     /* @tag is the receive; the sender gave up */
	WEFT_RECORD_FIN,       /* @tag is the send, or such a receive */
	WEFT_RECORD_XOFF,      /* send envelopes only */
	WEFT_RECORD_XON,
	WEFT_RECORD_DISCONNECT,

	/* @tag is the access and @data the region; a weft_place, and then: */
	WEFT_RECORD_PUT,    /* the payload or a weft_rts; flags as an OFFER */
	WEFT_RECORD_GET,    /* the length, in 64 bits */
	WEFT_RECORD_ATOMIC, /* weft_operands; @flags has the kind */

	/*
	 * @tag is the access and @data a weft_refusal; the bytes asked for, or
	 * with WEFT_RTS_RKEY their weft_rts.
	 */
	WEFT_RECORD_RESULT,
	WEFT_RECORD_FRAGMENT, /* @tag is the receive; an offer of the next bytes
			       */
	WEFT_NRECORDS,
};

enum weft_record_flag {
	/* OFFER: the whole payload follows, and only DONE is awaited. */
	WEFT_RTS_INLINE = 1 << 0,
	/*
	 * OFFER: its address and key are good for a read over this path. Eight
	 * bytes may follow, the keys for ports that @key has no room for.
	 */
	WEFT_RTS_RKEY = 1 << 1,
	/* OFFER: a short message held back, which may be pulled unmatched. */
	WEFT_RTS_HELD = 1 << 2,
	/* OFFER: its address is on a GPU, and a weft_gpu_ipc_handle follows. */
	WEFT_RTS_IPC = 1 << 3,
	/* PULL: PIECE records may stand in for DATA. */
	WEFT_CTS_FRAGMENTS = 1 << 0,
	/* BYE: the worker is closing, so there is no point in dialling. */
	WEFT_DISCONNECT_FINAL = 1 << 0,
	/* ATOMIC: the word has 32 bits. */
	WEFT_ATOMIC_NARROW = 1 << 7,
};

enum weft_refusal {
	WEFT_GRANTED,
	WEFT_REFUSED_KEY,
	WEFT_REFUSED_RIGHTS,
	WEFT_REFUSED_BOUNDS,
	WEFT_REFUSED_ALIGNMENT,
	WEFT_REFUSED_CLOSING,
	WEFT_NREFUSALS,
};

/* The accesses that an origin may have under way, and so a target must keep. */
#define WEFT_RMA_WINDOW 256
/* The same for the pieces of one message. */
#define WEFT_FRAGMENTS_AHEAD 4

struct weft_header {
	uint8_t type;
	uint8_t flags;
	uint16_t len;
	uint32_t data;
	uint64_t tag;
};

struct weft_rts {
	uint64_t len;
	uint64_t send;
	uint64_t address;
	uint64_t key;
};

struct weft_cts {
	uint64_t len;
	uint64_t recv;
};

struct weft_place {
	uint64_t secret[2];
	uint64_t offset;
};

struct weft_operands {
	uint64_t operand;
	uint64_t compare;
};

#define WEFT_HEADER sizeof(struct weft_header)
#define WEFT_ENVELOPE (WEFT_HEADER + sizeof(struct weft_rts))
#define WEFT_RTS_MAX (sizeof(struct weft_rts) + sizeof(uint64_t))
#define WEFT_REQUEST (WEFT_HEADER + sizeof(struct weft_place))

_Static_assert(WEFT_HEADER == 16 && WEFT_ENVELOPE == 48 && WEFT_REQUEST == 40,
	       "wire format");

#endif
