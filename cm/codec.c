// SPDX-License-Identifier: BSD-3-Clause
/* Encoding and checking the connection manager's packets. */
#include "cm/codec.h"

#include <errno.h>
#include <string.h>

#define MAGIC UINT32_C(0x6d636677) /* "wfcm" */

/* Magic and version keep their places in every wire version. */
struct header {
	uint32_t magic;
	uint16_t version;
	uint8_t type;
	uint8_t refusal;
	uint64_t from;
	uint64_t to;
	uint64_t from_session;
	uint64_t to_session;
	uint8_t secret[WEFT_SECRET_BYTES];
	struct weft_link_params params;
};

_Static_assert(sizeof(struct header) + WEFT_ADDRESS_ROOM <= WEFT_CM_PACKET_MAX,
	       "a HELLO is one datagram");

size_t weft_cm_encode(const struct weft_cm_packet *packet,
		      uint8_t out[WEFT_CM_PACKET_MAX])
{
	struct header header = {
		.magic = MAGIC,
		.version = WEFT_WIRE_VERSION,
		.type = (uint8_t)packet->type,
		.refusal = (uint8_t)packet->refusal,
		.from = packet->from,
		.to = packet->to,
		.from_session = packet->from_session,
		.to_session = packet->to_session,
		.params = packet->params,
	};

	memcpy(header.secret, packet->secret, sizeof(header.secret));
	memcpy(out, &header, sizeof(header));
	if (!weft_cm_wants_answer(packet->type))
		return sizeof(header);
	memcpy(out + sizeof(header), packet->address.data, packet->address.len);
	return sizeof(header) + packet->address.len;
}

int weft_cm_decode(struct weft_bytes bytes, struct weft_cm_packet *packet,
		   struct weft_address *sender)
{
	struct header header = { 0 };

	/* A version that is cut short must not pass for another one. */
	if (bytes.len < offsetof(struct header, type))
		return -EPROTO;
	memcpy(&header, bytes.data, weft_min(bytes.len, sizeof(header)));
	if (header.magic == MAGIC && header.version != WEFT_WIRE_VERSION)
		return weft_fail(-EPROTONOSUPPORT,
				 "a worker of wire version %u dialled us, and "
				 "weft %s speaks %u; install the same weft "
				 "release on both sides",
				 header.version, PACKAGE_VERSION,
				 WEFT_WIRE_VERSION);
	if (bytes.len < sizeof(header) || header.magic != MAGIC ||
	    header.type < WEFT_CM_HELLO || header.type > WEFT_CM_REJECT ||
	    header.refusal >= WEFT_CM_NREFUSALS)
		return -EPROTO;

	*packet = (struct weft_cm_packet){
		.type = header.type,
		.refusal = header.refusal,
		.from = header.from,
		.to = header.to,
		.from_session = header.from_session,
		.to_session = header.to_session,
		.params = header.params,
		.address = { (const char *)bytes.data + sizeof(header),
			     bytes.len - sizeof(header) },
	};
	memcpy(packet->secret, header.secret, sizeof(packet->secret));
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
