// SPDX-License-Identifier: BSD-3-Clause
/* The process's one worker, and its errors in MPI's terms. */
#include "mpi/common/common.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ompi/runtime/mpiruntime.h"

/* Every operation is over by then, so only last packets are left. */
enum {
	SHUTDOWN_TIMEOUT_MS = 10000
};

/* For the rank that complains to do so before another ends the job. */
enum {
	COMPLAINT_US = 200000
};

struct weft_worker *weft_mpi_worker;

static void say(const char *level, const char *reason)
{
	fprintf(stderr, "weft: rank %u on %s: %s: %s\n",
		OMPI_PROC_MY_NAME->vpid, opal_process_info.nodename, level,
		reason);
}

/* The launcher removes the folder, and the marker with it. */
static bool is_first(const char *level)
{
	const char *folder = WEFT_MPI_NODE_FOLDER;
	char marker[PATH_MAX];

	if (!folder)
		return true;
	snprintf(marker, sizeof(marker), "%s/weft-%s-%u", folder, level,
		 OMPI_PROC_MY_NAME->jobid);
	return !mkdir(marker, 0700) || errno != EEXIST;
}

void weft_mpi_complain(const char *reason)
{
	say("error", reason);
}

void weft_mpi_complain_once(const char *reason)
{
	if (is_first("error"))
		say("error", reason);
	else
		usleep(COMPLAINT_US);
}

void weft_mpi_warn_once(const char *reason)
{
	if (is_first("warning"))
		say("warning", reason);
}

static long number_in(const char *variable)
{
	const char *value = getenv(variable);

	return value ? strtol(value, NULL, 10) : 0;
}

/* A later spawn counts too, and only Slurm tells the allocation's size. */
static bool may_span_nodes(void)
{
	const long nodes = number_in("SLURM_JOB_NUM_NODES");

	return ompi_process_info.num_procs >
		       (unsigned int)ompi_process_info.num_local_peers + 1 ||
	       (nodes ? nodes > 1 : !weft_mpi_beside_mpirun()) ||
	       number_in("OMPI_UNIVERSE_SIZE") > sysconf(_SC_NPROCESSORS_CONF);
}

int weft_mpi_open(bool several_nodes)
{
	char name[32];
	struct weft_worker_options options = {
		.size = sizeof(options),
		.flags = several_nodes || may_span_nodes()
				 ? 0
				 : WEFT_WORKER_ONE_NODE,
		.name = name,
		.folder = opal_process_info.job_session_dir,
	};
	int err;

	snprintf(name, sizeof(name), "rank %u of job %u",
		 OMPI_PROC_MY_NAME->vpid, OMPI_PROC_MY_NAME->jobid & 0xffff);
	/* First: the libfabric path asks whether a GPU driver is loaded. */
	weft_mpi_start_accelerator();
	if (weft_mpi_hook_memory())
		options.flags |= WEFT_WORKER_REPORTS_UNMAPS;
	if (weft_worker_open(&options, &weft_mpi_worker)) {
		weft_mpi_complain_once(weft_last_error());
		weft_mpi_stop_accelerator();
		weft_mpi_unhook_memory();
		return OMPI_ERR_NOT_AVAILABLE;
	}
	weft_mpi_watch_launcher();
	err = weft_mpi_peers_open();
	if (!err)
		err = weft_mpi_await_restart();
	if (err)
		weft_mpi_close();
	return err;
}

/* Completions are dropped: the objects that they would touch are gone. */
void weft_mpi_close(void)
{
	if (!weft_mpi_worker)
		return;
	if (weft_worker_shutdown(weft_mpi_worker, SHUTDOWN_TIMEOUT_MS) ==
	    -ETIMEDOUT)
		weft_mpi_complain(weft_last_error());
	weft_worker_close(weft_mpi_worker);
	weft_mpi_worker = NULL;
	weft_mpi_unhook_memory();
	weft_mpi_peers_close();
	weft_mpi_unwatch_launcher();
	weft_mpi_stop_accelerator();
}

int weft_mpi_error(int status, weft_peer_t peer)
{
	struct weft_peer_info info = { .size = sizeof(info) };

	if (status == -EMSGSIZE)
		return MPI_ERR_TRUNCATE;
	if (status == -ENOMEM)
		return MPI_ERR_NO_MEM;
	if (status == -ECHILD || status == -EINVAL) {
		weft_mpi_complain(weft_last_error());
		return MPI_ERR_OTHER;
	}
	if (weft_peer_info(weft_mpi_worker, peer, &info))
		return MPI_ERR_OTHER;
	/* Weft itself names a peer that failed, but not one that left. */
	if (status != -ESHUTDOWN && info.status)
		return WEFT_MPI_ERR_PEER;
	if (status == -ESHUTDOWN &&
	    ompi_mpi_state < OMPI_MPI_STATE_FINALIZE_STARTED)
		weft_mpi_complain(info.reason);
	return MPI_ERR_OTHER;
}
