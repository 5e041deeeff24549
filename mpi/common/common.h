/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What weft's Open MPI components share, as one library so that it exists
 * once: the worker, the peers, and the only dispatcher of completions.
 */
#ifndef WEFT_MPI_COMMON_COMMON_H
#define WEFT_MPI_COMMON_COMMON_H

#include "mpi/common/compat.h"

#include <stdbool.h>
#include <weft.h>

/* On a fast path: take in all that it calls, except what is kept apart. */
#define WEFT_MPI_HOT __attribute__((flatten))
#define WEFT_MPI_APART __attribute__((noinline))

/* The context of every operation. @done runs outside weft's guard. */
struct weft_mpi_op {
	void (*done)(struct weft_mpi_op *op,
		     const struct weft_completion *completion);
};

extern struct weft_worker *weft_mpi_worker;

/* fit.c. If not, it has said why, and nothing of Open MPI's may be touched. */
bool weft_mpi_fits(void);

/* worker.c. Each returns an Open MPI code, having printed why it failed. */
int weft_mpi_open(bool several_nodes);
void weft_mpi_close(void);
void weft_mpi_complain(const char *reason);

/* For a fault that a node's ranks likely share: only the first speaks. */
void weft_mpi_complain_once(const char *reason);
void weft_mpi_warn_once(const char *reason);

/* The MPI error class for weft's @status on an operation with @peer. */
int weft_mpi_error(int status, weft_peer_t peer);

/* hooks.c. Return: whether unmaps are reported to weft from now on. */
extern bool weft_mpi_wants_hooks;
bool weft_mpi_hook_memory(void);
void weft_mpi_unhook_memory(void);

/* peers.c */
int weft_mpi_peer(ompi_proc_t *proc, weft_peer_t *peer);

/*
 * Open MPI never says that another job has disconnected, so its processes are
 * held by each communicator that has them. The last release says goodbye.
 */
int weft_mpi_hold_peer(ompi_proc_t *proc);
void weft_mpi_release_peer(ompi_proc_t *proc);

/* Once the worker is open, and once it is closed. */
int weft_mpi_peers_open(void);
void weft_mpi_peers_close(void);

/* progress.c. Return: how many completions it dispatched. */
int weft_mpi_progress(void);

struct weft_mpi_wait {
	bool (*is_over)(const void *arg);
	const void *arg;
	bool foreign; /* another component completes it, and cannot wake us */
	uint64_t idle_since;
	bool sleeping;
	uint64_t served;
};

/* Run Open MPI's progress, and sleep if the wait has been long. */
void weft_mpi_idle(struct weft_mpi_wait *wait);

/* Inline, so that @is_over is too. */
static inline void weft_mpi_wait(bool (*is_over)(const void *arg),
				 const void *arg, bool foreign)
{
	struct weft_mpi_wait wait = { is_over, arg, foreign, 0, false, 0 };
	const unsigned int turns = foreign ? 1 : 64;

	for (unsigned int turn = 1; !is_over(arg); turn++) {
		if (weft_mpi_progress()) {
			wait.idle_since = 0;
			wait.sleeping = false;
		} else if (turn >= turns || wait.sleeping) {
			weft_mpi_idle(&wait);
			turn = 0;
		}
	}
}

/* windows.c. The BTL sets the first two. */
extern bool weft_mpi_has_btl;
extern _Atomic unsigned int weft_mpi_regions;
uint64_t weft_mpi_accesses_served(void);

/* Whether another component may serve one, which it does only while we spin. */
bool weft_mpi_windows_need_spinning(void);

/* restart.c. Return: an Open MPI code. */
int weft_mpi_await_restart(void);

/* accelerator.c: let Open MPI's collectives take GPU buffers, if it can. */
void weft_mpi_start_accelerator(void);
void weft_mpi_stop_accelerator(void);

/* launcher.c: end this process if the daemon that started it dies. */
void weft_mpi_watch_launcher(void);
void weft_mpi_unwatch_launcher(void);

#endif
