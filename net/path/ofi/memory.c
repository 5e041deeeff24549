// SPDX-License-Identifier: BSD-3-Clause
/* Registering memory, in whichever modes the provider asks for. */
#include "net/path/ofi/ofi.h"

enum {
	KEY_ATTEMPTS = 8,
	/* cxi has special kinds of key below this. */
	LOWEST_KEY = 256,
};

static bool has_mode(const struct weft_ofi *ofi, int mr_mode)
{
	return ofi->info->domain_attr->mr_mode & mr_mode;
}

/* Random, so that a key tells nothing about the next. */
static uint64_t invent_key(const struct weft_ofi *ofi)
{
	const size_t bytes = weft_min(ofi->info->domain_attr->mr_key_size, 8);

	if (has_mode(ofi, FI_MR_PROV_KEY) || !bytes)
		return 0;
	return weft_random64(ofi->path.host->env) >> (64 - 8 * bytes) |
	       LOWEST_KEY;
}

/* The key is valid only after the bind and the enable. */
static int register_memory(struct weft_ofi *ofi, const void *start, size_t len,
			   uint64_t access, struct fid_mr **out)
{
	struct fid_mr *mr = NULL;
	int err = -FI_ENOKEY;

	for (int i = 0; i < KEY_ATTEMPTS && err == -FI_ENOKEY; i++)
		err = fi_mr_reg(ofi->domain, start, len, access, 0,
				invent_key(ofi), 0, &mr, NULL);
	if (err)
		return err;
	if (has_mode(ofi, FI_MR_ENDPOINT)) {
		err = fi_mr_bind(mr, &ofi->ep->fid, 0);
		if (!err)
			err = fi_mr_enable(mr);
	}
	if (err)
		fi_close(&mr->fid);
	else
		*out = mr;
	return err;
}

/* rxm hides its need for a descriptor, and cxi ignores one. */
static bool registers_sinks(const struct weft_ofi *ofi)
{
	return has_mode(ofi, FI_MR_LOCAL) || (has_mode(ofi, FI_MR_ALLOCATED) &&
					      !has_mode(ofi, FI_MR_ENDPOINT));
}

static int pin(struct weft_cache *cache, struct weft_region *region)
{
	struct weft_ofi *ofi = weft_container(cache, struct weft_ofi, cache);
	const bool source = region->access == WEFT_ACCESS_SOURCE;
	/* For writing where we can: see the verbs path for why. */
	const uint64_t access = FI_READ | (source ? FI_REMOTE_READ : 0);
	const void *start = (const void *)region->range.start;
	const size_t len = region->range.end - region->range.start;
	struct fid_mr *mr;
	int err;

	if (!source && !registers_sinks(ofi))
		return 0;
	err = register_memory(ofi, start, len, access, &mr);
	if (err && source && err != -FI_ENOMEM && err != -FI_ENOSPC)
		err = register_memory(ofi, start, len, FI_REMOTE_READ, &mr);
	if (err)
		return err;
	region->handle = mr;
	region->key = fi_mr_key(mr);
	region->origin =
		has_mode(ofi, FI_MR_VIRT_ADDR) ? 0 : region->range.start;
	return 0;
}

/* Only a shutdown gives up on reads. Their regions close with the endpoint. */
static void close_unless_in_use(const struct weft_ofi *ofi, struct fid_mr *mr)
{
	if (!mr)
		return;
	for (size_t i = 0; i < WEFT_OFI_READS; i++)
		if (ofi->ops[WEFT_OFI_SENDS + i].sink == mr)
			return;
	fi_close(&mr->fid);
}

static void unpin(struct weft_region *region)
{
	close_unless_in_use(
		weft_container(region->cache, struct weft_ofi, cache),
		region->handle);
}

int weft_ofi_start_memory(struct weft_ofi *ofi)
{
	const size_t limit = ofi->path.host->settings.cache_limit;
	int err = 0;

	if (has_mode(ofi, FI_MR_LOCAL))
		err = register_memory(ofi, ofi->pages.base, ofi->pages.size,
				      FI_SEND | FI_RECV, &ofi->buffers);
	if (err)
		return err;
	ofi->desc = ofi->buffers ? fi_mr_desc(ofi->buffers) : NULL;
	ofi->cache.pin = pin;
	ofi->cache.unpin = unpin;
	/* A registration that pins nothing is not worth keeping. */
	weft_path_start_cache(&ofi->path, &ofi->cache,
			      has_mode(ofi, FI_MR_ALLOCATED) ? limit : 0);
	return 0;
}

static void close_used_regions(struct weft_ofi *ofi)
{
	for (size_t i = 0; i < WEFT_COUNT(ofi->ops); i++) {
		struct fid_mr *sink = ofi->ops[i].sink;

		ofi->ops[i].sink = NULL;
		close_unless_in_use(ofi, sink);
	}
	close_unless_in_use(ofi, ofi->buffers);
}

/* A region outlives its operations, unless the endpoint must outlive it. */
void weft_ofi_close_endpoint(struct weft_ofi *ofi)
{
	if (has_mode(ofi, FI_MR_ENDPOINT))
		close_used_regions(ofi);
	fi_close(&ofi->ep->fid);
	ofi->ep = NULL;
	if (!has_mode(ofi, FI_MR_ENDPOINT))
		close_used_regions(ofi);
}
