/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The records of RMA. The origin sends a request, and the target's CPU carries
 * it out:
 *
 *   short put, atomic   PUT or ATOMIC ->, <- RESULT
 *   short get           GET ->, <- RESULT with the bytes
 *   long put            PUT with an RTS ->, then a rendezvous. One by read ends
 *                       with its FIN, and one by copy with a RESULT.
 *   long get            GET ->, then <- RESULT with an RTS and a rendezvous by
 *                       read; or at once <- DATA ... <- DATA
 *
 * A request that the target refuses gets a RESULT that says why.
 */
#ifndef WEFT_NET_RMA_WIRE_H
#define WEFT_NET_RMA_WIRE_H

#include "net/rndv/wire.h"

/* In each, the header's @id names the origin's operation. */
enum {
	/* @data is the region's index. A weft_place follows, and then: */
	WEFT_RECORD_PUT = 10,	 /* the payload, or an RTS */
	WEFT_RECORD_GET = 11,	 /* the length, in 64 bits */
	WEFT_RECORD_ATOMIC = 12, /* weft_operands; @flags has the kind */

	/*
	 * @data is a weft_refusal. The bytes asked for follow, or with
	 * WEFT_RTS_RKEY an RTS for them.
	 */
	WEFT_RECORD_RESULT = 13,
};

/* PUT: the payload follows, and no RTS. */
#define WEFT_PUT_INLINE (1u << 0)
/* ATOMIC: the word has 32 bits. */
#define WEFT_ATOMIC_NARROW (1u << 7)

enum weft_refusal {
	WEFT_GRANTED,
	WEFT_REFUSED_KEY,
	WEFT_REFUSED_RIGHTS,
	WEFT_REFUSED_BOUNDS,
	WEFT_REFUSED_ALIGNMENT,
	WEFT_REFUSED_CLOSING,
	WEFT_NREFUSALS,
};

/* The requests that an origin may have under way, and so a target must keep. */
#define WEFT_RMA_WINDOW 256

struct weft_place {
	uint64_t secret[2];
	uint64_t offset;
};

struct weft_operands {
	uint64_t operand;
	uint64_t compare;
};

/* The part that all requests have. */
#define WEFT_REQUEST (WEFT_HEADER + sizeof(struct weft_place))

_Static_assert(WEFT_REQUEST == 40, "wire format");

#endif
