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
 * One round of housekeeping: age the operations, and probe silent peers.
 * Return: the age of the oldest operation in rounds, or 0 if there is none.
 */
uint32_t weft_liveness_round(struct weft_transport *transport);

#endif
