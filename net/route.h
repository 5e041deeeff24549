/* SPDX-License-Identifier: BSD-3-Clause */
/* Which paths a worker opens, and which one carries a peer. */
#ifndef WEFT_NET_ROUTE_H
#define WEFT_NET_ROUTE_H

#include "net/path/path.h"

struct weft_worker;
struct weft_recipe;

/* Open the paths that the settings and the machine call for. */
int weft_route_open(struct weft_worker *worker,
		    const struct weft_recipe *recipe, uint64_t flags);

/* Return: the best path to @peer, less those with a bit in @skip, or NULL. */
struct weft_path *weft_route(const struct weft_worker *worker,
			     const struct weft_address *peer,
			     unsigned int skip);

/* Say why there is none. Return: -EHOSTUNREACH. */
int weft_route_explain(const struct weft_worker *worker,
		       const struct weft_address *peer);

/* @peer goes by ofi. Warn if that is because verbs does not reach it. */
void weft_route_regret(struct weft_worker *worker,
		       const struct weft_address *peer);

static inline const char *weft_path_name(const struct weft_path *path)
{
	return weft_path_names[path->ops->id];
}

#endif
