/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The verbs path. A link is one RC queue pair; all share one receive queue and
 * one completion queue, so memory does not grow with the peers.
 *
 * Real adapters free a send slot only when a later signalled completion is
 * polled, so slots are counted here and each signalled request says how many
 * it frees. Credits keep one sender from emptying the shared receive queue.
 */
#ifndef WEFT_NET_PATH_VERBS_VERBS_H
#define WEFT_NET_PATH_VERBS_VERBS_H

#include "cm/ud.h"
#include "core/fork.h"
#include "net/path/path.h"

enum {
	WEFT_VERBS_PACKET = 8256,
	WEFT_VERBS_RECEIVES = 256,
	WEFT_VERBS_MIN_RECEIVES = 32,
	WEFT_VERBS_BUFFERS = WEFT_VERBS_RECEIVES / 2, /* for sends */
	WEFT_VERBS_READS = 128,
	WEFT_VERBS_SEND_SLOTS = 128,
	WEFT_VERBS_CREDITS = 64,
	/* Fills four 64-byte blocks of an mlx5 request. */
	WEFT_VERBS_INLINE = 220,
	WEFT_VERBS_BATCH = 32,
};

struct weft_verbs_link {
	struct weft_link link;
	struct ibv_qp *qp;
	uint32_t serial; /* queue pair numbers are reused, this is not */
	uint32_t max_inline;
	unsigned int credits;
	unsigned int owed;
	unsigned int slots; /* send slots in use */
	unsigned int unsignalled;
	unsigned int buffers;
	unsigned int reads;
	char *reserved;

	struct weft_map_node by_qpn;
	struct weft_list node; /* open or dying */
	struct weft_list owing;
	struct weft_list faulty;
	const char *fault;
	struct weft_ud_address peer;
	uint32_t psn;
	uint64_t destroy_at;
};

/* A send buffer or a read, with whom to give it back for. */
struct weft_verbs_loan {
	struct weft_verbs_link *link;
	void *cookie;
};

struct weft_verbs {
	struct weft_path path;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_mr *mr;
	struct weft_pages pages;
	struct weft_map links;

	/* A failed queue pair completes all its slots, so all count here. */
	unsigned int slots;
	unsigned int max_slots;

	unsigned int receive_count;
	unsigned int spent_count;
	uint16_t spent[WEFT_VERBS_RECEIVES];
	unsigned int free_buffer_count;
	uint16_t free_buffers[WEFT_VERBS_BUFFERS];
	struct weft_verbs_loan buffers[WEFT_VERBS_BUFFERS];
	unsigned int free_read_count;
	uint16_t free_reads[WEFT_VERBS_READS];
	struct weft_verbs_loan reads[WEFT_VERBS_READS];
	unsigned int lost_read_count;
	uint16_t lost_reads[WEFT_VERBS_READS];
	char scratch[WEFT_VERBS_INLINE];

	struct weft_list open;
	struct weft_list dying;
	struct weft_list faulty;
	struct weft_list owing;
	bool signals_waiting;

	struct weft_ud_port port;
	struct weft_ud ud;
	struct ibv_comp_channel *channel;
	struct weft_watch ud_watch;
	struct weft_watch device_watch;
	struct weft_fork_hook fork_hook;
	struct weft_cache cache;
	uint32_t last_serial;
	uint32_t max_inline;
	uint8_t max_reads_out;
	uint8_t max_reads_in;
	char name[IBV_SYSFS_NAME_MAX + 8];
};

static inline struct weft_verbs *weft_verbs_of(const struct weft_path *path)
{
	return weft_container(path, struct weft_verbs, path);
}

static inline struct weft_verbs_link *
weft_verbs_link(const struct weft_link *link)
{
	return weft_container(link, struct weft_verbs_link, link);
}

/* port.c: open the best port's device, and fill in all of @port but its PD. */
int weft_verbs_choose_port(const char *wanted, struct weft_ud_port *port,
			   struct weft_text *report);

/* link.c */
int weft_verbs_open_link(struct weft_path *path, struct weft_bytes peer,
			 struct weft_link *offered, struct weft_link **link);
int weft_verbs_join_link(struct weft_link *link,
			 const struct weft_link_params *params);
void weft_verbs_close_link(struct weft_link *link);
void weft_verbs_destroy_link(struct weft_verbs_link *link);
void weft_verbs_fault(struct weft_verbs_link *link, const char *why);
void weft_verbs_on_device_event(struct weft_watch *watch);

/* post.c */
enum weft_verbs_kind {
	WEFT_VERBS_RECEIVE,
	WEFT_VERBS_PLAIN,
	WEFT_VERBS_BUFFERED,
	WEFT_VERBS_READ,
};

/* A failed completion has no valid opcode, so its wr_id tells all. */
union weft_verbs_id {
	uint64_t wr_id;
	struct {
		uint32_t serial;
		uint8_t kind;
		uint8_t index;
		uint8_t slots; /* that its completion frees */
		uint8_t last;
	};
};

void *weft_verbs_reserve(struct weft_link *link, size_t *room);
void weft_verbs_commit(struct weft_link *link, size_t len, bool last);
bool weft_verbs_read(struct weft_link *link, const struct weft_read *read);
void weft_verbs_probe(struct weft_link *link);
void weft_verbs_repay(struct weft_verbs_link *link);
int weft_verbs_refill(struct weft_verbs *verbs);

static inline char *weft_verbs_buffer(const struct weft_verbs *verbs,
				      size_t index)
{
	return verbs->pages.base + index * WEFT_VERBS_PACKET;
}

/* poll.c */
unsigned int weft_verbs_poll(struct weft_path *path, struct weft_event *events,
			     unsigned int max);
void weft_verbs_release(struct weft_path *path);
uint64_t weft_verbs_arm(struct weft_path *path);

#endif
