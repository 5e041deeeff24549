/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The shared-memory path.
 *
 * A link is a Unix socket and a pair of rings. The socket carries cm_msgs and
 * memfd descriptors, and its hang-up shows that the peer has died. A process id
 * could not show that across PID namespaces.
 *
 * Each worker also has one board: a shared segment that all its peers map. It
 * holds the worker's wake-up flags and its cells, the buffers for packets that
 * are too long for a ring. All of a sender's links share its cells, so each
 * further peer costs only a pair of small rings.
 *
 * A long message is copied through the cells by both cores at once, unless its
 * sender is away: see fetch.c.
 */
#ifndef WEFT_NET_PATH_SHM_SHM_H
#define WEFT_NET_PATH_SHM_SHM_H

#include "core/list.h"
#include "core/socket.h"
#include "net/path/shm/ring.h"

#define WEFT_SHM_SERVICE "shm"

enum {
	WEFT_SHM_CELLS = 32,
	/* So that a few stopped peers cannot take them all. */
	WEFT_SHM_CELLS_PER_LINK = 8,
	WEFT_SHM_MAX_PACKET = (32 << 10) + 48,
	/* The bits of a board's doorbell. Links share them if there are more.
	 */
	WEFT_SHM_BELLS = 64,
	/* The cm_msgs that one poll may yield. */
	WEFT_SHM_CM_MSGS = 16,
	/* The length of what is sent on a link's socket only to wake the peer.
	 */
	WEFT_SHM_WAKE_BYTES = 1,
};

/* Why a worker is about to sleep. */
enum {
	WEFT_SHM_AWAKE,
	WEFT_SHM_WANTS_DATA,
	WEFT_SHM_WANTS_ROOM_TOO
};

struct weft_shm_cell {
	/* Aligns the payload that follows a 16-byte header to a cache line. */
	_Alignas(WEFT_LINE) char padding[48];
	char packet[WEFT_SHM_MAX_PACKET];
};

struct weft_shm_board {
	_Alignas(2 * WEFT_LINE) _Atomic uint32_t sleeping;
	/* A ring's bit is set after writing to it while it is unwatched. */
	_Atomic uint64_t doorbell;
	_Alignas(2 * WEFT_LINE) struct weft_activity activity;
	_Alignas(2 * WEFT_LINE) struct weft_shm_cell cells[WEFT_SHM_CELLS];
};

struct weft_shm_pair {
	struct weft_ring from_initiator;
	struct weft_ring to_initiator;
};

struct weft_shm_address {
	uint64_t node; /* the boot and the network namespace */
	uint64_t id;
};

/*
 * The descriptors that go with a HELLO. An ACCEPT has only the first. It is the
 * initiator that makes the rings, as it can limit how many are on their way.
 */
enum {
	WEFT_SHM_BOARD_FD,
	WEFT_SHM_PAIR_FD,
	WEFT_SHM_FDS
};

/* A link's params: see fetch.c. */
struct weft_shm_token {
	uint64_t address;
	uint64_t value;
};

enum weft_shm_copy {
	WEFT_SHM_MEMCPY,
	WEFT_SHM_PREFETCHING,
	WEFT_SHM_NON_TEMPORAL,
	WEFT_SHM_NCOPIES,
};

/* What it costs a sender to fill shared memory; see copy.c. */
struct weft_shm_copy_cost {
	uint32_t copies;
	uint32_t ns_per_mib[WEFT_SHM_NCOPIES];
};

struct weft_shm_link {
	struct weft_link link;
	struct weft_ring_reader in;
	struct weft_ring_writer out;
	struct weft_shm_board *peer_board; /* NULL until joined */
	struct weft_list node;		   /* joined, unjoined or closed */
	struct weft_list watched; /* or, while it is not, on its bell's list */
	struct weft_list unreleased;
	uint32_t bell;
	uint64_t reviewed_at; /* @in's position at the last review */
	bool idle;	      /* had no packet between the last two reviews */
	struct weft_shm_copy_cost
		copy_costs[2]; /* for the ring, and for cells */
	/* The cell of the current reservation plus one, or zero for none. */
	uint16_t reserved_cell;
	/* Waiting for the peer to read, so a sleep must ask to be woken. */
	bool refused;
	bool streaming; /* the last poll found a packet too */

