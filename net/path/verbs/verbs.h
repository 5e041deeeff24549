/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The verbs path. A link is one RC queue pair. All links share one SRQ and one
 * CQ, so buffer memory does not grow with the number of peers.
 *
 * A send slot is an entry of a send queue. Real NICs free one only when a later
 * signalled completion on that QP is polled, so slots are counted here, and
 * each signalled request's wr_id says how many it frees.
 *
 * A sender spends one credit per packet, and the receiver returns credits in
 * immediate data. That keeps one sender from emptying the SRQ.
 *
 * A rail is an additional port that carries only stripes of long RDMA reads. It
 * has its own struct weft_verbs and its own links, which the protocol never
 * sees.
 */
#ifndef WEFT_NET_PATH_VERBS_VERBS_H
#define WEFT_NET_PATH_VERBS_VERBS_H

#include "cm/nearby.h"
#include "cm/ud.h"
#include "core/fork.h"
#include "core/pool.h"
#include "net/path/path.h"

enum {
	/*
	 * The eager limit that libfabric's rxm uses on real adapters. Do not
	 * tune it on Soft-RoCE, where the kernel's emulation takes most time.
	 */
	WEFT_VERBS_PACKET = (16 << 10) + 64,
	WEFT_VERBS_RECEIVES = 256,
	WEFT_VERBS_MIN_RECEIVES = 32,
	WEFT_VERBS_BUFFERS = WEFT_VERBS_RECEIVES / 2, /* for sends */
	WEFT_VERBS_READS = 128,
	WEFT_VERBS_SEND_SLOTS = 128,
	WEFT_VERBS_MIN_ENTRIES = 16, /* of any queue */
	WEFT_VERBS_CREDITS = 64,
	/* Fills four 64-byte blocks of an mlx5 request. */
	WEFT_VERBS_INLINE = 220,
	WEFT_VERBS_BATCH = 32,
	WEFT_VERBS_RAILS = 3,
	WEFT_VERBS_PORTS = 1 + WEFT_VERBS_RAILS,
	/* Some 10 us on one fast port; below that, splitting gains little. */
	WEFT_VERBS_STRIPE_MIN = 256 << 10,
	/*
	 * A flag in the immediate data, above the credit count: the packet is a
	 * struct rail_setup, and not for the protocol.
	 */
	WEFT_VERBS_RAIL_SETUP = 1 << 30,
};

enum weft_verbs_rail_state {
	WEFT_VERBS_RAILS_UNUSED,
	WEFT_VERBS_RAILS_OPEN,
	WEFT_VERBS_RAILS_JOINED,
};

struct weft_verbs_link {
	struct weft_link link;
	struct ibv_qp *qp;
	uint32_t serial; /* queue pair numbers are reused, this is not */
	uint32_t max_inline;
	/* Packets that we may still send, and credits to return to the peer. */
	unsigned int credits;
	unsigned int owed;
	unsigned int slots;	/* send slots in use */
	unsigned int max_slots; /* may be lowered until a completion */
	unsigned int unsignalled;
	unsigned int buffers;
	unsigned int reads;
	char *reserved;
	bool spare_busy;
	struct weft_pages spare; /* see spare.c */
	struct ibv_mr *spare_mr; /* NULL without one */

	struct weft_map_node by_qpn;
	struct weft_list node; /* on the path's @open or @closed list */
	struct weft_list owing;
	struct weft_list faulty;
	const char *fault;
	struct weft_port_address peer;
	uint32_t psn;
	uint64_t destroy_at;
	struct weft_nearby nearby;

	/* On the main port. */
	struct weft_verbs_link *rails[WEFT_VERBS_RAILS];
	enum weft_verbs_rail_state rail_state;
	bool rail_setup_due;

	/* On a rail. */
	bool verified;	 /* a probe over this rail has succeeded */
	uint8_t partner; /* which of the peer's rails it leads to */
	struct weft_verbs_link *main; /* NULL once closed */
};

/* Indexes of buffers or of reads; the last one in is the first one out. */
struct weft_verbs_stack {
	unsigned int count;
	uint8_t items[WEFT_VERBS_RECEIVES];
};

