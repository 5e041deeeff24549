// SPDX-License-Identifier: BSD-3-Clause
/*
 * The calls of weft.h for regions and RMA: check, take the guard, go to rma/.
 */
#include <inttypes.h>

#include "core/sized.h"
#include "net/rma/region.h"
#include "net/worker/post.h"

enum {
	ALL_RIGHTS = WEFT_REGION_GET | WEFT_REGION_PUT | WEFT_REGION_ATOMIC,
	KNOWN_FLAGS = WEFT_BLOCKING | WEFT_ACCESS_FENCE | WEFT_ACCESS_QUIET,
};

static int check_region(const struct weft_region_args *args)
{
	if (!args->rights || args->rights & ~(uint64_t)ALL_RIGHTS)
		return weft_fail(-EINVAL,
				 "a region cannot have rights %#" PRIx64
				 "; give one or more of WEFT_REGION_GET, "
				 "WEFT_REGION_PUT and WEFT_REGION_ATOMIC",
				 args->rights);
	if (args->len > UINTPTR_MAX - (uintptr_t)args->base)
		return weft_fail(-EINVAL,
				 "a region of %zu bytes at %p would end past "
				 "the last address",
				 args->len, args->base);
	return weft_buffer_check(args->base, args->len, NULL);
}

int weft_region_open(struct weft_worker *worker,
		     const struct weft_region_args *args, weft_region_t *region,
		     struct weft_key *key)
{
	struct weft_region_args known;
	int err = weft_sized_read(&known, sizeof(known), args);

	if (!err && (!region || !key))
		err = weft_fail_null(
			"the place for the region's handle or key");
	if (!err)
		err = check_region(&known);
	if (!err)
		err = weft_worker_enter(worker);
	if (err)
		return err;
	if (weft_worker_staging(worker, known.base, known.len, NULL))
		err = weft_fail(-EOPNOTSUPP,
				"a region cannot be in device memory; open it "
				"on host memory, or use messages");
	else
		err = weft_region_add(&worker->rma, &known, region, key);
	weft_worker_leave(worker);
	return err;
}

int weft_region_close(struct weft_worker *worker, weft_region_t region,
		      void *context)
{
	int result = weft_worker_enter(worker);

	if (result)
		return result;
	result = weft_region_remove(&worker->rma, region, context);
	weft_worker_leave(worker);
	return result;
}

/* Puts and atomics also come here, in the arguments of a get. */
static int start_request(struct weft_worker *worker,
			 const struct weft_get_args *args,
			 struct weft_rma_request *request)
{
	struct weft_key_fields key;
	int result = 0;

	if (args->flags & ~(uint64_t)KNOWN_FLAGS)
		return weft_fail(-EINVAL,
				 "an RMA operation cannot have flags %#" PRIx64,
				 args->flags);
	if (!args->key)
		return weft_fail(-EINVAL, "the key is NULL; get one from the "
					  "target's weft_region_open()");
	if (request->type != WEFT_RECORD_ATOMIC && (args->layout || !args->buf))
		result = weft_buffer_check(args->buf, args->len, args->layout);
	if (!result)
		result = weft_worker_enter(worker);
	if (result)
		return result;
	memcpy(&key, args->key, sizeof(key));
	request->region = key.index;
	request->place = (struct weft_place){ { key.secret[0], key.secret[1] },
					      args->offset };
	result = weft_rma_start(&worker->rma, args, request,
				weft_worker_staging(worker, args->buf,
						    args->len, args->layout));
	weft_worker_leave_posted(worker, args->flags);
	return result;
}

/* weft_sized_read(), at less cost if the caller has this release's struct. */
static inline int read_args(void *to, size_t size, const void *from)
{
	if (weft_unlikely(!from || *(const size_t *)from != size))
		return weft_sized_read(to, size, from);
	memcpy(to, from, size);
	return 0;
}

_Static_assert(sizeof(struct weft_put_args) == sizeof(struct weft_get_args),
	       "the two differ only in a const");

static int put_or_get(struct weft_worker *worker, const void *args,
		      uint8_t type)
{
	struct weft_rma_request request = { .type = type };
	struct weft_get_args known;
	const int err = read_args(&known, sizeof(known), args);

	return err ? err : start_request(worker, &known, &request);
}

int weft_put(struct weft_worker *worker, const struct weft_put_args *args)
{
	return put_or_get(worker, args, WEFT_RECORD_PUT);
}

int weft_get(struct weft_worker *worker, const struct weft_get_args *args)
{
	return put_or_get(worker, args, WEFT_RECORD_GET);
}

int weft_atomic(struct weft_worker *worker, const struct weft_atomic_args *args)
{
	struct weft_rma_request request = { .type = WEFT_RECORD_ATOMIC };
	struct weft_atomic_args known;
	const int err = read_args(&known, sizeof(known), args);

	if (err)
		return err;
	if (known.len != 4 && known.len != 8)
		return weft_fail(-EINVAL,
				 "an atomic's len is %zu; it must be 4 or 8",
				 known.len);
	if (!weft_atomic_kind_known(known.kind))
		return weft_fail(-EINVAL,
				 "an atomic's kind is %" PRIu64 "; it must be "
				 "one of WEFT_ATOMIC_*",
				 known.kind);
	request.flags =
		(uint8_t)known.kind | (known.len == 4 ? WEFT_ATOMIC_NARROW : 0);
	request.operands =
		(struct weft_operands){ known.operand, known.compare };
	return start_request(worker,
			     &(struct weft_get_args){
				     .peer = known.peer,
				     .key = known.key,
				     .offset = known.offset,
				     .flags = known.flags,
				     .buf = known.old,
				     .len = known.len,
				     .context = known.context,
			     },
			     &request);
}

int weft_flush(struct weft_worker *worker, const struct weft_flush_args *args)
{
	struct weft_flush_args known;
	int result = read_args(&known, sizeof(known), args);

	if (!result && known.flags & ~(uint64_t)WEFT_BLOCKING)
		result = weft_fail(-EINVAL,
				   "a flush cannot have flags %#" PRIx64,
				   known.flags);
	if (!result)
		result = weft_worker_enter(worker);
	if (result)
		return result;
	result = weft_rma_flush(&worker->rma, &known);
	weft_worker_leave_posted(worker, known.flags);
	return result;
}
