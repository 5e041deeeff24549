// SPDX-License-Identifier: BSD-3-Clause
/*
 * Compiling an MPI datatype into a weft type on first use, and keeping that in
 * the datatype's pml_data field until the datatype is destroyed.
 *
 * Open MPI does not tell a PML when that happens. So a compiled datatype is
 * moved to a subclass that adds a destructor, and moved back when the PML is
 * finalised. An attribute's delete function would
 * also do, but costs a hash table for each datatype, and some programs make a
 * datatype for each message.
 */
#include "mpi/common/datatype.h"

#include <pthread.h>
#include <sys/queue.h>

#include "opal/datatype/opal_datatype_internal.h"

struct compiled {
	struct weft_layout layout;
	ompi_datatype_t *owner;
	LIST_ENTRY(compiled) link;
};

/* Guards the list, and changes to a datatype's pml_data and class. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, compiled) all;

/* Pairs with the release store in attach(). */
static struct compiled *attached_to(const ompi_datatype_t *type)
{
	return (void *)(uintptr_t)__atomic_load_n(&type->pml_data,
						  __ATOMIC_ACQUIRE);
}

static void discard(struct compiled *compiled)
{
	weft_type_free((struct weft_type *)compiled->layout.type);
	free(compiled);
}

static void destruct(ompi_datatype_t *type)
{
	struct compiled *compiled = attached_to(type);

	pthread_mutex_lock(&lock);
	LIST_REMOVE(compiled, link);
	pthread_mutex_unlock(&lock);
	discard(compiled);
}

typedef ompi_datatype_t weft_mpi_datatype_t;
static OBJ_CLASS_INSTANCE(weft_mpi_datatype_t, ompi_datatype_t, NULL, destruct);

/* A predefined datatype outlives the PML, so it needs no destructor. */
static void set_class(ompi_datatype_t *type, opal_class_t *class)
{
	if (!ompi_datatype_is_predefined(type))
		type->super.super.obj_class = class;
}

/* Return: the bytes in each block of an entry of Open MPI's description. */
static size_t block_len(const ddt_elem_desc_t *blocks)
{
	return blocks->blocklen *
	       opal_datatype_basicDatatypes[blocks->common.type]->size;
}

/*
 * Open MPI's description is flat too, with displacements that all count from
 * the buffer. The marker that ends a loop becomes an empty entry within it.
 */
static struct weft_blocks translate(const dt_elem_desc_t *from,
				    ptrdiff_t origin)
{
	const ddt_elem_desc_t *blocks = &from->elem;

	if (blocks->common.type == OPAL_DATATYPE_LOOP)
		return (struct weft_blocks){ .count = from->loop.loops,
					     .stride = from->loop.extent,
					     .nested = from->loop.items };
	if (blocks->common.type == OPAL_DATATYPE_END_LOOP)
		return (struct weft_blocks){ 0 };
	return (struct weft_blocks){
		.offset = blocks->disp - origin,
		.count = blocks->count,
		.stride = blocks->extent,
		.len = block_len(blocks),
	};
}

/* Return: NULL without memory, or if the description is not understood. */
static struct weft_type *create_type(const opal_datatype_t *from)
{
	struct weft_blocks *blocks =
		reallocarray(NULL, from->desc.used, sizeof(*blocks));
	const struct weft_type_args args = { .size = sizeof(args),
					     .blocks = blocks,
					     .count = from->desc.used,
					     .extent = from->ub - from->lb };
	struct weft_type_info info = { .size = sizeof(info) };
	struct weft_type *type = NULL;

	if (!blocks)
		return NULL;
	for (size_t i = 0; i < args.count; i++)
		blocks[i] = translate(&from->desc.desc[i], from->true_lb);
	if (weft_type_create(&args, &type) || weft_type_info(type, &info) ||
	    info.len != from->size) {
		weft_type_free(type);
		type = NULL;
	}
	free(blocks);
	return type;
}

/* Return: what is attached now, which is another thread's if that was first. */
static struct compiled *attach(struct compiled *compiled)
{
	ompi_datatype_t *type = compiled->owner;
	struct compiled *earlier;

	pthread_mutex_lock(&lock);
	earlier = attached_to(type);
	if (!earlier) {
		LIST_INSERT_HEAD(&all, compiled, link);
		set_class(type, OBJ_CLASS(weft_mpi_datatype_t));
		__atomic_store_n(&type->pml_data, (uintptr_t)compiled,
				 __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&lock);
	if (!earlier)
		return compiled;
	discard(compiled);
	return earlier;
}

WEFT_MPI_NOINLINE static const struct weft_layout *
compile(ompi_datatype_t *type)
{
	struct compiled *compiled = malloc(sizeof(*compiled));

	if (!compiled)
		return NULL;
	compiled->owner = type;
	compiled->layout = (struct weft_layout){
		.size = sizeof(compiled->layout),
		.kind = WEFT_LAYOUT_TYPE,
		.type = create_type(&type->super),
	};
	if (compiled->layout.type)
		return &attach(compiled)->layout;
	free(compiled);
	return NULL;
}

/*
 * Return: false unless @count of @type are equal blocks at one stride. That
 * needs no compiling, which matters where a type is made for a single message,
 * as BLACS does with vectors.
 */
static bool use_stride(const opal_datatype_t *type, size_t count, void **base,
		       struct weft_layout *layout)
{
	/* Copy a constant, since GCC zeroes a struct of this size slowly. */
	static const struct weft_layout strided = {
		.size = sizeof(strided),
		.kind = WEFT_LAYOUT_STRIDED,
	};
	const ddt_elem_desc_t *blocks = &type->desc.desc->elem;
	const ptrdiff_t extent = type->ub - type->lb;

	if (type->desc.used != 1 || (count > 1 && blocks->count > 1 &&
				     extent != blocks->count * blocks->extent))
		return false;
	*base = (void *)((uintptr_t)*base +
			 (uintptr_t)(blocks->disp - type->true_lb));
	memcpy(layout, &strided, sizeof(strided));
	layout->block = block_len(blocks);
	layout->stride = blocks->count > 1 ? blocks->extent : extent;
	return true;
}

const struct weft_layout *weft_mpi_layout(ompi_datatype_t *type, size_t count,
					  void **base, struct weft_layout *room)
{
	const struct compiled *compiled;

	if (use_stride(&type->super, count, base, room))
		return room;
	compiled = attached_to(type);
	return OPAL_LIKELY(compiled) ? &compiled->layout : compile(type);
}

void weft_mpi_compiled_init(void)
{
	opal_class_initialize(OBJ_CLASS(weft_mpi_datatype_t));
}

void weft_mpi_compiled_fini(void)
{
	struct compiled *next;

	pthread_mutex_lock(&lock);
	for (struct compiled *at = LIST_FIRST(&all); at; at = next) {
		next = LIST_NEXT(at, link);
		set_class(at->owner, OBJ_CLASS(ompi_datatype_t));
		at->owner->pml_data = 0;
		discard(at);
	}
	LIST_INIT(&all);
	pthread_mutex_unlock(&lock);
}
