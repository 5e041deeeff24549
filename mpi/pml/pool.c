// SPDX-License-Identifier: BSD-3-Clause
/*
 * Memory for requests. The first few thousand come from a free list and are
 * kept for good. Those of a larger burst come from slabs, each of which is
 * released with its last request. They never become spares, so the fast path
 * need not count anything.
 */
#include "mpi/pml/pml.h"

#include "mpi/pml/slab.h"

enum {
	KEPT_REQUESTS = 8192,
};

struct weft_pml_slab {
	opal_list_item_t item; /* first, so that only it is lost while idle */
	struct weft_pml_request *free;
	size_t used;
	size_t constructed;
	struct weft_pml_request requests[];
};

#define SLAB_REQUESTS                                           \
	((WEFT_PML_SLAB_BYTES - sizeof(struct weft_pml_slab)) / \
	 sizeof(struct weft_pml_request))

static opal_free_list_t kept;
static opal_mutex_t lock;
static opal_list_t slabs; /* those with room come first */

void weft_pml_pool_init(void)
{
	OBJ_CONSTRUCT(&lock, opal_mutex_t);
	OBJ_CONSTRUCT(&slabs, opal_list_t);
	OBJ_CONSTRUCT(&kept, opal_free_list_t);
	opal_free_list_init(&kept, sizeof(weft_pml_request_t), 64,
			    OBJ_CLASS(weft_pml_request_t), 0, 0, 0,
			    KEPT_REQUESTS, 64, NULL, 0, NULL, NULL, NULL);
}

static struct weft_pml_slab *first_slab(void)
{
	return opal_list_is_empty(&slabs) ? NULL
					  : (void *)opal_list_get_first(&slabs);
}

static bool has_room(const struct weft_pml_slab *slab)
{
	return slab && slab->used < SLAB_REQUESTS;
}

static struct weft_pml_slab *add_slab(void)
{
	struct weft_pml_slab *slab = weft_pml_slab_get();

	if (!slab)
		return NULL;
	OBJ_CONSTRUCT(&slab->item, opal_list_item_t);
	opal_list_prepend(&slabs, &slab->item);
	return slab;
}

/* A request holds no resources, so it needs no destructor. */
static void release_slab(struct weft_pml_slab *slab)
{
	opal_list_remove_item(&slabs, &slab->item);
	weft_pml_slab_put(slab);
}

void weft_pml_pool_fini(void)
{
	while (first_slab())
		release_slab(first_slab());
	weft_pml_slabs_unmap();
	OBJ_DESTRUCT(&kept);
	OBJ_DESTRUCT(&slabs);
	OBJ_DESTRUCT(&lock);
}

static struct weft_pml_request *take_from(struct weft_pml_slab *slab)
{
	struct weft_pml_request *request = slab->free;

	if (request) {
		slab->free = request->next_spare;
	} else {
		request = &slab->requests[slab->constructed++];
		OBJ_CONSTRUCT(request, weft_pml_request_t);
		request->slab = slab;
	}
	if (++slab->used == SLAB_REQUESTS) {
		opal_list_remove_item(&slabs, &slab->item);
		opal_list_append(&slabs, &slab->item);
	}
	return request;
}

WEFT_MPI_NOINLINE struct weft_pml_request *weft_pml_pool_get(void)
{
	struct weft_pml_request *request = (void *)opal_free_list_get(&kept);
	struct weft_pml_slab *slab;

	if (OPAL_LIKELY(request))
		return request;
	OPAL_THREAD_LOCK(&lock);
	slab = has_room(first_slab()) ? first_slab() : add_slab();
	if (slab)
		request = take_from(slab);
	OPAL_THREAD_UNLOCK(&lock);
	return request;
}

/*
 * The first slab may stay empty, so that a program at the edge of a slab does
 * not get and release one for each request.
 */
static void return_to_slab(struct weft_pml_request *request)
{
	struct weft_pml_slab *slab = request->slab, *first = first_slab();

	request->next_spare = slab->free;
	slab->free = request;
	if (slab->used-- == SLAB_REQUESTS) {
		opal_list_remove_item(&slabs, &slab->item);
		opal_list_prepend(&slabs, &slab->item);
		if (!first->used)
			release_slab(first);
	} else if (!slab->used && slab != first) {
		release_slab(slab);
	}
}

WEFT_MPI_NOINLINE void weft_pml_pool_put(struct weft_pml_request *request)
{
	if (OPAL_LIKELY(!request->slab)) {
		opal_free_list_return(&kept, &request->base.req_ompi.super);
		return;
	}
	OPAL_THREAD_LOCK(&lock);
	return_to_slab(request);
	OPAL_THREAD_UNLOCK(&lock);
}
