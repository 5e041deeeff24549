// SPDX-License-Identifier: BSD-3-Clause
/* A port's own registered memory. It is freed only when the port closes. */
#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ibv/queues.h"
#include "net/path/verbs/verbs.h"

struct block {
	struct weft_list node;
	struct weft_pages pages;
	struct ibv_mr *mr;
};

/*
 * Relaxed ordering lets the bytes of a message land in any order. That is safe
 * since weft reads none before their completion, which is still written last.
 */
unsigned int weft_verbs_access(const struct weft_verbs_port *port)
{
	return weft_verbs_ctx(port)->settings.relaxed_ordering
		       ? IBV_ACCESS_RELAXED_ORDERING
		       : 0;
}

static uint64_t locked_limit(void)
{
	struct rlimit limit = { .rlim_cur = RLIM_INFINITY };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	return limit.rlim_cur;
}

/* Users' buffers need the other half. The kernel sets root no limit. */
bool weft_verbs_may_pin(const struct weft_verbs_port *port, size_t more)
{
	return port->pinned + more <= locked_limit() / 2 ||
	       (port->pinned && !geteuid());
}

/*
 * A region cannot be evicted. So a quarter of the limit stays free for queue
 * pairs, further buffers of the ports, and long messages.
 */
bool weft_verbs_may_pin_region(const struct weft_verbs *verbs, size_t more)
{
	size_t pinned = verbs->region_bytes;

	for (size_t i = 0; i < verbs->port_count; i++)
		pinned += verbs->ports[i]->pinned;
	return more <= weft_until(locked_limit() / 4 * 3, pinned) || !geteuid();
}

bool weft_verbs_make_room(struct weft_verbs_port *port)
{
	struct weft_cache *cache = port->verbs->replay.path.cache;

	return errno == ENOMEM && cache && weft_cache_evict_idle(cache);
}

int weft_verbs_pin(struct weft_verbs_port *port, size_t size)
{
	const struct weft_env *env = weft_verbs_ctx(port)->env;
	struct block *block = env->alloc(sizeof(*block));
	int err = block ? weft_pages_map(&block->pages, size) : -ENOMEM;

	if (err)
		goto free_block;
	do
		block->mr = ibv_reg_mr(port->port.pd, block->pages.base, size,
				       IBV_ACCESS_LOCAL_WRITE |
					       weft_verbs_access(port));
	while (!block->mr && weft_verbs_make_room(port));
	err = block->mr ? 0 : weft_queues_errno();
	weft_verbs_trace_port(
		port, "packet buffers at %p, %zu bytes, lkey %#x: %s",
		(void *)block->pages.base, size,
		block->mr ? block->mr->lkey : 0, err ? strerror(-err) : "ok");
	if (!block->mr)
		goto unmap;
	weft_list_append(&port->blocks, &block->node);
	port->pinned += size;
	port->unused = (struct weft_verbs_memory){ block->pages.base, size,
						   block->mr->lkey };
	return 0;

unmap:
	weft_pages_unmap(&block->pages);
free_block:
	env->free(block);
	return err;
}

int weft_verbs_take_memory(struct weft_verbs_port *port, size_t size,
			   struct weft_verbs_memory *memory)
{
	const size_t whole = weft_round_up(size, WEFT_VERBS_ALIGNMENT);
	const int err =
		whole <= port->unused.size ? 0 : weft_verbs_pin(port, whole);

	if (err)
		return err;
	*memory = port->unused;
	memory->size = size;
	port->unused.base += whole;
	port->unused.size -= whole;
	return 0;
}

void weft_verbs_unpin_all(void *arg)
{
	struct weft_verbs_port *port = arg;

	weft_list_for_each_entry(struct block, block, &port->blocks, node) {
		ibv_dereg_mr(block->mr);
		weft_pages_unmap(&block->pages);
		weft_verbs_ctx(port)->env->free(block);
	}
	weft_list_init(&port->blocks);
	port->pinned = 0;
	port->unused.size = 0;
}
