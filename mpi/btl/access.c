// SPDX-License-Identifier: BSD-3-Clause
/* Puts, gets and atomics. */
#include "mpi/btl/btl.h"

#include <errno.h>
#include <stdio.h>

#include "mpi/btl/relock.h"
#include "opal/class/opal_free_list.h"

/* Only 5.0 asks whether a completion means that the target has the data. */
#ifndef MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION
#define MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION 0
#endif

/*
 * Each block of a datatype is an access, and costs 450 bytes until progress has
 * dispatched it. osc/rdma makes progress only when we turn one down.
 */
enum {
	MAX_IN_FLIGHT = 4096
};

typedef mca_btl_base_registration_handle_t handle_t;

/* What the caller wants handed back. */
struct callback {
	mca_btl_base_rdma_completion_fn_t function;
	mca_btl_base_module_t *btl;
	struct mca_btl_base_endpoint_t *endpoint;
	void *local;
	handle_t *local_handle;
	void *context;
	void *data;
	uint64_t *copy; /* if not NULL, also gets the old value */
};

typedef struct {
	opal_free_list_item_t item;
	struct weft_mpi_op op;
	struct callback callback;
} weft_btl_access_t;

static OBJ_CLASS_INSTANCE(weft_btl_access_t, opal_free_list_item_t, NULL, NULL);

static opal_free_list_t accesses;
static int32_t in_flight;
static _Thread_local struct weft_btl_lock held;

/*
 * osc/rdma drops the status of most accesses. It would go on with wrong data,
 * or try for ever to take a lock at a dead peer.
 */
static _Noreturn void give_up(const struct mca_btl_base_endpoint_t *endpoint,
			      const char *why)
{
	const opal_process_name_t *name = &endpoint->proc->super.proc_name;
	char reason[600];

	snprintf(reason, sizeof(reason),
		 "an access to a window at rank %u of job %u failed (%s); "
		 "Open MPI cannot return that error, so the job ends",
		 name->vpid, name->jobid & 0xffff, why);
	weft_mpi_complain(reason);
	ompi_rte_abort(1, NULL);
	abort();
}

static void call_back(const struct callback *callback)
{
	if (callback->function)
		callback->function(callback->btl, callback->endpoint,
				   callback->local, callback->local_handle,
				   callback->context, callback->data,
				   OPAL_SUCCESS);
}

static void on_done(struct weft_mpi_op *op,
		    const struct weft_completion *completion)
{
	weft_btl_access_t *access =
		(void *)((char *)op - offsetof(weft_btl_access_t, op));

	if (completion->status)
		give_up(access->callback.endpoint,
			strerror(-completion->status));
	if (access->callback.copy)
		memcpy(access->callback.copy, access->callback.local,
		       sizeof(uint64_t));
	/* First, since the callback may start another. */
	OPAL_THREAD_ADD_FETCH32(&in_flight, -1);
	call_back(&access->callback);
	opal_free_list_return(&accesses, &access->item);
}

/* The three structs of arguments, which start alike. */
union args {
	struct weft_put_args put;
	struct weft_get_args get;
	struct weft_atomic_args atomic;
};

enum kind {
	PUT,
	GET,
	ATOMIC
};

static inline int call(enum kind kind, union args *args, void *context)
{
	if (kind == PUT) {
		args->put.context = context;
		return weft_put(weft_mpi_worker, &args->put);
	}
	if (kind == GET) {
		args->get.context = context;
		return weft_get(weft_mpi_worker, &args->get);
	}
	args->atomic.context = context;
	return weft_atomic(weft_mpi_worker, &args->atomic);
}

