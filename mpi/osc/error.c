// SPDX-License-Identifier: BSD-3-Clause
/* Errors of windows, in MPI's terms. */
#include "mpi/osc/osc.h"

#include <stdarg.h>
#include <stdio.h>

int weft_osc_refuse(const struct weft_osc_window *window, int err,
		    const char *format, ...)
{
	char reason[400];
	va_list args;

	/* A program that handles errors may expect this one. */
	if (window->win->error_handler != MPI_ERRORS_ARE_FATAL)
		return err;
	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	weft_mpi_print_error(reason);
	return err;
}

/* Weft has logged a target's refusal itself. */
int weft_osc_error(int status, weft_peer_t peer)
{
	return status == -ERANGE ? MPI_ERR_RMA_RANGE
				 : weft_mpi_error(status, peer);
}
