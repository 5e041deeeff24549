/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The verbs path, a carrier of the replay layer. Each port has two UD queue
 * pairs, which reach every peer: one for data, and one that wakes the service
 * thread. All else on a port completes on one CQ.
 *
 * A channel is two RC queue pairs, its lanes. A queue pair takes receive
 * buffers in order whatever their size, so short and long packets need one
 * each if short ones are not to use up long buffers. All channels of a port
 * share an SRQ for each lane.
 *
 * A channel may also have rails: queue pairs on the other ports, which carry
 * only stripes of long RDMA reads.
 *
 * A send slot is an entry of a send queue. Real NICs free one only when a later
 * signalled completion on that QP is polled, so slots are counted here, and
 * each signalled request's wr_id says how many it frees.
 */
#ifndef WEFT_NET_PATH_VERBS_VERBS_H
#define WEFT_NET_PATH_VERBS_VERBS_H

#include "cm/nearby.h"
#include "cm/ud.h"
#include "core/fork.h"
#include "ibv/resolver.h"
#include "net/path/replay/poll.h"

enum {
	/*
	 * The eager limit that libfabric's rxm uses on real adapters. Do not
	 * tune it on Soft-RoCE, where the kernel's emulation takes most time.
	 */
	WEFT_VERBS_PACKET = (16 << 10) + 64,
	WEFT_VERBS_SHORT_PACKET = 512,
	WEFT_VERBS_BUFFERS = 128, /* for sends */
	WEFT_VERBS_READS = 128,
	WEFT_VERBS_SEND_SLOTS = 128,
	WEFT_VERBS_MIN_ENTRIES = 16, /* of any queue */
	/* Fills four 64-byte blocks of an mlx5 request. */
	WEFT_VERBS_INLINE = 220,
	WEFT_VERBS_BATCH = 32,
	WEFT_VERBS_PORTS = WEFT_REPLAY_PORTS,
	/* Some 10 us on one fast port; below that, splitting gains little. */
	WEFT_VERBS_STRIPE_MIN = 256 << 10,
};

/* In a stamp: the packet is a rail set-up, and has no number. */
#define WEFT_VERBS_RAIL_SETUP (UINT32_C(1) << 31)

enum weft_verbs_lane {
	WEFT_VERBS_SHORT,
	WEFT_VERBS_LONG,
	WEFT_VERBS_LANES,
	/* Not a lane, but a port has a third receive queue. */
	WEFT_VERBS_DATAGRAMS = WEFT_VERBS_LANES,
	WEFT_VERBS_QUEUES,
};

/* A receive buffer. Its request stays ready to post, and its wr_id is this. */
struct weft_verbs_receive {
	struct ibv_recv_wr wr;
	struct ibv_sge sge;
	struct weft_verbs_queue *queue;
};

/* An SRQ, or on an adapter without those the receive queue of one QP. */
struct weft_verbs_queue {
	struct ibv_recv_wr *used; /* to post again */
	unsigned int used_count;
	unsigned int batch;    /* that is worth a doorbell */
	struct weft_list node; /* on @refills, or on a port's @spare_queues */
	struct ibv_srq *srq;
	struct ibv_qp *qp; /* without @srq; NULL once that is closed */

	struct weft_verbs_port *port;
	enum weft_verbs_lane kind;
	unsigned int count; /* of its buffers */
	unsigned int depth;
	uint64_t failing_since;		   /* to take buffers */
	struct weft_verbs_receive *newest; /* block; without @srq, the only */
};

/* One side's queue pairs on one port, for the peer to connect to. */
struct weft_verbs_end {
	struct weft_port_address address;
	uint32_t qpns[WEFT_VERBS_LANES]; /* zero for none */
	uint32_t psn;
	uint32_t max_reads_in;
};

_Static_assert(sizeof(struct weft_verbs_end) == 100, "wire format");

/* An RC queue pair. */
struct weft_verbs_qp {
	struct ibv_qp *qp;
	struct ibv_qp_ex *extended; /* NULL if the provider lacks ibv_wr_*() */
	struct weft_verbs_port *port;
	struct weft_verbs_channel *channel;
	uint32_t serial;	/* queue pair numbers are reused, this is not */
	unsigned int slots;	/* send slots in use */
	unsigned int max_slots; /* zero unless it may send */
	unsigned int unsignalled;
	unsigned int prepaid; /* of those, taken for sends still to come */
	unsigned int reads;
	struct weft_map_node by_qpn;
	struct weft_verbs_queue *own_queue;

