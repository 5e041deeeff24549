// SPDX-License-Identifier: BSD-3-Clause
/*
 * The timer task. It resends handshake messages when they are due, and twice a
 * second it looks into whatever has been waiting. The data path sets no timer.
 */
#include <unistd.h>

#include "net/conn/link.h"
#include "net/conn/liveness.h"
#include "net/tag/flow.h"
#include "net/worker/worker.h"

#define ROUND (500 * WEFT_MS)

/* Reports a stall once, and again whenever its age has doubled. */
static void run_watchdog(struct weft_worker *worker, uint32_t oldest)
{
	struct weft_housekeeping *housekeeping = &worker->housekeeping;
	const uint64_t limit = worker->transport.ctx.settings.watchdog;

	if (!limit || oldest * ROUND <= limit) {
		housekeeping->reported_age = 0;
	} else if (oldest >= 2 * housekeeping->reported_age) {
		housekeeping->reported_age = oldest;
		weft_report_write(worker, STDERR_FILENO);
	}
}

static void run_round(struct weft_worker *worker, uint64_t now)
{
	struct weft_transport *transport = &worker->transport;
	struct weft_gpu *gpu = &transport->ctx.gpu;
	const uint32_t oldest = weft_liveness_round(transport);

	weft_flow_review(&worker->tag,
			 oldest && (worker->housekeeping.caller_polled ||
				    worker->waiting.notify_on_unlock),
			 now);
	worker->housekeeping.caller_polled = false;
	for (unsigned int i = 0; i < transport->path_count; i++)
		if (transport->paths[i]->cache)
			weft_cache_drop_stale(transport->paths[i]->cache);
	if (gpu->ops)
		gpu->ops->sweep(gpu);
	run_watchdog(worker, oldest);
}

static void on_timer(struct weft_task *task)
{
	struct weft_worker *worker =
		weft_container(task, struct weft_worker, housekeeping.on_timer);
	struct weft_housekeeping *housekeeping = &worker->housekeeping;
	struct weft_transport *transport = &worker->transport;
	const uint64_t now = weft_transport_now(transport);

	if (now >= housekeeping->next_round) {
		housekeeping->next_round = now + ROUND;
		run_round(worker, now);
	}
	atomic_store(&transport->deadline,
		     weft_min(housekeeping->next_round,
			      weft_link_expire(transport, now)));
}

void weft_housekeeping_init(struct weft_worker *worker)
{
	struct weft_housekeeping *housekeeping = &worker->housekeeping;

	housekeeping->on_timer.run = on_timer;
	housekeeping->next_round =
		weft_transport_now(&worker->transport) + ROUND;
	atomic_store(&worker->transport.deadline, housekeeping->next_round);
}

void weft_worker_tick(struct weft_worker *worker, uint64_t now)
{
	if (now >= atomic_load(&worker->transport.deadline))
		weft_queue_post(&worker->queue, &worker->housekeeping.on_timer);
}
