// SPDX-License-Identifier: BSD-3-Clause
/* Making, keeping and dropping mappings of peers' regions. */
#include "net/rma/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include "net/conn/park.h"
#include "net/conn/route.h"

enum {
	/* Each is a VMA or two, of which a process may have 65,530. */
	MAX_UNPINNED = 8192,
	SWEEP_STEP = 256,
};

void weft_mappings_init(struct weft_mappings *mappings,
			struct weft_transport *transport)
{
	mappings->transport = transport;
	weft_map_init(&mappings->by_secret, transport->ctx.env);
	weft_list_init(&mappings->pinned);
	weft_list_init(&mappings->unpinned);
}

static void unmap(struct weft_mapping *mapping)
{
	if (mapping->shared)
		munmap(mapping->extent.base, mapping->extent.size);
	mapping->shared = NULL;
}

void weft_mapping_forget_attachments(const struct weft_env *env,
				     struct weft_mapping *mapping)
{
	for (struct weft_range_node *node; (node = mapping->known.root);) {
		weft_ranges_remove(&mapping->known, node);
		env->free(node);
	}
	mapping->known_count = 0;
}

static void drop(struct weft_mappings *mappings, struct weft_mapping *mapping)
{
	/*
	 * If the page is all zeros, the owner has freed the extent, and our
	 * looks at it have allocated pages anew.
	 */
	if (mapping->shared && !mapping->shared->address)
		weft_extent_free(&mapping->extent);
	else
		unmap(mapping);
	weft_mapping_forget_attachments(mappings->transport->ctx.env, mapping);
	mappings->unpinned_count -= !mapping->pins;
	weft_list_remove(&mapping->node);
	weft_map_remove(&mappings->by_secret, &mapping->by_secret);
	mappings->transport->ctx.env->free(mapping);
}

static struct weft_mapping *first_on(const struct weft_list *list)
{
	return weft_list_first(struct weft_mapping, list, node);
}

void weft_mappings_destroy(void *arg)
{
	struct weft_mappings *mappings = arg;

	weft_list_splice(&mappings->unpinned, &mappings->pinned);
	while (!weft_list_empty(&mappings->unpinned))
		drop(mappings, first_on(&mappings->unpinned));
	weft_map_destroy(&mappings->by_secret);
}

void weft_mappings_sweep(struct weft_mappings *mappings)
{
	for (size_t left = weft_min(mappings->unpinned_count, SWEEP_STEP); left;
	     left--) {
		struct weft_mapping *mapping = first_on(&mappings->unpinned);
		const struct weft_peer *peer =
			weft_peer_find(mappings->transport, mapping->owner);

		if (peer && !peer->status && weft_mapping_is_open(mapping))
			weft_list_move(&mappings->unpinned, &mapping->node);
		else
			drop(mappings, mapping);
	}
}

/* Two workers on one node that are told to use a network must really use it. */
static bool is_nearby(const struct weft_transport *transport,
		      const struct weft_peer *peer)
{
	const struct weft_link *link = weft_peer_link(transport, peer);
	const struct weft_path *path;
	struct weft_address address;

	if (link)
		return !weft_path_is_network(link->path);
	weft_peer_decode(peer, &address);
	path = weft_route(transport, &address, 0);
	return path && !weft_path_is_network(path);
}

/* Return: 0, -ENOKEY if the region is closed, or why it cannot be mapped. */
static int map(struct weft_mapping *mapping)
{
	const struct weft_key_fields *key = &mapping->key;
	const size_t page = (size_t)getpagesize();
	const size_t len = key->page & WEFT_KEY_MAPPABLE ? key->len : 0;
	struct weft_extent *extent = &mapping->extent;
	int err;

	extent->offset = key->page & ~(uint64_t)WEFT_KEY_FLAGS;
	extent->size = page + weft_round_up(len, page);
	err = weft_arena_map(key->pid, key->fd, extent);
	if (err)
		return err;
	mapping->shared = (void *)extent->base;
	/* In another PID namespace, the number names some other process. */
	if (!weft_mapping_is_open(mapping)) {
		unmap(mapping);
		return weft_fail(-ENOKEY, "the region has been closed");
	}
	if (key->page & WEFT_KEY_MAPPABLE)
		mapping->memory = extent->base + page;
	if (len && (key->page & WEFT_RIGHTS) == WEFT_REGION_GET)
		mprotect(mapping->memory, len, PROT_READ);
	return 0;
}

