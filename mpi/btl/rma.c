// SPDX-License-Identifier: BSD-3-Clause
/* The BTL's RMA operations: puts, gets and atomics. */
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
 * osc/rdma issues one RMA operation for each contiguous block of a datatype,
 * and each holds about 450 bytes until its completion is dispatched. osc/rdma
 * calls progress only when the BTL refuses an operation, so without a limit one
 * MPI_Put could use any amount of memory.
 */
enum {
	MAX_IN_FLIGHT = 4096
};

typedef mca_btl_base_registration_handle_t handle_t;

/* osc/rdma's completion callback, and the arguments to call it with. */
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
} weft_btl_rma_t;

static OBJ_CLASS_INSTANCE(weft_btl_rma_t, opal_free_list_item_t, NULL, NULL);

static opal_free_list_t rma_pool;
static int32_t in_flight;
static _Thread_local struct weft_btl_lock last_lock;

/*
 * End the job, since osc/rdma ignores the status of most RMA operations. It
 * would go on with wrong data, or try for ever to take a lock at a dead peer.
 */
static _Noreturn void abort_job(const struct mca_btl_base_endpoint_t *endpoint,
				const char *why)
{
	const opal_process_name_t *name = &endpoint->proc->super.proc_name;
	char reason[600];

	snprintf(reason, sizeof(reason),
		 "an RMA operation on a window at rank %u of job %u failed "
		 "(%s); Open MPI cannot return that error, so the job ends",
		 name->vpid, name->jobid & 0xffff, why);
	weft_mpi_print_error(reason);
	ompi_rte_abort(1, NULL);
	abort();
}

static void run_callback(const struct callback *callback)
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
	weft_btl_rma_t *rma =
		(void *)((char *)op - offsetof(weft_btl_rma_t, op));

	if (completion->status)
		abort_job(rma->callback.endpoint,
			  strerror(-completion->status));
	if (rma->callback.copy)
		memcpy(rma->callback.copy, rma->callback.local,
		       sizeof(uint64_t));
	/* Before the callback, which may start another operation. */
	OPAL_THREAD_ADD_FETCH32(&in_flight, -1);
	run_callback(&rma->callback);
	opal_free_list_return(&rma_pool, &rma->item);
}

/*
 * All three structs begin with size, peer, key and offset, so start_rma() sets
 * those through @put whatever the kind.
 */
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

static inline int post_rma(enum kind kind, union args *args, void *context)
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

