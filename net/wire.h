/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The records that travel over a link. A packet holds one or more, unpadded:
 * each is a header and then @len bytes.
 *
 * A short message is one EAGER record. Any other starts with an OFFER, which
 * the receiver answers once it has matched: with DONE after reading the
 * sender's buffer, or with PULL, to have it sent in DATA records.
 */
#ifndef WEFT_NET_WIRE_H
#define WEFT_NET_WIRE_H

#include <stdint.h>

enum weft_record_type {
	WEFT_RECORD_EAGER = 1, /* @tag, @data; the payload */
	WEFT_RECORD_OFFER,     /* @tag, @data; a weft_offer, and see flags */
	WEFT_RECORD_PULL,      /* @tag is the send; a weft_pull */
	WEFT_RECORD_DATA,      /* @tag is the receive; the next bytes */
	WEFT_RECORD_ABORT,     /* @tag is the receive; the sender gave up */
	WEFT_RECORD_DONE,      /* @tag is the send */
	WEFT_RECORD_HOLD,      /* send envelopes only */
	WEFT_RECORD_RESUME,
	WEFT_RECORD_BYE,
	WEFT_NRECORDS,
};

enum weft_record_flag {
	/* OFFER: the whole payload follows, and only DONE is awaited. */
	WEFT_OFFER_WHOLE = 1 << 0,
	/*
	 * OFFER: its address and key are good for a read over this path. Eight
	 * bytes may follow, the keys for ports that @key has no room for.
	 */
	WEFT_OFFER_KEYED = 1 << 1,
	/* OFFER: a short message held back, which may be pulled unmatched. */
	WEFT_OFFER_HELD = 1 << 2,
	/* BYE: the worker is closing, so there is no point in dialling. */
	WEFT_BYE_FINAL = 1 << 0,
};

struct weft_header {
	uint8_t type;
	uint8_t flags;
	uint16_t len;
	uint32_t data;
	uint64_t tag;
};

struct weft_offer {
	uint64_t len;
	uint64_t send;
	uint64_t address;
	uint64_t key;
};

struct weft_pull {
	uint64_t len;
	uint64_t recv;
};

#define WEFT_HEADER sizeof(struct weft_header)
#define WEFT_ENVELOPE (WEFT_HEADER + sizeof(struct weft_offer))

_Static_assert(WEFT_HEADER == 16 && WEFT_ENVELOPE == 48, "wire format");

#endif