	/* Cells in flight. Each is free once the peer has read up to @until. */
	unsigned int first_cell;
	unsigned int cell_count;
	struct {
		uint16_t cell;
		uint64_t until;
	} cells[WEFT_SHM_CELLS_PER_LINK];

	/* On the path's list while any of the next three holds. */
	struct weft_list pending;
	bool readable;
	bool flushing;
	int fault;
	const char *fault_why;

	_Atomic uint64_t token;
	struct weft_shm_token
		peer_token; /* its value is zero after a refusal */
	pid_t peer_pid;	    /* zero until it is needed */

	uint64_t peer_id;
	/* A hash of the cm_msg that took our descriptors, or zero before that.
	 */
	uint64_t greeting;
	struct weft_list offered; /* or among the strangers */
	bool stranger;
	bool pair_is_named; /* in our HELLO, so @pair_fd must stay open */
	bool names_refused; /* the peer cannot open our descriptors in /proc */
	bool initiator;
	bool hung_up;
	bool backlog_full; /* at the last attempt to connect */
	int socket;
	int pair_fd;
	int peer_fds[WEFT_SHM_FDS];
	struct weft_shm_pair *pair;
	struct weft_watch watch;
};

struct weft_shm {
	struct weft_path path;
	struct weft_list joined;
	struct weft_list watched; /* those of them that each poll looks at */
	unsigned int polls;
	bool refused; /* some link may be */
	struct weft_list pending;
	struct weft_list unreleased;
	struct weft_list unjoined;
	struct weft_list closed;
	/* Accepted links that have sent nothing yet, oldest first. */
	struct weft_list strangers;
	unsigned int stranger_count;
	unsigned int accepted_in_a_row; /* since none was found waiting */
	unsigned int named_pairs;
	uint64_t paused_until; /* see weft_shm_is_paused() */
	bool deferred;	       /* a connect, since the last arm() */
	/* Links without an owner whose cm_msg the last poll has yielded. */
	struct weft_list offered;
	struct weft_list unwatched[WEFT_SHM_BELLS];
	unsigned int joins;
	uint64_t tokens; /* made so far */

	struct weft_shm_board *board;
	/*
	 * Free cells, reused oldest first: a cell that is still in its reader's
	 * cache is slow to write.
	 */
	unsigned int first_free;
	unsigned int free_count;
	uint16_t free_cells[WEFT_SHM_CELLS];

	int board_fd;
	int wake_fd;
	bool warned;
	struct weft_listener listener;
	struct weft_watch listener_watch;
	struct weft_shm_address address;
	uint8_t cm_msgs[WEFT_SHM_CM_MSGS][WEFT_CM_PACKET_MAX];
};

static inline struct weft_shm *weft_shm_of(const struct weft_path *path)
{
	return weft_container(path, struct weft_shm, path);
}

static inline struct weft_shm_link *weft_shm_link(const struct weft_link *link)
{
	return weft_container(link, struct weft_shm_link, link);
}

/* Have the next poll check @link for a cm_msg, a fault or a finished flush. */
static inline void weft_shm_mark_pending(struct weft_shm_link *link)
{
	link->link.path->ctx->wake_sleepers = true;
	if (!weft_list_linked(&link->pending))
		weft_list_append(&weft_shm_of(link->link.path)->pending,
				 &link->pending);
}

/* weft_trace() about @link, prefixed with its socket's descriptor. */
#define weft_shm_trace(link_, format, ...)                                   \
	weft_trace(&(link_)->link.path->ctx->log, "shm: socket %d: " format, \
		   (link_)->socket, __VA_ARGS__)

/* memory.c. Each returns NULL and sets a reason on failure. */
void *weft_shm_create(size_t size, int *fd);
void *weft_shm_attach(int fd, size_t size);

/* link.c */
struct weft_shm_link *weft_shm_new_link(struct weft_shm *shm);
int weft_shm_open_link(struct weft_path *path, struct weft_bytes peer,
		       struct weft_link *offered, struct weft_link **link);