static inline int start_rma(enum kind kind, union args *args, uint64_t address,
			    const handle_t *remote, struct callback callback)
{
	struct mca_btl_base_endpoint_t *endpoint = callback.endpoint;
	weft_btl_rma_t *rma;
	int result;

	/*
	 * Atomics are exempt from the limit. They are few, and osc/rdma would
	 * retry a refused one, which the tracking in relock.h must see only
	 * once.
	 */
	if (kind != ATOMIC && in_flight >= MAX_IN_FLIGHT)
		return OPAL_ERR_OUT_OF_RESOURCE;
	rma = (void *)opal_free_list_get(&rma_pool);
	if (!rma)
		return OPAL_ERR_OUT_OF_RESOURCE;
	OPAL_THREAD_ADD_FETCH32(&in_flight, 1);
	rma->op.done = on_done;
	rma->callback = callback;
	args->put.peer = endpoint->peer;
	args->put.key = &remote->key;
	args->put.offset = address - remote->base;
	result = post_rma(kind, args, &rma->op);
	/*
	 * The endpoint has no valid peer handle: this is its first use, or the
	 * first since its job was disconnected.
	 */
	if (result == -ESTALE) {
		if (weft_mpi_peer(endpoint->proc, &args->put.peer))
			abort_job(endpoint, "it is out of reach");
		endpoint->peer = args->put.peer;
		result = post_rma(kind, args, &rma->op);
	}
	if (result < 0)
		abort_job(endpoint, weft_last_error());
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
	return start_rma(PUT, &args, address, remote,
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
	weft_btl_note_get(&last_lock, endpoint, address, len);
	return start_rma(GET, &args, address, remote,
			 CALLBACK(local, local_handle));
}

/* Return: zero if weft has no such operation. */
static uint64_t atomic_kind_of(mca_btl_base_atomic_op_t op)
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
 * osc/rdma issues atomics without checking which ones the BTL supports. On
 * OPAL_ERR_NOT_SUPPORTED it falls back to a get and a put under its own lock.
 */
static int start_atomic(struct weft_atomic_args atomic, int flags,
			uint64_t address, const handle_t *remote,
			struct callback callback)
{
	union args args = { .atomic = atomic };

	args.atomic.size = sizeof(args.atomic);
	args.atomic.len = flags & MCA_BTL_ATOMIC_FLAG_32BIT ? 4 : 8;
	/*
	 * Do not hold it back for coalescing: either the caller waits for it,
	 * or it releases a lock that another rank waits for.
	 */
	args.atomic.flags = WEFT_BLOCKING;
	if (!atomic.kind || flags & MCA_BTL_ATOMIC_FLAG_FLOAT ||
	    address & (args.atomic.len - 1) || !remote)
		return OPAL_ERR_NOT_SUPPORTED;
	return start_rma(ATOMIC, &args, address, remote, callback);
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
					   .kind = atomic_kind_of(op),
					   .operand = operand };

	(void)order;
	if (weft_btl_is_relock(&last_lock, endpoint, address, op, operand) &&
	    local) {
		memset(local, 0, sizeof(operand));
		atomic.old = NULL;
	}
	return start_atomic(atomic, flags, address, remote,
			    CALLBACK(local, local_handle));
}

static int atomic_op(mca_btl_base_module_t *btl,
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
	 * Open MPI 4.1 passes no remote handle when the target memory is mapped
	 * into this process. Do the swap with the CPU: osc/rdma's fallback
	 * takes a lock that other origins need not hold, so it would not be
	 * atomic against them.
	 */
	if (!remote && !flags && !(address % sizeof(value))) {
		atomic_compare_exchange_strong(
			(_Atomic uint64_t *)(uintptr_t)address, &compare,
			value);
		memcpy(local, &compare, sizeof(compare));
		run_callback(&callback);
		return OPAL_SUCCESS;
	}
	callback.copy = weft_btl_note_swap(&last_lock, endpoint, address,
					   compare, value);
	return start_atomic(
		(struct weft_atomic_args){ .old = local,
					   .kind = WEFT_ATOMIC_COMPARE_SWAP,
					   .operand = value,
					   .compare = compare },
		flags, address, remote, callback);
}

int weft_btl_rma_init(mca_btl_base_module_t *module)
{
	/*
	 * SUPPORTS_GLOB says that our atomics are coherent with the CPU's, so
	 * osc/rdma may use CPU atomics between the ranks of a node. It looks
	 * for that bit in both btl_flags and btl_atomic_flags.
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
	/*
	 * Never ask osc/rdma to register the local buffer. Weft does that
	 * itself when the transfer is long enough.
	 */
	module->btl_put_local_registration_threshold = SIZE_MAX;
	module->btl_get_local_registration_threshold = SIZE_MAX;
	module->btl_put = put;
	module->btl_get = get;
	module->btl_atomic_op = atomic_op;
	module->btl_atomic_fop = fetch_and_op;
	module->btl_atomic_cswap = compare_and_swap;

	in_flight = 0;
	OBJ_CONSTRUCT(&rma_pool, opal_free_list_t);
	return opal_free_list_init(&rma_pool, sizeof(weft_btl_rma_t),
				   sizeof(void *), OBJ_CLASS(weft_btl_rma_t), 0,
				   0, 0, -1, 64, NULL, 0, NULL, NULL, NULL);
}

void weft_btl_rma_fini(void)
{
	OBJ_DESTRUCT(&rma_pool);
}