	struct weft_list node; /* on its port's @open or @closed list */
	uint64_t destroy_at;
	struct weft_lookup lookup; /* takes it to RTS, or destroys it */
	struct ibv_qp_attr *attr;  /* of @lookup, while that runs */
	bool closed;
	bool verified;	 /* a probe over this rail has succeeded */
	uint8_t partner; /* which of the peer's ports it leads to */
};

/* What a channel needs to give a packet back for replay. */
struct weft_verbs_sent {
	/* A power of two apart, which makes finding one a shift. */
	char bytes[256 - 2 * sizeof(uint16_t)];
	uint16_t len;
	uint16_t buffer; /* that holds it, if it was too long to go inline */
};

enum weft_verbs_rail_state {
	WEFT_VERBS_RAILS_UNUSED,
	WEFT_VERBS_RAILS_OPEN,
	WEFT_VERBS_RAILS_JOINING,
	WEFT_VERBS_RAILS_JOINED,
};

struct weft_verbs_channel {
	struct weft_channel base;
	struct weft_verbs_port *port;
	struct weft_verbs_qp *lanes[WEFT_VERBS_LANES];
	uint32_t max_inline;
	unsigned int buffers; /* shared ones, and the spare, in flight */
	char *reserved;
	bool last_arrived;

	/* See spare.c. */
	struct weft_pages spare;
	struct ibv_mr *spare_mr; /* NULL without one */
	uint32_t spare_seq;
	bool spare_busy;

	/* By port. Its own port has the lanes, and no rails. */
	struct weft_verbs_qp *rails[WEFT_VERBS_PORTS][WEFT_VERBS_LANES];
	enum weft_verbs_rail_state rail_state;
	bool peer_joined_rails;
	struct weft_list setup_due;

	unsigned int qp_count; /* it is freed with the last */
	unsigned int joining;  /* look-ups in progress */
	struct weft_verbs_end end;

	/*
	 * By packet number, for one window, since anything older has arrived.
	 * NULL until the first send, which an idle peer never has.
	 */
	struct weft_verbs_sent *sent;
};

/* An address handle. All workers behind one remote port share it. */
struct weft_verbs_neighbour {
	struct ibv_ah *ah; /* NULL until it is resolved */
	bool blamed;	   /* a link has had to leave this route */
	bool resolving;
	uint64_t retry_at;
	struct weft_list waiting; /* datagrams, while it is being resolved */
	unsigned int waiting_count;

	struct weft_verbs_port *port;
	struct weft_map_node by_hash;
	struct weft_list node;
	struct ibv_ah_attr route;
	struct ibv_ah *resolved; /* the look-up's result */
	struct weft_lookup lookup;
};

struct weft_verbs_link {
	struct weft_replay_link base;
	/* Where data goes on @route, so that no address is parsed for it. */
	struct weft_verbs_neighbour *neighbour;
	uint32_t data_qpn;
	uint16_t mtu;
	uint8_t route;
	struct weft_nearby nearby;
};

/* Indexes of buffers or of reads; the last one in is the first one out. */
struct weft_verbs_stack {
	unsigned int count;
	uint8_t items[WEFT_VERBS_BUFFERS];
};

struct weft_verbs_read {
	struct weft_verbs_qp *qp; /* NULL unless it is in flight */
	void *cookie;
	bool is_stripe; /* @cookie is a struct stripe */
};

/* Registered memory. */
struct weft_verbs_memory {
	char *base;
	size_t size;
	uint32_t lkey;
};

/* How many of each thing a port starts with. */
struct weft_verbs_sizes {
	unsigned int cq;
	unsigned int depth; /* to which an SRQ may grow */
	unsigned int receives[WEFT_VERBS_QUEUES];
	unsigned int buffers;
	unsigned int datagrams; /* to send */
};

struct weft_verbs_port {
	struct weft_verbs *verbs;
	struct ibv_cq *cq;
	struct ibv_cq_ex *extended_cq; /* NULL if the provider lacks that */
	struct weft_verbs_qp *last_qp; /* that had a completion, or NULL */
	struct weft_map qps;

	/*
	 * Send slots in use on all RC QPs. One in error flushes a completion
	 * for each, signalled or not, so the total is capped to fit the CQ.
	 */
	unsigned int slots;
	unsigned int max_slots;
	unsigned int qp_slots; /* the limit for one QP */
	unsigned int cq_room;  /* entries that are left for more receives */

