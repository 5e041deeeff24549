/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Another worker, known by its id. The record lives while the program holds
 * it, an operation or message names it, or a link to it is up.
 */
#ifndef WEFT_NET_PEER_H
#define WEFT_NET_PEER_H

#include <weft.h>

#include "cm/address.h"
#include "core/map.h"
#include "core/pool.h"

struct weft_peer {
	struct weft_slot slot; /* its id is the public handle */
	struct weft_map_node by_id;
	struct weft_conn *conn; /* NULL until first used */
	uint32_t refs;		/* of every kind, @adds included */
	uint32_t adds;
	int32_t status;
	uint16_t address_len;
	bool leaving; /* say goodbye once its work is done */
	void *address;
};

struct weft_peer *weft_peer_find(const struct weft_worker *worker, uint64_t id);

/* @address has been decoded and has @id. Return: NULL without memory. */
struct weft_peer *weft_peer_new(struct weft_worker *worker, uint64_t id,
				struct weft_bytes address);
void weft_peer_free(struct weft_worker *worker, struct weft_peer *peer);

/* After a put: free @peer, or have its connection look at itself. */
void weft_peer_review(struct weft_worker *worker, struct weft_peer *peer);

static inline void weft_peer_put(struct weft_worker *worker,
				 struct weft_peer *peer)
{
	if (weft_unlikely(!--peer->refs || peer->leaving))
		weft_peer_review(worker, peer);
}

void weft_peer_decode(const struct weft_peer *peer,
		      struct weft_address *address);

/* Each sets a reason and returns an error. */
int weft_peer_stale(weft_peer_t handle) WEFT_APART;
int weft_peer_refuse(struct weft_worker *worker,
		     struct weft_peer *peer) WEFT_APART;

/* Fail all that involves @peer, now and later. Its link must be closed. */
void weft_peer_fail(struct weft_worker *worker, struct weft_peer *peer,
		    int status, const char *why);

#endif
