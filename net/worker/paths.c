// SPDX-License-Identifier: BSD-3-Clause
/* Which paths a worker opens, and what it does when one fails to open. */
#include <strings.h>

#include "net/conn/route.h"
#include "net/worker/worker.h"

static bool is_left_out(const struct weft_settings *settings,
			enum weft_path_id id)
{
	return settings->barred_paths & 1u << id ||
	       (settings->paths && !(settings->paths & 1u << id));
}

/* Whether every peer is on this node, and shm is there to reach it. */
static bool shm_suffices(const struct weft_worker *worker, uint64_t flags)
{
	return (flags & WEFT_WORKER_ONE_NODE) &&
	       weft_route_find(&worker->transport, WEFT_PATH_SHM) &&
	       !*worker->transport.ctx.settings.device;
}

static bool has_verbs(const struct weft_worker *worker)
{
	return weft_route_find(&worker->transport, WEFT_PATH_VERBS);
}

static bool has_ofi_nic(const struct weft_platform *platform)
{
	return platform->ofi_nic && platform->ofi_nic();
}

/*
 * Loading libfabric takes 0.3 s on some systems, which a spawn loop would pay
 * on every cycle. Return: why it is not needed, or NULL.
 */
static const char *why_skip_ofi(const struct weft_worker *worker,
				const struct weft_platform *platform,
				uint64_t flags)
{
	if (*worker->transport.ctx.settings.ofi_provider)
		return NULL;
	if (shm_suffices(worker, flags))
		return "the job has one node";
	if (has_verbs(worker) && !has_ofi_nic(platform))
		return "verbs has a port";
	return NULL;
}

/*
 * On a node with Slingshot, a verbs port is for management or is Soft-RoCE on
 * top of that NIC. Return: why verbs is not needed, or NULL.
 */
static const char *why_skip_verbs(const struct weft_settings *settings,
				  const struct weft_platform *platform)
{
	if (*settings->device || is_left_out(settings, WEFT_PATH_OFI) ||
	    (*settings->ofi_provider &&
	     strcasecmp(settings->ofi_provider, "cxi") != 0) ||
	    !platform->ofi_nic || platform->ofi_nic() != WEFT_OFI_SLINGSHOT)
		return NULL;
	return "this node has Slingshot, and the settings ask for no port";
}

/* Whether only tcp is left for other nodes, and nobody has asked for that. */
static bool tcp_follows(const struct weft_worker *worker,
			const struct weft_platform *platform, uint64_t flags)
{
	const struct weft_settings *settings = &worker->transport.ctx.settings;

	return !*settings->ofi_provider &&
	       !is_left_out(settings, WEFT_PATH_OFI) &&
	       !has_ofi_nic(platform) && !why_skip_ofi(worker, platform, flags);
}

static int open_path(struct weft_worker *worker,
		     const struct weft_path_ops *ops, struct weft_text *report)
{
	struct weft_context *ctx = &worker->transport.ctx;
	const size_t depth = ctx->undo.depth;
	struct weft_path *path;
	int err;

	if (!ops)
		return weft_fail(-ENODEV,
				 "this weft was built without it; install the "
				 "library's headers and build again");
	err = ops->open(ctx, report, &path);
	if (err) {
		int shortage;

		weft_undo_to(&ctx->undo, depth);
		/* Out of descriptors, libraries report "no device". */
		shortage = weft_check_descriptors(WEFT_AMPLE_DESCRIPTORS);
		return shortage ? shortage : err;
	}
	weft_list_init(&path->engaged);
	/* Nobody would send what a caller leaves behind. */
	path->coalesces &= ctx->settings.background != 0;
	path->counters = &ctx->counters[ops->id * WEFT_PER_PATH];
	worker->transport.paths[worker->transport.path_count++] = path;
	if (ops->list_facts)
		ops->list_facts(path, &WEFT_TEXT(worker->path_facts[ops->id]));
	return 0;
}

/*
 * Return: an error if the settings ask for this path, else 0 after a log line.
 */
static int handle_open_failure(struct weft_worker *worker, enum weft_path_id id,
			       int err, bool tcp_next)
{
	const struct weft_settings *settings = &worker->transport.ctx.settings;
	const struct weft_log *log = &worker->transport.ctx.log;
	const char *name = weft_path_names[id];

	if (settings->paths || id == WEFT_PATH_SELF)
		return weft_fail(err,
				 "cannot use %s, which WEFT_PATHS asks for: %s",
				 name, weft_last_error());
	if ((id == WEFT_PATH_OFI && *settings->ofi_provider) ||
	    (id == WEFT_PATH_VERBS && err == -EADDRNOTAVAIL))
		return weft_fail(err, "cannot use %s: %s", name,
				 weft_last_error());
	if (id == WEFT_PATH_VERBS && err == -ENETDOWN) {
		weft_log(log,
			 tcp_next ? weft_log_first(log, weft_last_error())
				  : WEFT_LOG_INFO,
			 "going on without verbs%s: %s; WEFT_PATHS=shm,verbs "
			 "makes this an error",
			 tcp_next ? ", so other nodes may be reached by tcp"
				  : "",
			 weft_last_error());
		return 0;
	}
	if (err != -ENODEV)
		weft_log(log, weft_log_first(log, weft_last_error()),
			 "going on without %s: %s", name, weft_last_error());
	return 0;
}

int weft_worker_open_paths(struct weft_worker *worker,
			   const struct weft_platform *platform, uint64_t flags)
{
	struct weft_settings *settings = &worker->transport.ctx.settings;

	for (enum weft_path_id id = 0; id < WEFT_NPATHS; id++) {
		struct weft_text report = WEFT_TEXT(worker->path_reports[id]);
		const char *why_skip = NULL;
		int err;

		if (id && is_left_out(settings, id))
			why_skip = "WEFT_PATHS leaves it out";
		else if (id == WEFT_PATH_VERBS && !settings->paths)
			why_skip = why_skip_verbs(settings, platform);
		else if (id == WEFT_PATH_OFI && !settings->paths)
			why_skip = why_skip_ofi(worker, platform, flags);
		if (why_skip) {
			weft_text_add(&report, "not needed: %s\n", why_skip);
			continue;
		}
		worker->transport.ctx.job_reachable =
			!settings->paths && has_verbs(worker);
		err = open_path(worker, platform->paths[id], &report);
		if (err) {
			if (id == WEFT_PATH_OFI)
				worker->transport.ofi_failure =
					report.data + report.len;
			weft_text_add(&report, "not usable: %s\n",
				      weft_last_error());
			err = handle_open_failure(
				worker, id, err,
				tcp_follows(worker, platform, flags));
		} else if (id >= WEFT_PATH_VERBS) {
			/*
			 * WEFT_DEVICE is for the first path that opens with it.
			 */
			*settings->device = '\0';
		}
		if (err)
			return err;
	}
	if (*settings->device && !settings->paths)
		return weft_fail(-ENODEV,
				 "WEFT_DEVICE=%s names no usable verbs port or "
				 "libfabric domain; unset it, or pick one from "
				 "weft-info",
				 settings->device);
	return 0;
}