static inline int start(enum kind kind, union args *args, uint64_t address,
			const handle_t *remote, struct callback callback)
{
	struct mca_btl_base_endpoint_t *endpoint = callback.endpoint;
	weft_btl_access_t *access;
	int result;

	/* Atomics are few, and relock.h must see each only once. */
	if (kind != ATOMIC && in_flight >= MAX_IN_FLIGHT)
		return OPAL_ERR_OUT_OF_RESOURCE;
	access = (void *)opal_free_list_get(&accesses);
	if (!access)
		return OPAL_ERR_OUT_OF_RESOURCE;
	OPAL_THREAD_ADD_FETCH32(&in_flight, 1);
	access->op.done = on_done;
	access->callback = callback;
	args->put.peer = endpoint->peer;
	args->put.key = &remote->key;
	args->put.offset = address - remote->base;
	result = call(kind, args, &access->op);
	/* The first use, or the first since its job was disconnected. */
	if (result == -ESTALE) {
		if (weft_mpi_peer(endpoint->proc, &args->put.peer))
			give_up(endpoint, "it is out of reach");
		endpoint->peer = args->put.peer;
		result = call(kind, args, &access->op);
	}
	if (result < 0)
		give_up(endpoint, weft_last_error());
	return OPAL_SUCCESS;
}

#define CALLBACK(local, local_handle)                                     \
	((struct callback){ function, btl, endpoint, local, local_handle, \
			    context, data, NULL })

static int put(mca_btl_base_module_t *btl,
	       struct mca_btl_base_endpoint_t *endpoint, void *local,
	       uint64_t address, handle_t *local_handle, handle_t *remote,
	       size_t len, int flags, int order,
	       mca_btl_base_rdma_completion_fn_t function, void *context,
	       void *data)
{
	union args args = { .put = { sizeof(args.put), .buf = local,
				     .len = len } };

	(void)flags;
	(void)order;
	return start(PUT, &args, address, remote,
		     CALLBACK(local, local_handle));
}

static int get(mca_btl_base_module_t *btl,
	       struct mca_btl_base_endpoint_t *endpoint, void *local,
	       uint64_t address, handle_t *local_handle, handle_t *remote,
	       size_t len, int flags, int order,
	       mca_btl_base_rdma_completion_fn_t function, void *context,
	       void *data)
{
	union args args = { .get = { sizeof(args.get), .buf = local,
				     .len = len } };

	(void)flags;
	(void)order;
	weft_btl_note_get(&held, endpoint, address, len);
	return start(GET, &args, address, remote,
		     CALLBACK(local, local_handle));
}

/* Return: zero if weft has no such operation. */
static uint64_t kind_of(mca_btl_base_atomic_op_t op)
{
	switch (op) {
	case MCA_BTL_ATOMIC_ADD:
		return WEFT_ATOMIC_ADD;
	case MCA_BTL_ATOMIC_AND:
		return WEFT_ATOMIC_AND;
	case MCA_BTL_ATOMIC_OR:
		return WEFT_ATOMIC_OR;
	case MCA_BTL_ATOMIC_XOR:
		return WEFT_ATOMIC_XOR;
	case MCA_BTL_ATOMIC_SWAP:
		return WEFT_ATOMIC_SWAP;
	default:
		return 0;
	}
}

/*
 * osc/rdma asks without looking at what we support. What is declined, it does
 * with a get and a put under its own lock.
 */
static int start_atomic(struct weft_atomic_args atomic, int flags,
			uint64_t address, const handle_t *remote,
			struct callback callback)
{
	union args args = { .atomic = atomic };

	args.atomic.size = sizeof(args.atomic);
	args.atomic.len = flags & MCA_BTL_ATOMIC_FLAG_32BIT ? 4 : 8;
	/* It is awaited, or else it releases a lock that someone awaits. */
	args.atomic.flags = WEFT_BLOCKING;
	if (!atomic.kind || flags & MCA_BTL_ATOMIC_FLAG_FLOAT ||
	    address & (args.atomic.len - 1) || !remote)
		return OPAL_ERR_NOT_SUPPORTED;
	return start(ATOMIC, &args, address, remote, callback);
}

