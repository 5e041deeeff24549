/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The connection manager's packets (cm_msgs). They hold no pointers, and
 * receiving one twice is harmless.
 */
#ifndef WEFT_CM_CODEC_H
#define WEFT_CM_CODEC_H

#include "cm/address.h"

/* Fits the 512-byte MTU of the smallest RoCE ports that weft accepts. */
#define WEFT_CM_PACKET_MAX 512

enum weft_cm_type {
	WEFT_CM_HELLO = 1,
	WEFT_CM_ACCEPT,
	WEFT_CM_CONFIRM,
	WEFT_CM_RESET,
	WEFT_CM_REJECT,
	WEFT_CM_WAKE, /* only wakes the service thread: see conn/demand.h */
};

/* Why a REJECT was sent. */
enum weft_cm_refusal {
	WEFT_CM_NOT_ME = 1,
	WEFT_CM_WRONG_SECRET,
	WEFT_CM_CLOSING,
	WEFT_CM_PEER_FAILED,
	WEFT_CM_NO_RESOURCES,
	WEFT_CM_NREFUSALS,
};

/*
 * Path-specific data that the peer needs to connect its end of a link: on
 * verbs, the QPN, the first PSN and the RDMA read depth.
 */
struct weft_link_params {
	uint8_t bytes[16];
};

/*
 * The fields before @address go on the wire exactly as laid out here. The bytes
 * that @address points to follow them.
 */
struct weft_cm_packet {
	/* Set by weft_cm_encode(). Same offsets in every wire version. */
	uint32_t magic;
	uint16_t version;

	uint8_t type;
	uint8_t refusal;
	uint64_t from;
	uint64_t to;
	uint64_t from_session;
	uint64_t to_session;
	uint8_t secret[WEFT_SECRET_BYTES]; /* the receiver's */
	struct weft_link_params params;
	/*
	 * The sender's address, in HELLO, ACCEPT and CONFIRM only. It holds the
	 * sender's secret, so RESET and REJECT, which may go to an
	 * unauthenticated peer, leave it out.
	 */
	struct weft_bytes address;
};

static inline bool weft_cm_wants_answer(enum weft_cm_type type)
{
	return type <= WEFT_CM_CONFIRM;
}

/* Return: the length. */
size_t weft_cm_encode(const struct weft_cm_packet *packet,
		      uint8_t out[WEFT_CM_PACKET_MAX]);

/*
 * Check @bytes, which @packet and @sender then point into. @sender is filled
 * only if the packet wants an answer.
 *
 * Return: 0, -EPROTO or -EPROTONOSUPPORT. Any bytes are safe.
 */
int weft_cm_decode(struct weft_bytes bytes, struct weft_cm_packet *packet,
		   struct weft_address *sender);

/* Compares in constant time, so that timing does not reveal the secret. */
bool weft_secret_equal(const uint8_t a[WEFT_SECRET_BYTES],
		       const uint8_t b[WEFT_SECRET_BYTES]);

#endif
