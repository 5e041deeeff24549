/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The records of tagged messages. A short message is one EAGER record. Any
 * other starts with an RTS, and goes on as a rendezvous once it has matched.
 */
#ifndef WEFT_NET_TAG_WIRE_H
#define WEFT_NET_TAG_WIRE_H

#include "net/rndv/wire.h"

enum {
	/* The header's @id is the tag, and @data the sender's 32 bits. */
	WEFT_RECORD_EAGER = 1, /* the payload */
	WEFT_RECORD_RTS = 2,   /* an RTS */

	/* Flow control: see flow.h. */
	WEFT_RECORD_XOFF = 7, /* up to WEFT_WANTS weft_patterns */
	WEFT_RECORD_XON = 8,
	WEFT_RECORD_FLUSH = 15, /* the sender is leaving: fetch all it holds */

	/*
	 * @id is the send. If its message has not matched, the receiver drops
	 * it and says so. Otherwise the answer to the RTS is on its way.
	 */
	WEFT_RECORD_CANCEL = 16,
	WEFT_RECORD_CANCELLED = 17,
};

/* Beside the WEFT_RTS_* bits of rndv/wire.h. At most one of them all is set. */
enum {
	/* A short synchronous send: the payload follows, and a FIN is due. */
	WEFT_RTS_INLINE = 1 << 0,
	/* A short send under XOFF. It may be fetched before it matches. */
	WEFT_RTS_HELD = 1 << 2,
	/* A short send that found no room on the link. Fetch it at once. */
	WEFT_RTS_PREFETCH = 1 << 4,
};

/* The tags that equal @tag, but for the bits in @ignore. */
struct weft_pattern {
	uint64_t tag;
	uint64_t ignore;
};

#define WEFT_WANTS 8

#endif
