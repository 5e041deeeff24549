/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A threadless worker on a network path whose far ends the test plays by hand.
 * There is one at a time. What the worker sends is kept for a look, not sent.
 */
#ifndef WEFT_TESTS_DOUBLES_PUPPET_H
#define WEFT_TESTS_DOUBLES_PUPPET_H

#include "net/worker/enter.h"

#define PUPPET_PATH WEFT_PATH_VERBS
#define PUPPET_READS 64

struct puppet {
	struct weft_worker *worker;

	/* The test sets these. */
	int open_error;
	int join_error;
	bool full;	 /* no link has room for a packet */
	bool hold_reads; /* they stay in flight */
	int read_status;

	size_t links_opened;
	size_t cm_msg_len; /* of the latest one */
	uint8_t cm_msg[WEFT_CM_PACKET_MAX];
};

extern struct puppet puppet;

/* Each aborts if it cannot do its job. @settings is as in the options. */
void puppet_start(const char *const *settings);
void puppet_stop(void);

/* The address of the far end with @id, valid until the next call. */
struct weft_bytes puppet_address(uint64_t id);
weft_peer_t puppet_add(uint64_t id);

/* Have the far end with @id connect to the worker. Return: its handle. */
weft_peer_t puppet_connect(uint64_t id);

/* Return: the worker's link to @id, or NULL. */
struct weft_link *puppet_link(uint64_t id);

/* Run a pass of progress in which the path reports @event. */
void puppet_report(struct weft_event event);

/*
 * The same for a CM message, or for a packet if the worker has a link to @id.
 */
void puppet_cm_msg(const void *bytes, size_t len);
void puppet_packet(uint64_t id, const void *bytes, size_t len);

#endif
