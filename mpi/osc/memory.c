// SPDX-License-Identifier: BSD-3-Clause
/* A rank's own part of a window, as a region. */
#include "mpi/osc/osc.h"

int weft_osc_expose(struct weft_osc_window *window, void *base)
{
	struct weft_region_args args = {
		.size = sizeof(args),
		.rights = WEFT_OSC_RIGHTS | WEFT_REGION_DIRECT,
		.base = base,
		.len = window->part.size,
	};
	int err = 0;

	if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
		args.rights |= WEFT_REGION_DYNAMIC;
	if (window->flavor == MPI_WIN_FLAVOR_ALLOCATE && args.len)
		err = weft_region_alloc(weft_mpi_worker, &args, &base,
					&window->region, &window->part.key);
	else if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC || args.len)
		err = weft_region_open(weft_mpi_worker, &args, &window->region,
				       &window->part.key);
	if (err) {
		weft_mpi_print_error(weft_last_error());
		return err == -ENOMEM ? MPI_ERR_NO_MEM : MPI_ERR_BASE;
	}
	window->base = base;
	return MPI_SUCCESS;
}

/* It waits, since the program may free the memory next. */
void weft_osc_withdraw(struct weft_osc_window *window)
{
	struct weft_osc_batch batch = WEFT_OSC_BATCH;

	if (window->region) {
		weft_osc_batch_posted(
			&batch,
			weft_region_close(weft_mpi_worker, window->region,
					  weft_osc_batch_add(&batch)),
			0);
		weft_osc_batch_wait(&batch);
	} else if (window->shared) {
		weft_region_unmap(weft_mpi_worker, &window->part.key);
	}
}

static int check_dynamic(const struct weft_osc_window *window)
{
	if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
		return MPI_SUCCESS;
	return weft_osc_refuse(
		window, MPI_ERR_RMA_FLAVOR,
		"only a window from MPI_Win_create_dynamic has attachments");
}

int weft_osc_attach(ompi_win_t *win, void *base, size_t size)
{
	const struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	const int err = check_dynamic(window);

	if (err ||
	    !weft_region_attach(weft_mpi_worker, window->region, base, size))
		return err;
	return weft_osc_refuse(window, MPI_ERR_RMA_ATTACH, "%s",
			       weft_last_error());
}

int weft_osc_detach(ompi_win_t *win, const void *base)
{
	const struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	struct weft_osc_batch batch = WEFT_OSC_BATCH;
	const int err = check_dynamic(window);
	int result;

	if (err)
		return err;
	result = weft_region_detach(weft_mpi_worker, window->region, base,
				    weft_osc_batch_add(&batch));
	if (result < 0)
		return weft_osc_refuse(window, MPI_ERR_BASE, "%s",
				       weft_last_error());
	weft_osc_batch_posted(&batch, result, 0);
	return weft_osc_batch_wait(&batch);
}
