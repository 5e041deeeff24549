/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the protocol needs from a path. A path moves bytes and posts events; it
 * knows no tags and never calls upwards. Everything runs under the guard, and
 * nothing waits for a peer.
 *
 * A link is a reliable, ordered stream of packets to one peer. Signals are
 * datagrams for the connection manager, and may be lost.
 */
#ifndef WEFT_NET_PATH_PATH_H
#define WEFT_NET_PATH_PATH_H

#include <stdatomic.h>

#include "cm/codec.h"
#include "core/counters.h"
#include "core/env.h"
#include "core/watch.h"
#include "mem/cache.h"

/* Every link can take a packet of this size, sooner or later. */
#define WEFT_PACKET_SURE 4160
#define WEFT_FILL_MIN 2048

/* What a worker lends to its paths. */
struct weft_context {
	uint64_t id;
	const struct weft_env *env;
	struct weft_settings settings;
	struct weft_log log;
	struct weft_watcher watcher;
	bool reports_unmaps;
	atomic_bool hides_pages; /* a forked child lacks what is registered */
	bool wake_sleepers;	 /* there is news for whoever sleeps on the
				    descriptors */
	bool covered; /* the paths opened so far should reach the whole job */
	struct weft_gpu gpu;
	uint64_t counters[WEFT_NCOUNTERS];
	struct weft_undo undo;
};

/* The first member of each path's own state. */
struct weft_path {
	const struct weft_path_ops *ops;
	struct weft_context *ctx;
	struct weft_bytes address; /* its section of the worker's address */
	size_t max_packet;
	size_t max_read;	  /* zero without read() */
	struct weft_cache *cache; /* NULL if read() needs no registration */
	bool batches;		  /* a packet is dear, so bursts share one */

	/* The protocol's own. */
	uint64_t full_polls; /* that left no link unread */
	uint64_t *counters;
	size_t links;
};

/* The first member of each path's own link. */
struct weft_link {
	struct weft_path *path;
	struct weft_conn *conn; /* the protocol's; NULL once closed */
	struct weft_link_params params;
};

enum weft_event_kind {
	WEFT_EVENT_PACKET,  /* @bytes came over @link */
	WEFT_EVENT_CM_MSG,  /* @bytes; see open_link() for @link */
	WEFT_EVENT_READ,    /* the read with @cookie ended with @status */
	WEFT_EVENT_FLUSHED, /* the last packet of @link has arrived */
	WEFT_EVENT_BROKEN,  /* @link failed with @status; @bytes is a string */
};

/* What it points to stays valid until release(), closed links included. */
struct weft_event {
	enum weft_event_kind kind;
	int status;
	struct weft_link *link;
	struct weft_bytes bytes;
	void *cookie;
};

struct weft_read {
	void *to;
	size_t len;
	struct weft_mr *mr; /* covers @to */
	uint64_t address;
	uint64_t key;
	uint64_t more_rkeys; /* the source region's, or zero */
	void *cookie;
};

struct weft_path_ops {
	enum weft_path_id id;

	/*
	 * Push each undo step on the host's stack, and tell people in @report
	 * what was found and chosen. -ENODEV means that there is no device,
	 * -ENETDOWN that none is usable, and -EADDRNOTAVAIL that a setting
	 * rules them out.
	 */
	int (*open)(struct weft_context *ctx, struct weft_text *report,
		    struct weft_path **path);

	/* Optional: the facts of struct weft_path_info. */
	void (*list_facts)(const struct weft_path *path,
			   struct weft_text *text);

	/* Whether a peer with this section is in reach; if not, why. */
	bool (*reaches)(const struct weft_path *path, struct weft_bytes peer);

	/*
	 * Make our end of a link. On a path that connects before it signals,
	 * a signal from a stranger comes with a link that no one owns yet:
	 * pass it as @offered to keep it past release().
	 */
	int (*open_link)(struct weft_path *path, struct weft_bytes peer,
			 struct weft_link *offered, struct weft_link **link);
	int (*join_link)(struct weft_link *link,
			 const struct weft_link_params *params);

