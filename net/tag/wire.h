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

	/* Flow control: see flow.h. Neither has a body. */
	WEFT_RECORD_XOFF = 7,
	WEFT_RECORD_XON = 8,
};

/* Beside the WEFT_RTS_* bits of rndv/wire.h. At most one of them all is set. */
enum {
	/* A short synchronous send: the payload follows, and a FIN is due. */
	WEFT_RTS_INLINE = 1 << 0,
	/* A short send held back by XOFF. It may be fetched before it matches.
	 */
	WEFT_RTS_HELD = 1 << 2,
};

#endif