struct weft_verbs_read {
	struct weft_verbs_link *link; /* NULL unless it is in flight */
	void *cookie;
	bool is_stripe; /* @cookie is a struct stripe */
};

struct weft_verbs {
	struct weft_path path;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_mr *mr;
	uint32_t lkey; /* of @mr */
	struct weft_pages pages;
	struct weft_map links;

	/*
	 * Send slots in use on all links. A QP in error flushes a completion
	 * for each one, signalled or not, so the total is capped to fit the CQ.
	 */
	unsigned int slots;
	unsigned int max_slots;
	unsigned int link_slots; /* the limit for one link */

	unsigned int receive_count;
	struct weft_verbs_stack to_repost;
	struct weft_verbs_stack free_buffers;
	struct weft_verbs_link *buffer_owners[WEFT_VERBS_BUFFERS];
	struct weft_verbs_stack free_reads;
	struct weft_verbs_read reads[WEFT_VERBS_READS];
	struct weft_verbs_stack failed_reads;
	char scratch[WEFT_VERBS_INLINE];

	/* For telling whether a shortage lasts. */
	uint64_t no_reads_since; /* see weft_keeps_failing() */
	uint64_t review_buffers_at;
	uint64_t reviewed_owners; /* a hash of @buffer_owners */
	bool buffers_stuck;
	uint64_t no_srq_posts_since;
	uint64_t no_ud_posts_since;
	uint64_t wake_at; /* for a retry that no completion will prompt */

	/*
	 * Links by state. @faulty ones have an unreported fault, and @owing
	 * ones have credits to return or a rail set-up message to send.
	 */
	struct weft_list open;
	struct weft_list closed;
	struct weft_list faulty;
	struct weft_list owing;
	bool cm_msgs_waiting;

	size_t rail_count;
	struct weft_verbs *rails[WEFT_VERBS_RAILS];
	struct weft_pool striped_reads;
	struct weft_list stripe_retries;
	struct weft_verbs *main; /* set on a rail only */

