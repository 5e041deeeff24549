// SPDX-License-Identifier: BSD-3-Clause
/* Adding, removing and failing peers. */
#include "net/peer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "core/sized.h"
#include "net/route.h"
#include "net/worker.h"

struct weft_peer *weft_peer_find(const struct weft_worker *worker, uint64_t id)
{
	struct weft_map_node *node = weft_map_find(&worker->peers_by_id, id);

	return node ? weft_container(node, struct weft_peer, by_id) : NULL;
}

struct weft_peer *weft_peer_new(struct weft_worker *worker, uint64_t id,
				struct weft_bytes address)
{
	void *copy = worker->ctx.env->alloc(address.len);
	struct weft_peer *peer = copy ? weft_pool_get(&worker->peers) : NULL;

	if (!peer) {
		worker->ctx.env->free(copy);
		return NULL;
	}
	*peer = (struct weft_peer){
		.slot = peer->slot,
		.by_id.key = id,
		.address = memcpy(copy, address.data, address.len),
		.address_len = (uint16_t)address.len,
	};
	weft_map_insert(&worker->peers_by_id, &peer->by_id);
	return peer;
}

void weft_peer_free(struct weft_worker *worker, struct weft_peer *peer)
{
	if (peer->conn)
		weft_conn_free(peer->conn);
	worker->last_peer = NULL;
	weft_map_remove(&worker->peers_by_id, &peer->by_id);
	worker->ctx.env->free(peer->address);
	weft_pool_put(&worker->peers, &peer->slot);
}

WEFT_APART void weft_peer_review(struct weft_worker *worker,
				 struct weft_peer *peer)
{
	/* A connection is freed by progress alone, never under a caller. */
	if (peer->conn)
		weft_conn_wake(peer->conn);
	else if (!peer->refs)
		weft_peer_free(worker, peer);
}

void weft_peer_decode(const struct weft_peer *peer,
		      struct weft_address *address)
{
	weft_address_decode(
		(struct weft_bytes){ peer->address, peer->address_len },
		address);
}

int weft_peer_stale(weft_peer_t handle)
{
	return weft_fail(-ESTALE,
			 "peer handle %#" PRIx64 " is not in use; get one "
			 "from weft_peer_add()",
			 handle);
}

static const char *reason_of(const struct weft_peer *peer)
{
	return peer->conn->reason ? peer->conn->reason : "a peer has failed";
}

/* A failure that costs nothing is not worth a line, and none is worth two. */
static void report(struct weft_worker *worker, struct weft_peer *peer)
{
	if (!peer->conn->reported && peer->status != -ESHUTDOWN)
		weft_log(&worker->ctx.log, WEFT_LOG_ERROR, "%s",
			 reason_of(peer));
	peer->conn->reported = true;
}

int weft_peer_refuse(struct weft_worker *worker, struct weft_peer *peer)
{
	report(worker, peer);
	return weft_fail(peer->status, "%s", reason_of(peer));
}

static char *write_reason(const struct weft_env *env,
			  const struct weft_peer *peer, const char *why)
{
	struct weft_address address;
	size_t size;
	char *reason;

	weft_peer_decode(peer, &address);
	size = strlen(address.name) + strlen(why) + sizeof("lost : ");
	reason = env->alloc(size);
	if (reason)
		snprintf(reason, size, "lost %s: %s", address.name, why);
	return reason;
}

void weft_peer_fail(struct weft_worker *worker, struct weft_peer *peer,
		    int status, const char *why)
{
	struct weft_conn *conn = peer->conn;
	struct weft_list posted;
	bool any;

	if (peer->status)
		return;
	peer->status = status;
	conn->reason = write_reason(worker->ctx.env, peer, why);
	weft_log(&worker->ctx.log, WEFT_LOG_DEBUG, "%s", reason_of(peer));

	weft_match_withdraw(&worker->match, peer, &posted);
	any = weft_op_fail_all(worker, &posted, status);
	any |= weft_op_fail_all(worker, &conn->outbox, status);
	any |= weft_op_fail_all(worker, &conn->streams, status);
	any |= weft_op_fail_all(worker, &conn->awaiting, status);
	any |= weft_op_fail_all(worker, &conn->queued, status);
	if (any)
		report(worker, peer);
	weft_conn_wake(conn);
}

static int add(struct weft_worker *worker, struct weft_bytes bytes,
	       weft_peer_t *handle)
{
	struct weft_address address;
	struct weft_peer *peer;
	const int err = weft_address_decode(bytes, &address);

	if (err)
		return err;
	if (worker->phase != WEFT_RUNNING)
		return weft_worker_refuse();
	if (!weft_route(worker, &address, 0))
		return weft_route_explain(worker, &address);
	peer = weft_peer_find(worker, address.id);
	if (!peer)
		peer = weft_peer_new(worker, address.id, bytes);
	if (!peer)
		return weft_fail_memory();
	peer->adds++;
	peer->refs++;
	peer->leaving = false;
	*handle = peer->slot.id;
	return 0;
}

int weft_peer_add(struct weft_worker *worker, const void *address, size_t len,
		  weft_peer_t *peer)
{
	int err = weft_worker_enter(worker);

	if (err)
		return err;
	err = add(worker, (struct weft_bytes){ address, len }, peer);
	weft_worker_leave(worker);
	return err;
}

static int drop(struct weft_worker *worker, weft_peer_t handle)
{
	struct weft_peer *peer = weft_pool_find(&worker->peers, handle);
	struct weft_list posted;

	if (!peer)
		return weft_peer_stale(handle);
	if (peer->adds)
		peer->adds--;
	else
		peer->refs++; /* it dialled us and was never added */
	if (!peer->adds) {
		weft_match_withdraw(&worker->match, peer, &posted);
		weft_op_fail_all(worker, &posted, -ECANCELED);
		weft_pool_rename(&peer->slot);
		peer->leaving = peer->conn;
	}
	weft_peer_put(worker, peer);
	weft_conn_tend_all(worker);
	return 0;
}

int weft_peer_remove(struct weft_worker *worker, weft_peer_t peer)
{
	int err = weft_worker_enter(worker);

	if (err)
		return err;
	err = drop(worker, peer);
	weft_worker_leave(worker);
	return err;
}

static int describe(const struct weft_worker *worker, weft_peer_t handle,
		    struct weft_peer_info *out)
{
	const struct weft_peer *peer = weft_pool_find(&worker->peers, handle);
	struct weft_peer_info info = { 0 };
	struct weft_address address;

	if (!peer)
		return weft_peer_stale(handle);
	weft_peer_decode(peer, &address);
	info.status = peer->status;
	snprintf(info.name, sizeof(info.name), "%s", address.name);
	if (peer->status)
		snprintf(info.reason, sizeof(info.reason), "%s",
			 reason_of(peer));
	if (peer->conn && peer->conn->connected)
		snprintf(info.path, sizeof(info.path), "%s",
			 weft_path_name(peer->conn->link->path));
	return weft_sized_write(out, &info, sizeof(info));
}

int weft_peer_info(struct weft_worker *worker, weft_peer_t peer,
		   struct weft_peer_info *info)
{
	int err = weft_worker_enter(worker);

	if (err)
		return err;
	err = describe(worker, peer, info);
	weft_worker_leave(worker);
	return err;
}
