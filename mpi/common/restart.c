// SPDX-License-Identifier: BSD-3-Clause
/*
 * Starting MPI again after its last session has ended. Each process reconnects
 * to the PMIx server and enters a fence. If a slower process closes its old
 * connection only then, the server treats it as dead and completes the fence
 * without it, and the job hangs. So each process publishes a key, and waits
 * here until all ranks of its node have done so.
 */
#include "mpi/common/common.h"

#if WEFT_MPI_HAS_SESSIONS

#include <stdio.h>
#include <unistd.h>

enum {
	RETRY_US = 1000
};

/*
 * How often MPI has been started. This library is linked so that it is never
 * unloaded, so the count survives when Open MPI closes the components.
 */
static unsigned int starts;

static int wait_for_key(pmix_rank_t rank, const char *key)
{
	pmix_proc_t proc = opal_process_info.myprocid;
	pmix_value_t *value = NULL;
	pmix_status_t status;
	pmix_info_t immediate;

	proc.rank = rank;
	PMIX_INFO_LOAD(&immediate, PMIX_IMMEDIATE, NULL, PMIX_BOOL);
	while ((status = PMIx_Get(&proc, key, &immediate, 1, &value)) ==
		       PMIX_ERR_NOT_FOUND ||
	       status == PMIX_ERR_TIMEOUT)
		usleep(RETRY_US);
	PMIX_INFO_DESTRUCT(&immediate);
	if (value)
		PMIX_VALUE_RELEASE(value);
	return status;
}

int weft_mpi_await_restart(void)
{
	const opal_process_name_t job = { OMPI_PROC_MY_NAME->jobid,
					  OPAL_VPID_WILDCARD };
	char key[32], *ranks = NULL;
	int err;

	if (!starts++ || !opal_process_info.num_local_peers)
		return OMPI_SUCCESS;
	snprintf(key, sizeof(key), "weft.start.%u", starts);
	OPAL_MODEX_SEND_STRING(err, PMIX_LOCAL, key, "", 1);
	if (!err)
		err = PMIx_Commit();
	if (!err)
		OPAL_MODEX_RECV_VALUE_OPTIONAL(err, PMIX_LOCAL_PEERS, &job,
					       &ranks, PMIX_STRING);
	for (char *next = ranks; !err && next && *next; next += *next == ',')
		err = wait_for_key((pmix_rank_t)strtoul(next, &next, 10), key);
	free(ranks);
	if (err)
		weft_mpi_print_error("the launcher does not tell whether this "
				     "node's ranks have started a new session");
	return err ? OMPI_ERROR : OMPI_SUCCESS;
}

#else

int weft_mpi_await_restart(void)
{
	return OMPI_SUCCESS;
}

#endif
