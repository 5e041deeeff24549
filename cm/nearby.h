/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether a peer on this node is stopped, for paths whose network cannot show
 * that before a link is up.
 */
#ifndef WEFT_CM_NEARBY_H
#define WEFT_CM_NEARBY_H

#include "cm/machine.h"

/* Starts as zeroes. */
struct weft_nearby {
	int socket; /* valid if @asking */
	bool asking;
	bool seen;
	bool gone; /* it was seen, and its worker has ended since */
};

/* For the presence() of a path. */
enum weft_cm_presence weft_nearby_check(struct weft_nearby *nearby,
					uint64_t peer_id);
void weft_nearby_close(struct weft_nearby *nearby);

#endif
