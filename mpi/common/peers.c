// SPDX-License-Identifier: BSD-3-Clause
/* Exchanging addresses through the launcher, on each peer's first use. */
#include "mpi/common/common.h"

#include <pthread.h>
#include <stdio.h>

/* No version in it, so that another release gets weft's own clear refusal. */
#define KEY "weft.address"

/* Hangs from a process. */
struct record {
	weft_peer_t peer; /* zero until first used */
	unsigned int holders;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int weft_mpi_publish(void)
{
	const void *address;
	size_t len;
	int err;

	if (weft_worker_address(weft_mpi_worker, &address, &len))
		return OMPI_ERROR;
	OPAL_MODEX_SEND_STRING(err, WEFT_MODEX_SCOPE, KEY, address, len);
	return err;
}

static int look_up(ompi_proc_t *proc, weft_peer_t *peer)
{
	const opal_process_name_t *name = &proc->super.proc_name;
	void *address = NULL;
	char reason[200];
	size_t len;
	int err;

	OPAL_MODEX_RECV_STRING(err, KEY, name, &address, &len);
	if (err != OPAL_SUCCESS) {
		snprintf(reason, sizeof(reason),
			 "rank %u of job %u has published no weft address; "
			 "start every job that connects with weftrun",
			 name->vpid, name->jobid & 0xffff);
		weft_mpi_complain_once(reason);
		return MPI_ERR_OTHER;
	}
	err = weft_peer_add(weft_mpi_worker, address, len, peer);
	free(address);
	if (err)
		weft_mpi_complain_once(weft_last_error());
	return err ? MPI_ERR_OTHER : OMPI_SUCCESS;
}

static struct record **record_of(ompi_proc_t *proc)
{
	return (struct record **)&proc
		->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML];
}

/* With the lock. */
static struct record *get_record(ompi_proc_t *proc)
{
	if (!*record_of(proc))
		*record_of(proc) = calloc(1, sizeof(struct record));
	return *record_of(proc);
}

int weft_mpi_peer(ompi_proc_t *proc, weft_peer_t *peer)
{
	struct record *record;
	int err;

	pthread_mutex_lock(&lock);
	record = get_record(proc);
	*peer = record ? record->peer : 0;
	pthread_mutex_unlock(&lock);
	if (!record || *peer)
		return record ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;

	/* The launcher may take long to answer, so two threads may both ask. */
	err = look_up(proc, peer);
	if (err)
		return err;
	pthread_mutex_lock(&lock);
	if (record->peer)
		weft_peer_remove(weft_mpi_worker, *peer);
	record->peer = *peer;
	pthread_mutex_unlock(&lock);
	return OMPI_SUCCESS;
}

int weft_mpi_hold_peer(ompi_proc_t *proc)
{
	struct record *record;

	pthread_mutex_lock(&lock);
	record = get_record(proc);
	if (record)
		record->holders++;
	pthread_mutex_unlock(&lock);
	return record ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

void weft_mpi_release_peer(ompi_proc_t *proc)
{
	struct record *record;

	pthread_mutex_lock(&lock);
	record = *record_of(proc);
	if (record && !--record->holders) {
		if (record->peer)
			weft_peer_remove(weft_mpi_worker, record->peer);
		weft_mpi_forget_peer(proc);
	}
	pthread_mutex_unlock(&lock);
}

void weft_mpi_forget_peer(ompi_proc_t *proc)
{
	free(*record_of(proc));
	*record_of(proc) = NULL;
}
