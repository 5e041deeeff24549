// SPDX-License-Identifier: BSD-3-Clause
/* Opening, finding and closing regions. */
#include "net/region.h"

#include <errno.h>
#include <inttypes.h>

#include "core/sized.h"
#include "net/stage.h"
#include "net/worker.h"

enum {
	ALL_RIGHTS = WEFT_REGION_GET | WEFT_REGION_PUT | WEFT_REGION_ATOMIC
};

struct weft_exposure *weft_exposure_find(const struct weft_worker *worker,
					 uint32_t index,
					 const uint64_t secret[2])
{
	struct weft_exposure *exposure =
		index < worker->exposures.capacity
			? weft_pool_at(&worker->exposures, index)
			: NULL;

	if (!exposure || exposure->close)
		return NULL;
	/* One test of both halves, so that timing gives neither away. */
	if ((exposure->secret[0] ^ secret[0]) |
	    (exposure->secret[1] ^ secret[1]))
		return NULL;
	return exposure;
}

void weft_exposure_put(struct weft_worker *worker,
		       struct weft_exposure *exposure)
{
	if (--exposure->users || !exposure->close)
		return;
	weft_op_finish(worker, exposure->close, 0);
	weft_pool_put(&worker->exposures, &exposure->slot);
}

static int check(const struct weft_region_args *args)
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

static int expose(struct weft_worker *worker,
		  const struct weft_region_args *args, weft_region_t *region,
		  struct weft_key *key)
{
	struct weft_exposure *exposure;
	struct weft_key_fields fields;

	if (weft_on_device(worker, args->base, args->len, NULL))
		return weft_fail(-EOPNOTSUPP,
				 "a region cannot be in device memory; open it "
				 "on host memory, or use messages");
	if (worker->phase != WEFT_RUNNING)
		return weft_worker_refuse();
	exposure = weft_pool_get(&worker->exposures);
	if (!exposure)
		return weft_fail_memory();
	*exposure = (struct weft_exposure){
		.slot = exposure->slot,
		.base = args->base,
		.len = args->len,
		.rights = args->rights,
	};
	worker->ctx.env->random(exposure->secret, sizeof(exposure->secret));

	memset(&fields, 0, sizeof(fields));
	memcpy(fields.secret, exposure->secret, sizeof(fields.secret));
	fields.index = (uint32_t)exposure->slot.id;
	memset(key, 0, sizeof(*key));
	memcpy(key, &fields, sizeof(fields));
	*region = exposure->slot.id;
	return 0;
}

int weft_region_open(struct weft_worker *worker,
		     const struct weft_region_args *args, weft_region_t *region,
		     struct weft_key *key)
{
	struct weft_region_args known;
	int err = weft_sized_read(&known, sizeof(known), args);

	if (!err)
		err = check(&known);
	if (!err)
		err = weft_worker_enter(worker);
	if (err)
		return err;
	err = expose(worker, &known, region, key);
	weft_worker_leave(worker);
	return err;
}

static int conceal(struct weft_worker *worker, weft_region_t region,
		   void *context)
{
	struct weft_exposure *exposure =
		weft_pool_find(&worker->exposures, region);

	if (!exposure || exposure->close)
		return weft_fail(
			-ESTALE,
			"region handle %#" PRIx64 " is not open; get "
			"one from weft_region_open(), and close it once",
			region);
	if (!exposure->users) {
		weft_pool_put(&worker->exposures, &exposure->slot);
		return WEFT_DONE;
	}
	exposure->close = weft_op_new(worker, NULL, 0, context);
	if (!exposure->close)
		return weft_fail_memory();
	exposure->close->flags = 0;
	exposure->close->state = WEFT_OP_CLOSING;
	return WEFT_PENDING;
}

int weft_region_close(struct weft_worker *worker, weft_region_t region,
		      void *context)
{
	int result = weft_worker_enter(worker);

	if (result)
		return result;
	result = conceal(worker, region, context);
	weft_worker_leave(worker);
	return result;
}