	struct weft_verbs_memory buffers; /* none before its first channel */
	struct weft_verbs_stack free_buffers;
	struct {
		struct weft_verbs_qp *qp;
		uint32_t seq;
	} buffer_users[WEFT_VERBS_BUFFERS];
	struct weft_verbs_stack free_reads;
	struct weft_verbs_read reads[WEFT_VERBS_READS];
	struct weft_verbs_stack failed_reads;
	struct weft_verbs_queue queues[WEFT_VERBS_QUEUES];
	struct weft_list spare_queues[WEFT_VERBS_LANES];

	/* The UD queue pair for data, and a ring of buffers for its sends. */
	struct {
		struct ibv_qp *qp;
		struct weft_verbs_memory memory;
		uint32_t max_inline;
		uint32_t sent;
		uint32_t completed;
	} datagrams;
	struct weft_ud control;
	struct weft_map neighbours_by_hash;
	struct weft_list neighbours;

	/* For telling whether a shortage lasts. */
	uint64_t no_reads_since; /* see weft_keeps_failing() */
	uint64_t review_buffers_at;
	uint64_t reviewed_users; /* a hash of @buffer_users */
	uint64_t control_failing_since;
	bool buffers_stuck;

	unsigned int index;
	struct weft_list open;
	struct weft_list closed;

	struct weft_port port;
	struct ibv_device_attr device;
	struct weft_verbs_sizes sizes;
	struct ibv_pd
		*parent; /* the PD, with a thread domain if there is one */
	struct ibv_comp_channel *channel;
	struct weft_verbs_memory unused; /* of the last block pinned */
	struct weft_list blocks;
	size_t pinned;
	struct weft_watch control_watch;
	struct weft_watch device_watch;
	uint32_t max_inline;
	bool knows_max_inline; /* a lane has been created with it */
	bool has_srq;
	bool lacks_extended_qps;
	bool down;
	bool warned_changed;
	bool control_waiting;
	const char *fatal; /* why it will not come back, or NULL */
	struct weft_undo undo;
};

struct weft_verbs {
	struct weft_replay replay;
	bool has_chores; /* control datagrams, failed reads or retries wait */
	bool polls_all_ports;
	bool has_peeked; /* @peeked is the first event of the next poll */
	struct weft_event peeked;
	unsigned int port_count;
	unsigned int polls;
	struct weft_verbs_port *ports[WEFT_VERBS_PORTS];
	struct weft_list refills;    /* receive queues */
	struct weft_list setups_due; /* channels, for their rails */
	bool holds_control_buffers;
	uint64_t wake_at; /* for a retry that no completion will prompt */

	struct weft_pool striped_reads;
	struct weft_list stripe_retries;
	struct weft_resolver resolver;
	struct weft_fork_hook fork_hook;
	struct weft_cache cache;
	unsigned int gpu_failures;
	char gpu_refusal[256];
	uint32_t last_serial;
	uint64_t quiet_until; /* one fault gets one notice */

	/* The ports that fit our section of the address, as peers see them. */
	struct weft_port_address published[WEFT_VERBS_PORTS];
	unsigned int published_count;
	uint8_t section[WEFT_SECTION_MAX];
};

static inline struct weft_verbs *weft_verbs_of(const struct weft_path *path)
{
	return weft_container(path, struct weft_verbs, replay.path);
}

static inline struct weft_context *
weft_verbs_ctx(const struct weft_verbs_port *port)
{
	return port->verbs->replay.path.ctx;
}

static inline struct weft_verbs_link *
weft_verbs_link(const struct weft_replay_link *link)
{
	return weft_container(link, struct weft_verbs_link, base);
}

static inline struct weft_verbs_channel *
weft_verbs_channel(const struct weft_channel *channel)
{
	return weft_container(channel, struct weft_verbs_channel, base);
}

/* Return: our port on @link's route. */
static inline struct weft_verbs_port *
weft_verbs_port_of(const struct weft_replay_link *link)
{
	return weft_verbs_of(link->base.path)
		->ports[weft_route_ours(link->route)];
}