static int fetch_and_op(mca_btl_base_module_t *btl,
			struct mca_btl_base_endpoint_t *endpoint, void *local,
			uint64_t address, handle_t *local_handle,
			handle_t *remote, mca_btl_base_atomic_op_t op,
			uint64_t operand, int flags, int order,
			mca_btl_base_rdma_completion_fn_t function,
			void *context, void *data)
{
	struct weft_atomic_args atomic = { .old = local,
					   .kind = kind_of(op),
					   .operand = operand };

	(void)order;
	if (weft_btl_is_relock(&held, endpoint, address, op, operand) &&
	    local) {
		memset(local, 0, sizeof(operand));
		atomic.old = NULL;
	}
	return start_atomic(atomic, flags, address, remote,
			    CALLBACK(local, local_handle));
}

static int op_only(mca_btl_base_module_t *btl,
		   struct mca_btl_base_endpoint_t *endpoint, uint64_t address,
		   handle_t *remote, mca_btl_base_atomic_op_t op,
		   uint64_t operand, int flags, int order,
		   mca_btl_base_rdma_completion_fn_t function, void *context,
		   void *data)
{
	return fetch_and_op(btl, endpoint, NULL, address, NULL, remote, op,
			    operand, flags, order, function, context, data);
}

static int compare_and_swap(
	mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
	void *local, uint64_t address, handle_t *local_handle, handle_t *remote,
	uint64_t compare, uint64_t value, int flags, int order,
	mca_btl_base_rdma_completion_fn_t function, void *context, void *data)
{
	struct callback callback = CALLBACK(local, local_handle);

	(void)order;
	/*
	 * With no handle, 4.1 means memory that is mapped here. Other origins
	 * may hold no lock, so its fallback would not be atomic against them.
	 */
	if (!remote && !flags && !(address % sizeof(value))) {
		atomic_compare_exchange_strong(
			(_Atomic uint64_t *)(uintptr_t)address, &compare,
			value);
		memcpy(local, &compare, sizeof(compare));
		call_back(&callback);
		return OPAL_SUCCESS;
	}
	callback.copy =
		weft_btl_note_swap(&held, endpoint, address, compare, value);
	return start_atomic(
		(struct weft_atomic_args){ .old = local,
					   .kind = WEFT_ATOMIC_COMPARE_SWAP,
					   .operand = value,
					   .compare = compare },
		flags, address, remote, callback);
}

int weft_btl_access_init(mca_btl_base_module_t *module)
{
	/*
	 * GLOB says that our atomics mix with the processor's, so that a node's
	 * ranks need no weft between them. osc/rdma looks for it in both words.
	 */
	module->btl_flags = MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS |
			    MCA_BTL_FLAGS_ATOMIC_FOPS |
			    MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION |
			    MCA_BTL_ATOMIC_SUPPORTS_GLOB;
	module->btl_atomic_flags =
		MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND |
		MCA_BTL_ATOMIC_SUPPORTS_OR | MCA_BTL_ATOMIC_SUPPORTS_XOR |
		MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP |
		MCA_BTL_ATOMIC_SUPPORTS_32BIT | MCA_BTL_ATOMIC_SUPPORTS_GLOB;
	module->btl_put_limit = module->btl_get_limit = SIZE_MAX;
	/* Weft registers an origin's buffer itself, if that pays. */
	module->btl_put_local_registration_threshold = SIZE_MAX;
	module->btl_get_local_registration_threshold = SIZE_MAX;
	module->btl_put = put;
	module->btl_get = get;
	module->btl_atomic_op = op_only;
	module->btl_atomic_fop = fetch_and_op;
	module->btl_atomic_cswap = compare_and_swap;

	in_flight = 0;
	OBJ_CONSTRUCT(&accesses, opal_free_list_t);
	return opal_free_list_init(&accesses, sizeof(weft_btl_access_t),
				   sizeof(void *), OBJ_CLASS(weft_btl_access_t),
				   0, 0, 0, -1, 64, NULL, 0, NULL, NULL, NULL);
}

void weft_btl_access_fini(void)
{
	OBJ_DESTRUCT(&accesses);
}
