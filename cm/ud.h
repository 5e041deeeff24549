/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The UD queue pair for the connection manager's packets on verbs, and for any
 * other datagram that must wake the service thread.
 */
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
	const struct weft_log *log;
	struct weft_port *port;
	struct weft_pages pages;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel; /* readable when packets wait */
	struct ibv_cq *recv_cq;
	struct ibv_cq *send_cq;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap; /* may be below the constants above */

	/* The sends in flight, as a ring from @reaped to @sent. */
	unsigned int sent;
	unsigned int reaped;

	/* Receive buffers still being read, or whose repost failed. */
	uint32_t unreleased[WEFT_UD_RECEIVES];
	unsigned int unreleased_count;
};

/*
 * Also stores the QPN in @port's address. On failure it returns a negative
 * errno value, and the caller sets the message.
 */
int weft_ud_open(struct weft_ud *ud, struct weft_port *port,
		 const struct weft_log *log, struct weft_undo *undo);

/*
 * Send @head and then @body, WEFT_CM_PACKET_MAX bytes at most. @ah must outlive
 * @ud. Return: false if the send queue is full. Any other failure is a loss.
 */
bool weft_ud_send(struct weft_ud *ud, struct ibv_ah *ah, uint32_t qpn,
		  struct weft_bytes head, struct weft_bytes body);

/*
 * Return: the number of packets stored, at most @max and WEFT_UD_BATCH. They
 * point into receive buffers, and are valid until weft_ud_release() reposts
 * those.
 */
unsigned int weft_ud_receive(struct weft_ud *ud, struct weft_bytes *packets,
			     unsigned int max);

/* Return: 0, or an error. A later call then posts the remaining buffers. */
int weft_ud_release(struct weft_ud *ud);

#endif