static inline struct weft_verbs_qp *
weft_verbs_find_qp(struct weft_verbs_port *port, uint32_t qpn)
{
	struct weft_map_node *node;

	if (weft_likely(port->last_qp && port->last_qp->by_qpn.key == qpn))
		return port->last_qp;
	node = weft_map_find(&port->qps, qpn);
	port->last_qp =
		node ? weft_container(node, struct weft_verbs_qp, by_qpn)
		     : NULL;
	return port->last_qp;
}

static inline bool weft_verbs_is_rail(const struct weft_verbs_qp *qp)
{
	return qp->port != qp->channel->port;
}

/* weft_trace() about a port or a QP, with its name in front. */
#define weft_verbs_trace_port(port_, format, ...)                    \
	weft_trace(&weft_verbs_ctx(port_)->log, "verbs %s: " format, \
		   (port_)->port.name, __VA_ARGS__)
#define weft_verbs_trace(qp_, format, ...)                    \
	weft_verbs_trace_port((qp_)->port, "QP %#x: " format, \
			      (unsigned int)(qp_)->by_qpn.key, __VA_ARGS__)

static inline void weft_verbs_push(struct weft_verbs_stack *stack, size_t index)
{
	stack->items[stack->count++] = (uint8_t)index;
}

static inline uint8_t weft_verbs_top(const struct weft_verbs_stack *stack)
{
	return stack->items[stack->count - 1];
}

static inline char *weft_verbs_buffer(const struct weft_verbs_port *port,
				      size_t index)
{
	return port->buffers.base + index * WEFT_VERBS_PACKET;
}

static inline void weft_verbs_free_buffer(struct weft_verbs_port *port,
					  size_t index)
{
	port->buffer_users[index].qp->channel->buffers--;
	port->buffer_users[index].qp = NULL;
	weft_verbs_push(&port->free_buffers, index);
}

static inline struct weft_verbs_sent *
weft_verbs_next_sent(struct weft_verbs_channel *channel,
		     const struct weft_replay_link *link)
{
	return &channel->sent[link->sent % WEFT_REPLAY_WINDOW];
}

static inline void weft_verbs_add_chore(struct weft_verbs *verbs)
{
	verbs->has_chores = true;
	verbs->replay.path.ctx->wake_sleepers = true;
}

/* Queue a read for the next poll to report as failed. */
static inline void weft_verbs_fail_read(struct weft_verbs_port *port,
					size_t index)
{
	port->reads[index].qp = NULL;
	weft_verbs_push(&port->failed_reads, index);
	weft_verbs_add_chore(port->verbs);
}

static inline void weft_verbs_wake_by(struct weft_verbs *verbs, uint64_t when)
{
	verbs->wake_at = weft_min(verbs->wake_at, when);
}

enum weft_verbs_kind {
	/* Odd, which tells a send's wr_id from a receive's. */
	WEFT_VERBS_PLAIN = 1,
	WEFT_VERBS_BUFFERED = 3,
	WEFT_VERBS_SPARE = 5,
	WEFT_VERBS_READ = 7,
	WEFT_VERBS_DATAGRAM = 9, /* @serial counts the sends */
};

/*
 * The wr_id of a send. The opcode of a failed completion is undefined, so this
 * holds all that is needed to handle one.
 */
union weft_verbs_id {
	uint64_t wr_id;
	struct {
		uint8_t kind;
		uint8_t index;
		uint8_t slots; /* that its completion frees */
		uint8_t last;
		uint32_t serial;
	};
};

/* In a struct weft_verbs_sent, in place of a buffer's index. */
#define WEFT_VERBS_IN_SPARE UINT16_MAX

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

/* setup.c: create @port's queues and buffers. Fails with a bare errno value. */
int weft_verbs_set_up_port(struct weft_verbs_port *port);

/* memory.c. These fail with a bare errno value. */
unsigned int weft_verbs_access(const struct weft_verbs_port *port);
/*
 * After a call has failed with ENOMEM, deregister the users' idle buffers.
 * Return: whether it is worth another try.
 */
bool weft_verbs_make_room(struct weft_verbs_port *port);
/* Pin a block from which the following calls to take() are served. */
int weft_verbs_pin(struct weft_verbs_port *port, size_t size);
int weft_verbs_take_memory(struct weft_verbs_port *port, size_t size,
			   struct weft_verbs_memory *memory);
void weft_verbs_unpin_all(void *port);
/* Whether @port's own memory would stay within its share of the limit. */
bool weft_verbs_may_pin(const struct weft_verbs_port *port, size_t more);