int weft_shm_join_link(struct weft_link *link,
		       const struct weft_link_params *params);
void weft_shm_close_link(struct weft_link *link);
void weft_shm_free_closed(struct weft_shm *shm);

/* socket.c */
void weft_shm_accept(struct weft_watch *watch);
void weft_shm_forget_stranger(struct weft_shm_link *link);
void weft_shm_limit_strangers(struct weft_shm *shm);
bool weft_shm_defers_connects(struct weft_path *path);
void weft_shm_drop_socket(struct weft_shm_link *link);
void weft_shm_send_cm_msg(struct weft_path *path, struct weft_bytes peer,
			  struct weft_link *link, struct weft_bytes bytes);
enum weft_cm_presence weft_shm_presence(struct weft_link *link,
					uint64_t peer_id);
/* Return: the length of the cm_msg that was read into @to, or 0 for none. */
size_t weft_shm_receive(struct weft_shm_link *link,
			uint8_t to[WEFT_CM_PACKET_MAX]);

/* message.c */
void weft_shm_send_plain(const struct weft_shm_link *link,
			 struct weft_bytes bytes);
/* With our board, and an initiator's rings. Return: whether it left. */
bool weft_shm_send_with_memory(struct weft_shm_link *link,
			       struct weft_bytes bytes);
void weft_shm_close_pair_fd(struct weft_shm_link *link);
/* Whether a new link would most likely be unable to hand over its memory. */
bool weft_shm_is_paused(const struct weft_shm *shm);

/*
 * Read a cm_msg into @to, and the memory that comes with it into @peer_fds.
 * Return: its length or 0 for none; -EPIPE if the peer has hung up; -EACCES if
 * it could not open our memory by name.
 */
ssize_t weft_shm_read_message(struct weft_shm_link *link,
			      uint8_t to[WEFT_CM_PACKET_MAX]);

/* fetch.c */
void weft_shm_offer_token(struct weft_shm_link *link);
void weft_shm_revoke_token(struct weft_shm_link *link);
bool weft_shm_fetch(struct weft_link *link, void *to, uint64_t address,
		    size_t len);

/* wake.c */
int weft_shm_open_wake(struct weft_shm *shm);
void weft_shm_wake(const struct weft_shm_link *link) WEFT_NOINLINE;
uint64_t weft_shm_arm(struct weft_path *path);

/* copy.c */
void weft_shm_fill(struct weft_link *link, void *to, const void *from,
		   size_t len);

/* post.c */
void *weft_shm_reserve(struct weft_link *link, size_t *room);
void weft_shm_commit(struct weft_link *link, size_t len, bool last);
bool weft_shm_inject(struct weft_link *link, uint64_t first, uint64_t second,
		     const void *rest, size_t len);
void weft_shm_reclaim(struct weft_shm_link *link, uint64_t read);
bool weft_shm_has_caught_up(struct weft_link *link);
void weft_shm_describe(const struct weft_link *link, struct weft_text *text);

/* poll.c */
unsigned int weft_shm_poll(struct weft_path *path, struct weft_event *events,
			   unsigned int max);
bool weft_shm_is_quiet(struct weft_path *path);
void weft_shm_release(struct weft_path *path);
struct weft_bytes weft_shm_peek(struct weft_link *link);
void weft_shm_pop(struct weft_link *link, size_t len);

/*
 * Wake the peer if it sleeps waiting for @why. The load of @sleeping pairs with
 * the exchange in weft_shm_arm(). There is only a compiler barrier before it;
 * see FIRST_SLEEP there for the race that this leaves.
 */
static inline void weft_shm_wake_if(const struct weft_shm_link *link,
				    uint32_t why)
{
	_Atomic uint32_t *sleeping = &link->peer_board->sleeping;

	atomic_signal_fence(memory_order_seq_cst);
	if (weft_unlikely(atomic_load_explicit(sleeping,
					       memory_order_relaxed) >= why))
		weft_shm_wake(link);
}

static inline void weft_shm_reclaim_read(struct weft_shm_link *link)
{
	if (link->cell_count)
		weft_shm_reclaim(link, weft_ring_refresh(&link->out));
}

#endif
