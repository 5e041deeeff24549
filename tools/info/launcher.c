// SPDX-License-Identifier: BSD-3-Clause
/* The PMIx client. */
#include "tools/info/launcher.h"

#include <stdlib.h>
#include <string.h>

static bool exceeds_one(const char *variable)
{
	const char *value = getenv(variable);

	return value && strtol(value, NULL, 10) > 1;
}

static const char *run_without_pmix(struct launch *launch, const char *why)
{
	*launch = (struct launch){ .size = 1, .leads = true };
	return exceeds_one("OMPI_COMM_WORLD_SIZE") ||
			       exceeds_one("SLURM_STEP_NUM_TASKS")
		       ? why
		       : NULL;
}

#ifdef HAVE_PMIX

#include <pmix.h>

static pmix_proc_t self;
static bool joined;

static void check_pmix(pmix_status_t status, const char *what)
{
	if (status != PMIX_SUCCESS)
		die("the launcher could not %s: %s; check that all nodes run "
		    "'weft-info --check'",
		    what, PMIx_Error_string(status));
}

/* The caller releases the value. */
static pmix_value_t *get_value(pmix_rank_t rank, const char *name,
			       pmix_data_type_t type)
{
	pmix_proc_t owner = self;
	pmix_value_t *value = NULL;
	pmix_key_t key;

	owner.rank = rank;
	SET_TEXT(key, "%s", name);
	check_pmix(PMIx_Get(&owner, key, NULL, 0, &value), "fetch a value");
	check_pmix(value->type == type ? PMIX_SUCCESS : PMIX_ERR_TYPE_MISMATCH,
		   "fetch a value");
	return value;
}

const char *launcher_join(struct launch *launch)
{
	pmix_value_t *size, *local_rank;

	if (!getenv("PMIX_NAMESPACE"))
		return run_without_pmix(launch, "the launcher offers no PMIx");
	if (PMIx_Init(&self, NULL, 0) != PMIX_SUCCESS)
		return run_without_pmix(launch,
					"the launcher's PMIx does not answer");
	joined = true;
	size = get_value(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32);
	local_rank = get_value(self.rank, PMIX_LOCAL_RANK, PMIX_UINT16);
	*launch = (struct launch){ self.rank, size->data.uint32,
				   !self.rank || !local_rank->data.uint16 };
	PMIX_VALUE_RELEASE(size);
	PMIX_VALUE_RELEASE(local_rank);
	return NULL;
}

void launcher_leave(void)
{
	if (joined)
		PMIx_Finalize(NULL, 0);
}

static void fence(bool with_data)
{
	const pmix_info_t collect = {
		.key = PMIX_COLLECT_DATA,
		.value = { .type = PMIX_BOOL, .data.flag = with_data },
	};

	check_pmix(PMIx_Fence(NULL, 0, &collect, 1),
		   "bring the nodes together");
}

void launcher_barrier(void)
{
	fence(false);
}

/* Adds one byte, since some PMIx releases cannot carry an empty value. */
void launcher_publish(const char *name, const void *bytes, size_t len)
{
	pmix_value_t value = {
		.type = PMIX_BYTE_OBJECT,
		.data.bo = { must(calloc(1, len + 1)), len + 1 },
	};
	pmix_key_t key;

	SET_TEXT(key, "%s", name);
	memcpy(value.data.bo.bytes, bytes, len);
	check_pmix(PMIx_Put(PMIX_GLOBAL, key, &value), "take a value");
	check_pmix(PMIx_Commit(), "take a value");
	free(value.data.bo.bytes);
	fence(true);
}

void *launcher_fetch(uint32_t rank, const char *key, size_t *len)
{
	pmix_value_t *value = get_value(rank, key, PMIX_BYTE_OBJECT);
	void *copy = must(malloc(value->data.bo.size));

	memcpy(copy, value->data.bo.bytes, value->data.bo.size);
	*len = value->data.bo.size - 1;
	PMIX_VALUE_RELEASE(value);
	return copy;
}

#else

const char *launcher_join(struct launch *launch)
{
	return run_without_pmix(launch, "this weft was built without PMIx");
}

void launcher_leave(void)
{
}

/* A job of one process calls none of these. */
void launcher_barrier(void)
{
	abort();
}

void launcher_publish(const char *key, const void *bytes, size_t len)
{
	(void)key, (void)bytes, (void)len;
	abort();
}

void *launcher_fetch(uint32_t rank, const char *key, size_t *len)
{
	(void)rank, (void)key, (void)len;
	abort();
}

#endif