/* receive.c */
size_t weft_verbs_receive_bytes(const struct weft_verbs_port *port,
				enum weft_verbs_lane kind, unsigned int count);
int weft_verbs_open_queues(struct weft_verbs_port *port);
/* Give a queue of @port its first buffers, unless it has them. */
int weft_verbs_fill_queue(struct weft_verbs_port *port,
			  enum weft_verbs_lane kind);
void weft_verbs_grow_queue(struct weft_verbs_queue *queue);
/* For a lane on an adapter without SRQs. Return: NULL if that fails. */
struct weft_verbs_queue *weft_verbs_get_queue(struct weft_verbs_port *port,
					      enum weft_verbs_lane lane);
int weft_verbs_attach_queue(struct weft_verbs_queue *queue, struct ibv_qp *qp);
void weft_verbs_put_queue(struct weft_verbs_queue *queue);
/* Post the used buffers of @queue. */
int weft_verbs_refill(struct weft_verbs_queue *queue);

/* Note that @receive's buffer may be posted again at the next release. */
static inline void weft_verbs_use_receive(struct weft_verbs_receive *receive)
{
	struct weft_verbs_queue *queue = receive->queue;

	receive->wr.next = queue->used;
	queue->used = &receive->wr;
	if (weft_unlikely(++queue->used_count == queue->batch))
		weft_list_move(&queue->port->verbs->refills, &queue->node);
}

/* address.c */
struct weft_bytes weft_verbs_publish(struct weft_verbs *verbs);
/* Return: the port at @index in a peer's section, or one that nothing reaches.
 */
struct weft_port_address weft_verbs_peer_port(struct weft_bytes peer,
					      unsigned int index);
struct weft_routes weft_verbs_routes(struct weft_replay *replay,
				     struct weft_bytes peer);

/* neighbour.c. Return: NULL if there is none yet, or no memory for it. */
struct weft_verbs_neighbour *
weft_verbs_neighbour(struct weft_verbs_port *port,
		     const struct weft_port_address *peer, bool create);
void weft_verbs_free_neighbours(void *port);

/* datagram.c */
size_t weft_verbs_mtu(struct weft_replay_link *link);
bool weft_verbs_send_datagram(struct weft_replay *replay,
			      const struct weft_destination *to,
			      struct weft_bytes head, struct weft_bytes body);

/* qp.c */
/*
 * Create a QP with the largest inline size up to *@max_inline that the device
 * takes, and store that there. Return: NULL with errno set, on failure.
 */
struct ibv_qp *weft_verbs_create_qp(struct weft_verbs_port *port,
				    struct ibv_qp_init_attr_ex *attr,
				    uint32_t *max_inline);
/* A lane of @channel, or on another port a rail. Return: NULL on failure. */
struct weft_verbs_qp *weft_verbs_open_qp(struct weft_verbs_channel *channel,
					 struct weft_verbs_port *port,
					 enum weft_verbs_lane lane);
struct weft_verbs_end
weft_verbs_end_of(const struct weft_verbs_channel *channel,
		  const struct weft_verbs_port *port,
		  struct weft_verbs_qp *const qps[WEFT_VERBS_LANES]);
/* Connect @qp to @lane of @end. @done must call weft_verbs_end_join(). */
void weft_verbs_join_qp(struct weft_verbs_qp *qp,
			const struct weft_verbs_end *end,
			enum weft_verbs_lane lane,
			void (*done)(struct weft_lookup *lookup, int err));
/* Return: the look-up's QP, which may have been closed meanwhile. */
struct weft_verbs_qp *weft_verbs_end_join(struct weft_lookup *lookup, int err);
void weft_verbs_close_qp(struct weft_verbs_qp *qp);
void weft_verbs_destroy_qp(struct weft_verbs_qp *qp);

/* channel.c */
struct weft_channel *weft_verbs_open_channel(struct weft_replay_link *link);
void weft_verbs_join_channel(struct weft_channel *channel,
			     struct weft_bytes params);
void weft_verbs_close_channel(struct weft_channel *channel);
/* @qp has failed. Close its rail, or break its channel. */
void weft_verbs_fault(struct weft_verbs_qp *qp, const char *why,
		      bool timed_out) WEFT_NOINLINE;

/* event.c */
void weft_verbs_on_device_event(struct weft_watch *watch);
/* @port will never work again. @why must outlive it. */
void weft_verbs_lose_port(struct weft_verbs_port *port, const char *why);

