/* SPDX-License-Identifier: BSD-3-Clause */
/* The worker: all state behind one guard, and the calls that take it. */
#ifndef WEFT_NET_WORKER_H
#define WEFT_NET_WORKER_H

#include <errno.h>
#include <weft.h>

#include "core/fork.h"
#include "core/guard.h"
#include "core/service.h"
#include "core/socket.h"
#include "net/conn.h"
#include "net/flow.h"
#include "net/match.h"
#include "net/stage.h"

enum weft_phase {
	WEFT_RUNNING,
	WEFT_DRAINING, /* delivering what was accepted */
	WEFT_STOPPED,  /* the paths are closed; completions remain */
};

/* What a worker is made from. A simulation brings its own. */
struct weft_recipe {
	const struct weft_env *env;
	const struct weft_path_ops *paths[WEFT_NPATHS];
	enum weft_ofi_nic (*ofi_nic)(void);
	weft_gpu_backend *gpu;
	bool threadless; /* no thread and no descriptor; see weft_worker_tick()
			  */
};

/* Only the service thread touches this. */
struct weft_background {
	uint64_t calls;
	uint64_t called_at;
	uint64_t passes;
	uint64_t polled_at;
	uint64_t awake_at;
	uint64_t bursts_reviewed_at;
	bool asked_favour;
};

_Static_assert(WEFT_ADDRESS_ROOM <= WEFT_ADDRESS_MAX, "weft.h promises it");

struct weft_worker {
	struct weft_guard guard;
	enum weft_phase phase;

	/* Written under the guard; the service thread reads them without. */
	_Atomic uint64_t calls;
	_Atomic uint64_t passes;
	_Atomic uint64_t deadline;
	atomic_uint sleepers;	/* callers that will wake by themselves */
	atomic_bool bursting;	/* sends are held for a shared packet */
	atomic_bool fast_ticks; /* the service thread looks out for that */

	bool dormant; /* the service thread sleeps until the next call */
	bool awaited; /* a caller may be asleep on the data descriptors */
	bool looked;  /* the caller polled since the last housekeeping round */
	bool had_burst;
	unsigned int idle_polls;

	struct weft_queue queue;
	struct weft_list completions;
	/* In weft_poll(): the caller's array, for results that skip that list.
	 */
	struct weft_completion *results;
	struct weft_completion *results_end;
	struct weft_list busy; /* connections to tend */
	struct weft_path *paths[WEFT_NPATHS];
	unsigned int path_count;
	size_t copies; /* chunks that wait for a device */

	struct weft_pool ops;
	struct weft_pool peers;
	struct weft_peer *last_peer;
	struct weft_match match;
	struct weft_flow flow;
	struct weft_list claimed; /* messages */
	struct weft_list stalled; /* operations */
	struct weft_list timed;	  /* connections */
	struct weft_map peers_by_id;
	struct weft_pool exposures;
	struct weft_cm_context cm;
	struct weft_departed departed;
	size_t links;

	struct weft_task on_control;
	struct weft_task on_timer;
	uint64_t next_round;
	uint32_t barked_age;
	bool fell_back;
	bool met_other_version;

	bool threadless;
	bool rung;	      /* the callers' bell */
	unsigned int waiters; /* in weft_wait() */
	unsigned int wakes;   /* that weft_wake() has left for them */
	struct weft_service service;
	struct weft_background background;
	struct weft_fork_hook fork_hook;
	atomic_bool opened; /* before that, paths change without the guard */
	struct weft_watch status_watch;
	struct weft_listener status_listener;
	size_t undo_before_paths;

	struct weft_context ctx;
	struct weft_stage_pool staging;
	uint8_t secret[WEFT_SECRET_BYTES];
	uint8_t address[WEFT_ADDRESS_ROOM];
	size_t address_len;
	char path_reports[WEFT_NPATHS][4096];
	char path_facts[WEFT_NPATHS][256];
};

/* worker.c */
int weft_worker_create(const struct weft_recipe *recipe,
		       const struct weft_worker_options *options,
		       struct weft_worker **worker);
int weft_worker_refuse(void) WEFT_APART;
int weft_worker_lock(struct weft_worker *worker) WEFT_APART;

/* shutdown.c: weft_worker_shutdown() in steps that do not wait. */
void weft_shutdown_begin(struct weft_worker *worker);
bool weft_shutdown_drained(const struct weft_worker *worker);
int weft_shutdown_finish(struct weft_worker *worker);

/* progress.c. Each pass returns whether anything moved. */
bool weft_progress(struct weft_worker *worker, bool all_paths);
bool weft_progress_for_caller(struct weft_worker *worker);
int weft_progress_collect(struct weft_worker *worker,
			  struct weft_completion *completions, int max);
void weft_progress_init(struct weft_worker *worker);

