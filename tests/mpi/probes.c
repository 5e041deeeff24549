// SPDX-License-Identifier: BSD-3-Clause
/* What a rank can find out about itself. */
#include "tests/mpi/probes.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "pml_weft_"

static MPI_T_pvar_session session;
static MPI_T_pvar_handle *handles;

void counters_start(void)
{
	int provided, variables;

	if (handles)
		MPI_T_pvar_session_free(&session);
	else
		CHECK_EQ(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided), 0);
	free(handles);
	CHECK_EQ(MPI_T_pvar_session_create(&session), 0);
	CHECK_EQ(MPI_T_pvar_get_num(&variables), 0);
	handles = allocate(variables, sizeof(*handles));
	for (int i = 0; i < variables; i++) {
		char name[80] = "";
		int len = sizeof(name), count;

		MPI_T_pvar_get_info(i, name, &len, NULL, NULL, NULL, NULL, NULL,
				    NULL, NULL, NULL, NULL, NULL);
		if (!strncmp(name, PREFIX, strlen(PREFIX)))
			CHECK_EQ(MPI_T_pvar_handle_alloc(session, i, NULL,
							 &handles[i], &count),
				 0);
	}
}

unsigned long long counter(const char *format, ...)
{
	char name[80] = PREFIX;
	unsigned long long value;
	va_list args;
	int index;

	va_start(args, format);
	vsnprintf(name + strlen(PREFIX), sizeof(name) - strlen(PREFIX), format,
		  args);
	va_end(args);
	CHECK_EQ(MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index),
		 0);
	CHECK_EQ(MPI_T_pvar_read(session, handles[index], &value), 0);
	return value;
}

static atomic_bool released;

static void on_release(int number)
{
	(void)number;
	released = true;
}

pid_t releasable_pid(void)
{
	CHECK(signal(SIGUSR1, on_release) != SIG_ERR);
	return getpid();
}

void stay_outside_mpi(void)
{
	while (!atomic_exchange(&released, false))
		pause_ms(1);
}

void release(pid_t pid)
{
	CHECK(!kill(pid, SIGUSR1));
}