/*
 * Each new mapping pays for a look at two old ones. So a program that opens and
 * closes regions in a loop does not pile them up between sweeps.
 */
static void make_room(struct weft_mappings *mappings)
{
	for (size_t left = weft_min(mappings->unpinned_count, 2); left;
	     left--) {
		struct weft_mapping *mapping = first_on(&mappings->unpinned);

		if (mappings->unpinned_count == MAX_UNPINNED ||
		    (mapping->shared && !weft_mapping_is_open(mapping)))
			drop(mappings, mapping);
		else
			weft_list_move(&mappings->unpinned, &mapping->node);
	}
}

static struct weft_mapping *add(struct weft_mappings *mappings,
				const struct weft_peer *peer,
				const struct weft_key_fields *key)
{
	struct weft_mapping *mapping =
		weft_zalloc(mappings->transport->ctx.env, sizeof(*mapping));

	if (!mapping)
		return NULL;
	make_room(mappings);
	mapping->by_secret.key = key->secret[0];
	mapping->key = *key;
	mapping->owner = peer->by_id.key;
	weft_map_insert(&mappings->by_secret, &mapping->by_secret);
	weft_list_append(&mappings->unpinned, &mapping->node);
	mappings->unpinned_count++;
	return mapping;
}

struct weft_mapping *weft_mapping_add(struct weft_mappings *mappings,
				      const struct weft_peer *peer,
				      const struct weft_key_fields *key)
{
	struct weft_mapping *mapping;
	char name[WEFT_NAME_MAX];

	if (!weft_key_grants(key, peer->by_id.key, WEFT_RIGHTS) ||
	    !is_nearby(mappings->transport, peer))
		return NULL;
	mapping = add(mappings, peer, key);
	if (mapping && map(mapping))
		weft_trace(&mappings->transport->ctx.log,
			   "%s has to serve its region: %s",
			   weft_peer_name(peer, name), weft_last_error());
	return mapping;
}

static int check_mappable(const struct weft_transport *transport,
			  const struct weft_peer *peer,
			  const struct weft_key_fields *key)
{
	if (!weft_key_grants(key, peer->by_id.key, WEFT_RIGHTS))
		return weft_fail(-ENOKEY,
				 "the key is damaged, or is another peer's");
	if (!(key->page & WEFT_REGION_GET))
		return weft_fail(-EPERM, "mapping a region takes its "
					 "WEFT_REGION_GET right");
	if (!(key->page & WEFT_KEY_MAPPABLE))
		return weft_fail(-EOPNOTSUPP,
				 "the region is not in shared memory from "
				 "weft_region_alloc(); use RMA operations");
	if (!is_nearby(transport, peer))
		return weft_fail(-EOPNOTSUPP, "the peer is not reached by "
					      "shared memory; use RMA "
					      "operations");
	return 0;
}

int weft_mapping_pin(struct weft_mappings *mappings,
		     const struct weft_peer *peer,
		     const struct weft_key_fields *key, void **base)
{
	struct weft_mapping *mapping = weft_mapping_find(mappings, key);
	int err = check_mappable(mappings->transport, peer, key);

	if (err)
		return err;
	if (!mapping)
		mapping = add(mappings, peer, key);
	if (!mapping)
		return weft_fail_memory();
	if (!mapping->shared)
		err = map(mapping);
	else if (!weft_mapping_is_open(mapping))
		err = weft_fail(-ENOKEY, "the region has been closed");
	if (err)
		return err == -ENOKEY || err == -ENOMEM ? err : -EOPNOTSUPP;
	mappings->unpinned_count -= !mapping->pins++;
	weft_list_move(&mappings->pinned, &mapping->node);
	*base = mapping->memory;
	return 0;
}

int weft_mapping_unpin(struct weft_mappings *mappings,
		       const struct weft_key_fields *key)
{
	struct weft_mapping *mapping = weft_mapping_find(mappings, key);

	if (!mapping || !mapping->pins)
		return weft_fail(-EINVAL, "no region is mapped with this key; "
					  "unmap once for each "
					  "weft_region_map()");
	if (mapping->pins > 1)
		mapping->pins--;
	else
		drop(mappings, mapping);
	return 0;
}