/* wait.c. Arm the paths and look again. Return: the longest safe sleep. */
uint64_t weft_wait_arm(struct weft_worker *worker);
/* The same for a caller, whom weft_wait_notify() will then wake. */
uint64_t weft_wait_prepare(struct weft_worker *worker);
void weft_wait_sleep(struct weft_worker *worker, uint64_t duration);
void weft_wait_notify(struct weft_worker *worker) WEFT_APART;

/* background.c */
int weft_background_start(struct weft_worker *worker);
void weft_background_burst(struct weft_worker *worker);

/* housekeeping.c. Post the timer task if it is due; any thread may. */
void weft_worker_tick(struct weft_worker *worker, uint64_t now);
void weft_housekeeping_init(struct weft_worker *worker);

/* report.c and status.c */
void weft_report_waits(struct weft_worker *worker, struct weft_text *text);
void weft_report_counters(const struct weft_worker *worker);
int weft_report_write(struct weft_worker *worker, int fd);
int weft_status_open(struct weft_worker *worker);

#define WEFT_REPORT_MAX (96 * WEFT_KIB)

static inline uint64_t weft_worker_now(const struct weft_worker *worker)
{
	return worker->ctx.env->now();
}

/* The guard makes this safe without a locked instruction. */
static inline void weft_bump(_Atomic uint64_t *counter)
{
	atomic_store_explicit(
		counter,
		atomic_load_explicit(counter, memory_order_relaxed) + 1,
		memory_order_relaxed);
}

static inline uint64_t weft_worker_passes(const struct weft_worker *worker)
{
	return atomic_load_explicit(&worker->passes, memory_order_relaxed);
}

/* Have the timer task run by @when. */
static inline void weft_worker_due(struct weft_worker *worker, uint64_t when)
{
	if (when < atomic_load(&worker->deadline))
		atomic_store(&worker->deadline, when);
}

/* Return: the peer with @handle, or NULL. Calls tend to name the last one. */
static inline struct weft_peer *weft_peer_of(struct weft_worker *worker,
					     weft_peer_t handle)
{
	struct weft_peer *peer = worker->last_peer;

	if (weft_likely(peer && peer->slot.id == handle))
		return peer;
	peer = weft_pool_find(&worker->peers, handle);
	if (peer)
		worker->last_peer = peer;
	return peer;
}

/* Asked about every user buffer, and first: it may let go of the guard. */
static inline bool weft_on_device(struct weft_worker *worker, const void *base,
				  size_t len, const struct weft_layout *layout)
{
	return weft_gpu_possible(&worker->ctx.gpu) &&
	       weft_stage_needed(worker, base, len, layout);
}

/* Take the guard for a caller. To stand in, weft's thread ends any favour. */
static inline int weft_worker_enter(struct weft_worker *worker)
{
	if (weft_unlikely(!weft_guard_enter_biased(&worker->guard)))
		return weft_worker_lock(worker);
	weft_bump(&worker->calls);
	return 0;
}

static inline void weft_worker_leave(struct weft_worker *worker)
{
	if (weft_unlikely(worker->awaited))
		weft_wait_notify(worker);
	weft_guard_leave(&worker->guard);
}

/* A caller that is about to block must not leave a burst behind. */
static inline void weft_worker_flush_for(struct weft_worker *worker,
					 uint64_t flags)
{
	if (weft_unlikely(atomic_load_explicit(&worker->bursting,
					       memory_order_relaxed)) &&
	    flags & WEFT_BLOCKING)
		weft_conn_tend_all(worker);
}

/* Return: an operation that is on no list, or NULL. @peer may be NULL. */
static inline struct weft_op *weft_op_new(struct weft_worker *worker,
					  struct weft_peer *peer, uint64_t tag,
					  void *context)
{
	struct weft_op *op = weft_pool_get(&worker->ops);

	if (weft_unlikely(!op))
		return NULL;
	weft_list_init(&op->node);
	op->peer = peer;
	op->age = 0;
	op->reads = 0;
	op->copies = 0;
	op->mr = NULL;
	op->stage = NULL;
	op->buffer = (struct weft_buffer){ 0 };
	op->result = (struct weft_completion){ .context = context, .tag = tag };
	if (peer) {
		peer->refs++;
		op->result.peer = peer->slot.id;
	}
	return op;
}

/* @op is on no list and holds nothing but its peer, which the caller puts. */
static inline void weft_op_complete(struct weft_worker *worker,
				    struct weft_op *op)
{
	op->state = WEFT_OP_COMPLETE;
	weft_list_append(&worker->completions, &op->node);
}

/* Free a complete operation. */
static inline void weft_op_free(struct weft_worker *worker, struct weft_op *op)
{
	weft_list_remove(&op->node);
	weft_pool_put(&worker->ops, &op->slot);
}

/* Hand out a complete operation's result, and free it. */
static inline void weft_op_collect(struct weft_worker *worker,
				   struct weft_op *op,
				   struct weft_completion *result)
{
	*result = op->result;
	weft_op_free(worker, op);
}

#endif