	struct weft_port port;
	struct weft_ud ud;
	struct ibv_comp_channel *channel;
	struct weft_watch ud_watch;
	struct weft_watch device_watch;
	struct weft_fork_hook fork_hook;
	struct weft_cache cache;
	unsigned int gpu_failures;
	char gpu_refusal[256];
	uint32_t last_serial;
	uint32_t max_inline;
	uint8_t max_reads_out;
	uint8_t max_reads_in;
	bool down;
	bool warned_changed; /* each of these warnings is given once */
	bool warned_unreachable;
	bool warned_reposts;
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

static inline struct weft_verbs_link *
weft_verbs_find_link(const struct weft_verbs *verbs, uint64_t qpn)
{
	struct weft_map_node *node = weft_map_find(&verbs->links, qpn);

	return node ? weft_container(node, struct weft_verbs_link, by_qpn)
		    : NULL;
}

/* weft_trace() about @link, prefixed with its port and its QPN. */
#define weft_verbs_trace(link_, format, ...)                                   \
	weft_trace(&(link_)->link.path->ctx->log, "verbs %s: QP %#x: " format, \
		   weft_verbs_of((link_)->link.path)->port.name,               \
		   (unsigned int)(link_)->by_qpn.key, __VA_ARGS__)

static inline void weft_verbs_push(struct weft_verbs_stack *stack, size_t index)
{
	stack->items[stack->count++] = (uint8_t)index;
}

static inline uint8_t weft_verbs_top(const struct weft_verbs_stack *stack)
{
	return stack->items[stack->count - 1];
}

static inline void weft_verbs_free_buffer(struct weft_verbs *verbs, int index)
{
	verbs->buffer_owners[index]->buffers--;
	verbs->buffer_owners[index] = NULL;
	weft_verbs_push(&verbs->free_buffers, index);
}

/* Queue a read for the next poll to report as failed. */
static inline void weft_verbs_fail_read(struct weft_verbs *verbs, int index)
{
	verbs->reads[index].link = NULL;
	weft_verbs_push(&verbs->failed_reads, index);
}

/* mr.c */
void weft_verbs_start_cache(struct weft_verbs *verbs);
/* Register @mr on this port. Return: NULL with errno set, on failure. */
struct ibv_mr *weft_verbs_register(const struct weft_verbs *verbs,
				   const struct weft_mr *mr);

/* choose.c. Return: how many @ports are open, the main one first. */
int weft_verbs_choose_ports(const struct weft_context *ctx,
			    struct weft_port ports[WEFT_VERBS_PORTS],
			    struct weft_text *report);

/* port.c: fill in @port from its context and number. Return: its Gb/s. */
int weft_verbs_query_port(struct weft_port *port,
			  const struct weft_settings *settings);
void weft_verbs_describe_port(const struct weft_port *port, unsigned int gbps,
			      struct weft_text *text);
/* Return: "LID", "P_Key" or "GID" if that has changed, or else NULL. */
const char *weft_verbs_port_change(const struct weft_port *port);

/* link.c */
int weft_verbs_open_link(struct weft_path *path, struct weft_bytes peer,
			 struct weft_link *offered, struct weft_link **link);
int weft_verbs_join_link(struct weft_link *link,
			 const struct weft_link_params *params);
void weft_verbs_close_link(struct weft_link *link);
void weft_verbs_destroy_link(struct weft_verbs_link *link);
enum weft_cm_presence weft_verbs_presence(struct weft_link *link,
					  uint64_t peer_id);
void weft_verbs_fault(struct weft_verbs_link *link, const char *why);

/* event.c */
void weft_verbs_fault_all(struct weft_verbs *verbs, const char *why);
void weft_verbs_on_device_event(struct weft_watch *watch);

/* rail.c */
void weft_verbs_send_rail_setup(struct weft_verbs_link *link) WEFT_NOINLINE;
void weft_verbs_on_rail_setup(struct weft_verbs_link *link,
			      struct weft_bytes bytes) WEFT_NOINLINE;
/* Return: true if @event was consumed, false if it is for the protocol. */
bool weft_verbs_on_rail_event(const struct weft_event *event);
void weft_verbs_close_rail(struct weft_verbs_link *rail, const char *why);

/* spare.c. Return: a buffer for a link that gets no shared one, or NULL. */
char *weft_verbs_spare(struct weft_verbs_link *link);
void weft_verbs_drop_spare(struct weft_verbs_link *link);

/* stripe.c */
void weft_verbs_open_stripes(struct weft_verbs *verbs);
void weft_verbs_register_on_rails(const struct weft_verbs *verbs,
				  struct weft_mr *mr);
bool weft_verbs_read_striped(struct weft_verbs_link *link,
			     const struct weft_read *read);
/*
 * Complete the stripe in @event, which was read over @port. Return: whether it
 * was the read's last stripe; @event then describes the whole read.
 */
bool weft_verbs_end_stripe(struct weft_verbs *port, struct weft_event *event);
unsigned int weft_verbs_retry_stripes(struct weft_verbs *verbs,
				      struct weft_event *events,
				      unsigned int max);

/* post.c */
enum weft_verbs_kind {
	WEFT_VERBS_RECEIVE,
	WEFT_VERBS_PLAIN,
	WEFT_VERBS_BUFFERED,
	WEFT_VERBS_READ,
	WEFT_VERBS_SPARE,
};

/*
 * A wr_id. The opcode of a failed completion is undefined, so this holds all
 * that is needed to handle one.
 */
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
bool weft_verbs_can_read(const struct weft_verbs_link *link);
bool weft_verbs_post_read(struct weft_verbs_link *link,
			  const struct weft_read *read, const struct ibv_mr *mr,
			  bool is_stripe);
void weft_verbs_probe(struct weft_link *link);
void weft_verbs_return_credits(struct weft_verbs_link *link);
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

/* gpu.c */
void weft_verbs_start_gpu(struct weft_verbs *verbs, struct weft_text *report);
/* A failure sets errno and a reason. */
struct ibv_mr *weft_verbs_register_gpu(const struct weft_verbs *verbs,
				       const struct weft_mr *mr,
				       unsigned int access);
/*
 * Count a failed GPU registration, and stop trying if none has ever worked.
 * Return: the error for the cache.
 */
int weft_verbs_gpu_failed(struct weft_verbs *verbs, int err);

#endif