	/* Reads in flight still get their events, once the buffer is safe. */
	void (*close_link)(struct weft_link *link);

	/* Send a signal to @peer. @link is the one it concerns, or NULL. */
	void (*send_cm_msg)(struct weft_path *path, struct weft_bytes peer,
			    struct weft_link *link, struct weft_bytes bytes);

	/*
	 * Get space for a packet of *@room bytes, or NULL for now. The space
	 * may be larger, or smaller but no less than WEFT_PACKET_SURE. It need
	 * not be committed.
	 */
	void *(*reserve)(struct weft_link *link, size_t *room);

	/* Optional: a better memcpy() into that space, for WEFT_FILL_MIN on. */
	void (*fill)(struct weft_link *link, void *to, const void *from,
		     size_t len);

	/* Send it. After the @last one, WEFT_EVENT_FLUSHED follows. */
	void (*commit)(struct weft_link *link, size_t len, bool last);

	/* Optional. Return: whether it started; if so, an event follows. */
	bool (*read)(struct weft_link *link, const struct weft_read *read);

	/* Optional: make a dead peer show as WEFT_EVENT_BROKEN. */
	void (*probe)(struct weft_link *link);

	/* Optional: how many packets or bytes @link may still send. */
	void (*describe)(const struct weft_link *link, struct weft_text *text);

	/* Optional: " from X to Y", the devices and addresses that it joins. */
	void (*name_ends)(const struct weft_link *link, struct weft_text *text);

	/*
	 * Return: the events stored. Fewer than @max means that each link with
	 * a packet waiting has yielded at least one.
	 */
	unsigned int (*poll)(struct weft_path *path, struct weft_event *events,
			     unsigned int max);

	/* Called when the events of a poll that had any are dealt with. */
	void (*release)(struct weft_path *path);

	/*
	 * Have the data descriptors turn readable on the next event, or on
	 * room for a refused reserve(). A poll follows before any sleep.
	 *
	 * Return: the longest sleep that is safe.
	 */
	uint64_t (*arm)(struct weft_path *path);
};

extern const struct weft_path_ops weft_self_ops;
extern const struct weft_path_ops weft_shm_ops;
extern const struct weft_path_ops weft_verbs_ops;
extern const struct weft_path_ops weft_ofi_ops;

enum weft_ofi_nic {
	WEFT_OFI_NO_NIC,
	WEFT_OFI_SLINGSHOT,
	WEFT_OFI_OTHER_NIC,
};

/* Which NIC this node has that only libfabric drives. Loads nothing. */
enum weft_ofi_nic weft_ofi_find_nic(void);

/* A link's share shrinks as the pool does, so stopped peers leave some over. */
static inline bool weft_has_share(unsigned int held, unsigned int free_count)
{
	return 3 * held < free_count;
}

static inline struct weft_event weft_event_broken(struct weft_link *link,
						  int status, const char *why)
{
	return (struct weft_event){
		.kind = WEFT_EVENT_BROKEN,
		.status = status,
		.link = link,
		.bytes.data = why,
	};
}

/* Zeroed state for a path, which the teardown stack frees. */
static inline void *weft_path_new(struct weft_context *ctx,
				  const struct weft_path_ops *ops, size_t size)
{
	struct weft_path *path = weft_zalloc(ctx->env, size);

	if (!path)
		return NULL;
	weft_undo_push(&ctx->undo, ctx->env->free, path);
	path->ops = ops;
	path->ctx = ctx;
	return path;
}

/* Start a cache whose pin and unpin are set. */
static inline void weft_path_start_cache(struct weft_path *path,
					 struct weft_cache *cache, size_t limit)
{
	cache->limit = limit;
	cache->reported = path->ctx->reports_unmaps;
	cache->env = path->ctx->env;
	cache->log = &path->ctx->log;
	cache->counters = path->ctx->counters;
	cache->gpu = &path->ctx->gpu;
	weft_cache_init(cache);
	weft_undo_push(&path->ctx->undo, weft_cache_destroy, cache);
	path->cache = cache;
}

#endif
