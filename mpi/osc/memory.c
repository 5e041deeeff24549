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

	if (window->empties)
		OBJ_RELEASE(window->empties);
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

/*
 * An attachment of no bytes overlaps nothing, so any number may start anywhere,
 * which a region does not allow. They are only counted, by address.
 *
 * Return: whether the count at @base could be changed by @step, 1 or -1.
 */
static bool count_empty(struct weft_osc_window *window, const void *base,
			int step)
{
	const uint64_t key = (uintptr_t)base;
	void *found = NULL;
	intptr_t count;

	if (!window->empties && step > 0) {
		window->empties = OBJ_NEW(opal_hash_table_t);
		if (window->empties && opal_hash_table_init(window->empties, 8))
			OBJ_RELEASE(window->empties);
	}
	if (!window->empties)
		return false;
	opal_hash_table_get_value_uint64(window->empties, key, &found);
	count = (intptr_t)found + step;
	if (count > 0)
		return !opal_hash_table_set_value_uint64(window->empties, key,
							 (void *)count);
	return !opal_hash_table_remove_value_uint64(window->empties, key);
}

static bool change_empties(struct weft_osc_window *window, const void *base,
			   int step)
{
	bool changed;

	OPAL_THREAD_LOCK(&window->mutex);
	changed = count_empty(window, base, step);
	OPAL_THREAD_UNLOCK(&window->mutex);
	return changed;
}

int weft_osc_attach(ompi_win_t *win, void *base, size_t size)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	const int err = check_dynamic(window);

	if (err)
		return err;
	if (!size)
		return change_empties(window, base, 1) ? MPI_SUCCESS
						       : MPI_ERR_NO_MEM;
	if (!weft_region_attach(weft_mpi_worker, window->region, base, size))
		return MPI_SUCCESS;
	return weft_osc_refuse(window, MPI_ERR_RMA_ATTACH, "%s",
			       weft_last_error());
}

int weft_osc_detach(ompi_win_t *win, const void *base)
{
	struct weft_osc_window *window = WEFT_OSC_WINDOW(win);
	struct weft_osc_batch batch = WEFT_OSC_BATCH;
	const int err = check_dynamic(window);
	int result;

	/* If several start at @base, the one with bytes goes last. */
	if (err || change_empties(window, base, -1))
		return err;
	result = weft_region_detach(weft_mpi_worker, window->region, base,
				    weft_osc_batch_add(&batch));
	if (result < 0)
		return weft_osc_refuse(window, MPI_ERR_BASE, "%s",
				       weft_last_error());
	weft_osc_batch_posted(&batch, result, 0);
	return weft_osc_batch_wait(&batch);
}
