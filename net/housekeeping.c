// SPDX-License-Identifier: BSD-3-Clause
/*
 * The timer task: connection retries, and twice a second a round that looks
 * into whatever has been waiting. The hot path sets no timer.
 */
#include <unistd.h>

#include "net/link.h"
#include "net/worker.h"

#define ROUND (500 * WEFT_MS)

enum {
	/* A second, give or take. */
	SUSPICIOUS_ROUNDS = 2,
	/* Nobody will remove a peer that was never added, so look unasked. */
	STRANGER_ROUNDS = 10,
};

struct census {
	struct weft_worker *worker;
	uint32_t oldest;
};

static void count_op(struct weft_op *op, void *arg)
{
	struct census *census = arg;
	struct weft_conn *conn;

	census->oldest = (uint32_t)weft_max(census->oldest, ++op->age);
	if (op->age < SUSPICIOUS_ROUNDS || !op->peer)
		return;
	conn = weft_conn_of(census->worker, op->peer);
	if (conn)
		conn->waited_on = true;
}

/* Silence kills nobody. It only sends us looking for evidence. */
static void check_on(struct weft_conn *conn)
{
	const bool parting =
		conn->connected && (!conn->open || conn->peer->leaving);
	const bool waited_on = conn->waited_on || parting;

	conn->waited_on = false;
	if (conn->peer->status || conn->doubt)
		return;
	conn->quiet_rounds = conn->heard ? 0 : conn->quiet_rounds + 1;
	conn->heard = false;
	if (!conn->link && waited_on) {
		weft_link_dial(conn);
	} else if (conn->connected && (waited_on || !conn->peer->adds) &&
		   conn->quiet_rounds >=
			   (waited_on ? SUSPICIOUS_ROUNDS : STRANGER_ROUNDS)) {
		conn->quiet_rounds = 0;
		weft_link_probe(conn);
	}
}

/* Barks once for each stall, and again whenever its age has doubled. */
static void watchdog(struct weft_worker *worker, uint32_t oldest)
{
	const uint64_t limit = worker->ctx.settings.watchdog;

	if (!limit || oldest * ROUND <= limit) {
		worker->barked_age = 0;
	} else if (oldest >= 2 * worker->barked_age) {
		worker->barked_age = oldest;
		weft_report_write(worker, STDERR_FILENO);
	}
}

static void round_of_checks(struct weft_worker *worker, uint64_t now)
{
	struct census census = { .worker = worker };

	weft_op_visit(worker, count_op, &census);
	for (uint32_t i = 0; i < worker->peers.capacity; i++) {
		struct weft_peer *peer = weft_pool_at(&worker->peers, i);

		if (peer && peer->conn)
			check_on(peer->conn);
	}
	weft_flow_review(worker,
			 census.oldest && (worker->looked || worker->awaited),
			 now);
	worker->looked = false;
	for (unsigned int i = 0; i < worker->path_count; i++)
		if (worker->paths[i]->cache)
			weft_cache_review(worker->paths[i]->cache);
	if (worker->ctx.gpu.ops)
		worker->ctx.gpu.ops->sweep(&worker->ctx.gpu);
	watchdog(worker, census.oldest);
}

static void on_timer(struct weft_task *task)
{
	struct weft_worker *worker =
		weft_container(task, struct weft_worker, on_timer);
	const uint64_t now = weft_worker_now(worker);

	if (now >= worker->next_round) {
		worker->next_round = now + ROUND;
		round_of_checks(worker, now);
	}
	atomic_store(
		&worker->deadline,
		weft_min(worker->next_round, weft_link_expire(worker, now)));
}

void weft_housekeeping_init(struct weft_worker *worker)
{
	worker->on_timer.run = on_timer;
	worker->next_round = weft_worker_now(worker) + ROUND;
	atomic_store(&worker->deadline, worker->next_round);
}

void weft_worker_tick(struct weft_worker *worker, uint64_t now)
{
	if (now >= atomic_load(&worker->deadline))
		weft_queue_post(&worker->queue, &worker->on_timer);
}
