/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finding dead peers. Silence alone never fails one, since it may be computing
 * or stopped. Silence only makes us send something, so that the path has the
 * chance to report an error.
 */
#ifndef WEFT_NET_CONN_LIVENESS_H
#define WEFT_NET_CONN_LIVENESS_H

#include "net/conn/transport.h"

/*
 * One round of housekeeping. It looks at each peer that something waits for,
 * and at no operation, so idle peers and long queues cost nothing.
 */
void weft_liveness_round(struct weft_transport *transport);

#endif
