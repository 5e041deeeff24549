/* SPDX-License-Identifier: BSD-3-Clause */
/* The UD queue pair that carries the connection manager's packets on verbs. */
#ifndef WEFT_CM_UD_H
#define WEFT_CM_UD_H

#include <infiniband/verbs.h>

#include "cm/codec.h"
#include "core/undo.h"
#include "mem/pages.h"

enum weft_ud_flag {
	WEFT_UD_ETHERNET = 1 << 0,
	WEFT_UD_NEEDS_GRH = 1 << 1,
};

/* A port's section of an address. GID indexes are local, so none is in it. */
struct weft_ud_address {
	uint8_t gid[16];
	uint32_t qpn;
	uint16_t lid;
	uint8_t mtu; /* an ibv_mtu */
	uint8_t flags;
};

struct weft_ud_port {
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint8_t number;
	uint8_t gid_index;
	uint16_t pkey_index;
	struct weft_ud_address address;
};

enum {
	WEFT_UD_RECEIVES = 256,
	WEFT_UD_SENDS = 64,
	WEFT_UD_BATCH = 16
};

struct weft_ud {
	struct weft_ud_port *port;
	struct weft_pages pages;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel; /* readable when packets wait */
	struct ibv_cq *recv_cq;
	struct ibv_cq *send_cq;
	struct ibv_qp *qp;

	/* A ring; each handle must outlive the send that uses it. */
	struct ibv_ah *handles[WEFT_UD_SENDS];
	unsigned int sent;
	unsigned int reaped;

	uint32_t lent[WEFT_UD_BATCH];
	unsigned int lent_count;
};

/* How to get from @port to @peer, by LID or by GID. */
struct ibv_ah_attr weft_ud_route(const struct weft_ud_port *port,
				 const struct weft_ud_address *peer);

/* Also puts the queue pair's number into @port's address. Sets no reason. */
int weft_ud_open(struct weft_ud *ud, struct weft_ud_port *port,
		 struct weft_undo *undo);

/* Best effort, as the network's is. */
void weft_ud_send(struct weft_ud *ud, const struct weft_ud_address *to,
		  struct weft_bytes bytes);

/* Return: how many packets, up to @max and WEFT_UD_BATCH, are now on loan. */
unsigned int weft_ud_receive(struct weft_ud *ud, struct weft_bytes *packets,
			     unsigned int max);
void weft_ud_release(struct weft_ud *ud);

#endif
