/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An origin's mappings of the shared pages and allocated memory of regions on
 * its node. Each is made at first use, without the owner's help.
 */
#ifndef WEFT_NET_RMA_MAPPING_H
#define WEFT_NET_RMA_MAPPING_H

#include "mem/arena.h"
#include "net/conn/peer.h"
#include "net/rma/key.h"
#include "net/rma/shared.h"

struct weft_mapping {
	struct weft_map_node by_secret;
	struct weft_key_fields key;
	uint64_t owner; /* its worker's id */
	/* NULL if the attempt failed, which this then saves repeating. */
	struct weft_shared *shared;
	char *memory; /* NULL unless the region was allocated */
	struct weft_extent extent;
	size_t pins;	       /* by weft_region_map() */
	struct weft_list node; /* among the pinned or the unpinned */

	/* For cross-memory attach. */
	uint64_t verified_at;
	bool denied;
	struct weft_ranges known; /* attachments, as of @generation */
	uint32_t known_count;
	uint32_t generation;
};

struct weft_mappings {
	struct weft_transport *transport;
	struct weft_map by_secret;
	struct weft_list pinned;
	struct weft_list unpinned; /* least recently checked first */
	size_t unpinned_count;
};

void weft_mappings_init(struct weft_mappings *mappings,
			struct weft_transport *transport);
void weft_mappings_destroy(void *mappings);

/* Unmap some of those whose region or peer has gone. Call now and then. */
void weft_mappings_sweep(struct weft_mappings *mappings);

void weft_mapping_forget_attachments(const struct weft_env *env,
				     struct weft_mapping *mapping);

/* weft_region_map() and weft_region_unmap(). */
int weft_mapping_pin(struct weft_mappings *mappings,
		     const struct weft_peer *peer,
		     const struct weft_key_fields *key, void **base);
int weft_mapping_unpin(struct weft_mappings *mappings,
		       const struct weft_key_fields *key);

/* Return: a new entry, perhaps of a failure, or NULL if there can be none. */
struct weft_mapping *
weft_mapping_add(struct weft_mappings *mappings, const struct weft_peer *peer,
		 const struct weft_key_fields *key) WEFT_NOINLINE;

static inline struct weft_mapping *
weft_mapping_find(const struct weft_mappings *mappings,
		  const struct weft_key_fields *key)
{
	struct weft_map_node *node =
		weft_map_find(&mappings->by_secret, key->secret[0]);

	return node ? weft_container(node, struct weft_mapping, by_secret)
		    : NULL;
}

static inline bool weft_mapping_is_open(const struct weft_mapping *mapping)
{
	return mapping->shared &&
	       atomic_load_explicit(&mapping->shared->token,
				    memory_order_relaxed) ==
		       weft_shared_token(mapping->key.secret);
}

/* Whether @mapping, which may be NULL, is of @peer's open region with @key. */
static inline bool weft_mapping_serves(const struct weft_mapping *mapping,
				       const struct weft_peer *peer,
				       const struct weft_key_fields *key)
{
	return mapping && mapping->owner == peer->by_id.key &&
	       !memcmp(&mapping->key, key, sizeof(*key)) &&
	       weft_mapping_is_open(mapping);
}

/* Return: the mapping of the open region that @peer has for @key, or NULL. */
static inline struct weft_mapping *
weft_mapping_get(struct weft_mappings *mappings, const struct weft_peer *peer,
		 const struct weft_key_fields *key)
{
	struct weft_mapping *mapping = weft_mapping_find(mappings, key);

	if (weft_unlikely(!mapping))
		mapping = weft_mapping_add(mappings, peer, key);
	return weft_mapping_serves(mapping, peer, key) ? mapping : NULL;
}

#endif
