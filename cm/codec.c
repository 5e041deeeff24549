// SPDX-License-Identifier: BSD-3-Clause
/* Encoding and checking the connection manager's packets. */
#include "cm/codec.h"

#include <errno.h>
#include <string.h>

#define MAGIC UINT32_C(0x6d636677) /* "wfcm" */
#define HEADER offsetof(struct weft_cm_packet, address)

_Static_assert(HEADER + WEFT_ADDRESS_ROOM <= WEFT_CM_PACKET_MAX,
	       "a HELLO is one datagram");

size_t weft_cm_encode(const struct weft_cm_packet *packet,
		      uint8_t out[WEFT_CM_PACKET_MAX])
{
	struct weft_cm_packet header = *packet;

	header.magic = MAGIC;
	header.version = WEFT_WIRE_VERSION;
	memcpy(out, &header, HEADER);
	if (!weft_cm_wants_answer(packet->type))
		return HEADER;
	memcpy(out + HEADER, packet->address.data, packet->address.len);
	return HEADER + packet->address.len;
}

int weft_cm_decode(struct weft_bytes bytes, struct weft_cm_packet *packet,
		   struct weft_address *sender)
{
	*packet = (struct weft_cm_packet){ 0 };
	/*
	 * Check the length first, or a truncated version field would be
	 * reported as a version mismatch.
	 */
	if (bytes.len < offsetof(struct weft_cm_packet, type))
		return -EPROTO;
	memcpy(packet, bytes.data, weft_min(bytes.len, HEADER));
	if (packet->magic == MAGIC && packet->version != WEFT_WIRE_VERSION)
		return weft_fail(
			-EPROTONOSUPPORT,
			"a worker of wire version %u connected to us, and "
			"weft %s speaks %u; install the same weft "
			"release on both sides",
			packet->version, PACKAGE_VERSION, WEFT_WIRE_VERSION);
	if (bytes.len < HEADER || packet->magic != MAGIC ||
	    packet->type < WEFT_CM_HELLO || packet->type > WEFT_CM_WAKE ||
	    packet->refusal >= WEFT_CM_NREFUSALS)
		return -EPROTO;

	packet->address =
		(struct weft_bytes){ (const char *)bytes.data + HEADER,
				     bytes.len - HEADER };
	if (!weft_cm_wants_answer(packet->type))
		return packet->address.len ? -EPROTO : 0;
	if (weft_address_decode(packet->address, sender) ||
	    sender->id != packet->from)
		return -EPROTO;
	return 0;
}

bool weft_secret_equal(const uint8_t a[WEFT_SECRET_BYTES],
		       const uint8_t b[WEFT_SECRET_BYTES])
{
	volatile uint8_t difference = 0;

	for (size_t i = 0; i < WEFT_SECRET_BYTES; i++)
		difference |= a[i] ^ b[i];
	return !difference;
}