/* notice.c: telling the user of a fault, once. */
void weft_verbs_notice_down(struct weft_verbs_port *port);
void weft_verbs_notice_detour(struct weft_verbs_port *port, const char *what);
void weft_verbs_report(struct weft_replay_link *link, bool moves);
const char *weft_verbs_explain(struct weft_replay_link *link);
void weft_verbs_describe_route(const struct weft_link *link,
			       struct weft_text *text);

/* post.c */
void *weft_verbs_reserve(struct weft_link *link, size_t *room);
void weft_verbs_commit(struct weft_link *link, size_t len, bool last);
void weft_verbs_prepay(struct weft_verbs_channel *channel);
void weft_verbs_post_failed(struct weft_verbs_qp *qp, int err) WEFT_NOINLINE;
bool weft_verbs_send_ack(struct weft_channel *channel);
/* Return: false without room. */
bool weft_verbs_send_setup(struct weft_verbs_channel *channel,
			   struct weft_bytes setup);
void weft_verbs_probe(struct weft_verbs_qp *qp);
bool weft_verbs_can_read(const struct weft_verbs_qp *qp);
bool weft_verbs_post_read(struct weft_verbs_qp *qp,
			  const struct weft_read *read, const struct ibv_mr *mr,
			  bool is_stripe);

/* inject.c */
bool weft_verbs_inject(struct weft_link *link, uint64_t first, uint64_t second,
		       const void *rest, size_t len);

/* spare.c. Return: a buffer for a channel that gets no shared one, or NULL. */
char *weft_verbs_spare(struct weft_verbs_channel *channel) WEFT_NOINLINE;
void weft_verbs_drop_spare(struct weft_verbs_channel *channel);

/* rail.c */
void weft_verbs_send_rail_setup(struct weft_verbs_channel *channel)
	WEFT_NOINLINE;
void weft_verbs_on_rail_setup(struct weft_verbs_channel *channel,
			      struct weft_bytes bytes) WEFT_NOINLINE;
/* Close the rails of @channel on its port at @index. @why may be NULL. */
void weft_verbs_close_rail(struct weft_verbs_channel *channel, size_t index,
			   const char *why);

/* read.c */
void weft_verbs_open_stripes(struct weft_verbs *verbs);
bool weft_verbs_read(struct weft_link *link, const struct weft_read *read);
/*
 * Complete the stripe in @event, which was read over @port. Return: whether it
 * was the read's last stripe; @event then describes the whole read.
 */
bool weft_verbs_end_stripe(struct weft_verbs_port *port,
			   struct weft_event *event);
unsigned int weft_verbs_retry_stripes(struct weft_verbs *verbs,
				      struct weft_event *events,
				      unsigned int max);

/* complete.c. Return: the events stored. */
unsigned int weft_verbs_poll_cq(struct weft_verbs_port *port,
				struct weft_event *events, unsigned int max);
unsigned int weft_verbs_end_failed_reads(struct weft_verbs_port *port,
					 struct weft_event *events,
					 unsigned int max);

/* poll.c */
unsigned int weft_verbs_poll(struct weft_path *path, struct weft_event *events,
			     unsigned int max);
struct weft_bytes weft_verbs_peek(struct weft_link *link);
void weft_verbs_pop(struct weft_link *link, size_t len);
void weft_verbs_release(struct weft_path *path);
uint64_t weft_verbs_arm(struct weft_path *path);

/* mr.c */
void weft_verbs_start_cache(struct weft_verbs *verbs);
/* Return: @mr's registration on @port, made if need be, or NULL. */
struct ibv_mr *weft_verbs_mr_on(const struct weft_verbs_port *port,
				struct weft_mr *mr);
/* Return: the rkey of @read's source on the peer's port at @index, or zero. */
uint32_t weft_verbs_rkey(const struct weft_read *read, unsigned int index);

/* gpu.c */
void weft_verbs_start_gpu(struct weft_verbs *verbs, struct weft_text *report);
/* A failure sets errno and a reason. */
struct ibv_mr *weft_verbs_register_gpu(const struct weft_verbs_port *port,
				       const struct weft_mr *mr,
				       unsigned int access);
/*
 * Count a failed GPU registration, and stop trying if none has ever worked.
 * Return: the error for the cache.
 */
int weft_verbs_gpu_failed(struct weft_verbs *verbs, int err);

#endif
