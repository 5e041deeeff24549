/* SPDX-License-Identifier: BSD-3-Clause */
/* The UD queue pair that carries the connection manager's packets on verbs. */
#ifndef WEFT_CM_UD_H
#define WEFT_CM_UD_H

#include "cm/codec.h"
#include "core/undo.h"
#include "ibv/port.h"
#include "mem/pages.h"

enum {
	WEFT_UD_RECEIVES = 256,
	WEFT_UD_SENDS = 64,
	WEFT_UD_BATCH = 16
};

struct weft_ud {
	struct weft_port *port;
	struct weft_pages pages;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel; /* readable when packets wait */
	struct ibv_cq *recv_cq;
	struct ibv_cq *send_cq;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap; /* less than the above on a small device */

	/* A ring; each handle must outlive the send that uses it. */
	struct ibv_ah *handles[WEFT_UD_SENDS];
	unsigned int sent;
	unsigned int reaped;

	uint32_t lent[WEFT_UD_BATCH];
	unsigned int lent_count;
};

/* Also puts the queue pair's number into @port's address. Sets no reason. */
int weft_ud_open(struct weft_ud *ud, struct weft_port *port,
		 struct weft_undo *undo);

/* Best effort, as the network's is. */
void weft_ud_send(struct weft_ud *ud, const struct weft_port_address *to,
		  struct weft_bytes bytes);

/* Return: how many packets, up to @max and WEFT_UD_BATCH, are now on loan. */
unsigned int weft_ud_receive(struct weft_ud *ud, struct weft_bytes *packets,
			     unsigned int max);
void weft_ud_release(struct weft_ud *ud);

#endif
