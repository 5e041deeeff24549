// SPDX-License-Identifier: BSD-3-Clause
/* Choosing paths. */
#include "net/route.h"

#include <errno.h>
#include <strings.h>

#include "net/worker.h"

#define UNUSABLE "not usable: "

static const struct weft_path *find_open(const struct weft_worker *worker,
					 enum weft_path_id id)
{
	for (unsigned int i = 0; i < worker->path_count; i++)
		if (worker->paths[i]->ops->id == id)
			return worker->paths[i];
	return NULL;
}

/* Return: why the open paths should reach the whole job, or NULL. */
static const char *covered(const struct weft_worker *worker, uint64_t flags)
{
	const struct weft_settings *settings = &worker->ctx.settings;

	if (find_open(worker, WEFT_PATH_VERBS))
		return "verbs has a port";
	if ((flags & WEFT_WORKER_ONE_NODE) &&
	    find_open(worker, WEFT_PATH_SHM) && !*settings->device)
		return "the job has one node";
	return NULL;
}

/*
 * Loading libfabric takes 0.3 s on some systems, which a spawn loop would pay
 * on every cycle. Return: why it is not needed, or NULL.
 */
static const char *ofi_needless(const struct weft_worker *worker,
				const struct weft_recipe *recipe,
				uint64_t flags)
{
	const struct weft_settings *settings = &worker->ctx.settings;

	if (*settings->ofi_provider || (recipe->ofi_nic && recipe->ofi_nic()))
		return NULL;
	return covered(worker, flags);
}

/* A verbs port beside Slingshot is for management, or emulated on top of it. */
static const char *verbs_needless(const struct weft_settings *settings,
				  const struct weft_recipe *recipe)
{
	if (*settings->device ||
	    (*settings->ofi_provider &&
	     strcasecmp(settings->ofi_provider, "cxi") != 0) ||
	    !recipe->ofi_nic || recipe->ofi_nic() != WEFT_OFI_SLINGSHOT)
		return NULL;
	return "this node has Slingshot, and the settings ask for no port";
}

/* Whether only tcp is left for other nodes, and nobody has asked for that. */
static bool tcp_follows(const struct weft_worker *worker,
			const struct weft_recipe *recipe, uint64_t flags)
{
	return !*worker->ctx.settings.ofi_provider &&
	       !(recipe->ofi_nic && recipe->ofi_nic()) &&
	       !covered(worker, flags);
}

static int open_one(struct weft_worker *worker, const struct weft_path_ops *ops,
		    struct weft_text *report)
{
	struct weft_context *ctx = &worker->ctx;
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
		/* Short of descriptors, libraries see no device. */
		shortage = weft_check_descriptors(WEFT_AMPLE_DESCRIPTORS);
		return shortage ? shortage : err;
	}
	path->counters = &ctx->counters[ops->id * WEFT_PER_PATH];
	worker->paths[worker->path_count++] = path;
	if (ops->list_facts)
		ops->list_facts(path, &WEFT_TEXT(worker->path_facts[ops->id]));
	return 0;
}

/* A path that was asked for must open; any other may be missing. */
static int judge_failure(struct weft_worker *worker, enum weft_path_id id,
			 int err, bool tcp_next)
{
	const struct weft_settings *settings = &worker->ctx.settings;
	const struct weft_log *log = &worker->ctx.log;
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

int weft_route_open(struct weft_worker *worker,
		    const struct weft_recipe *recipe, uint64_t flags)
{
	struct weft_settings *settings = &worker->ctx.settings;

	for (enum weft_path_id id = 0; id < WEFT_NPATHS; id++) {
		struct weft_text report = WEFT_TEXT(worker->path_reports[id]);
		const char *needless = NULL;
		int err;

		if (id && settings->paths && !(settings->paths & 1u << id))
			needless = "WEFT_PATHS leaves it out";
		else if (id == WEFT_PATH_VERBS && !settings->paths)
			needless = verbs_needless(settings, recipe);
		else if (id == WEFT_PATH_OFI && !settings->paths)
			needless = ofi_needless(worker, recipe, flags);
		if (needless) {
			weft_text_add(&report, "not needed: %s\n", needless);
			continue;
		}
		worker->ctx.covered =
			!settings->paths && covered(worker, flags);
		err = open_one(worker, recipe->paths[id], &report);
		if (err) {
			weft_text_add(&report, UNUSABLE "%s\n",
				      weft_last_error());
			err = judge_failure(worker, id, err,
					    tcp_follows(worker, recipe, flags));
		} else if (id >= WEFT_PATH_VERBS) {
			/* The first network path to find the device has it. */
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

struct weft_path *weft_route(const struct weft_worker *worker,
			     const struct weft_address *peer, unsigned int skip)
{
	if (peer->id == worker->ctx.id)
		return skip ? NULL : worker->paths[0];
	for (unsigned int i = 1; i < worker->path_count; i++) {
		struct weft_path *path = worker->paths[i];
		const struct weft_bytes section = peer->paths[path->ops->id];

		if (!(skip & 1u << path->ops->id) && section.len &&
		    path->ops->reaches(path, section))
			return path;
	}
	return NULL;
}

void weft_route_regret(struct weft_worker *worker,
		       const struct weft_address *peer)
{
	const struct weft_bytes section = peer->paths[WEFT_PATH_VERBS];
	const struct weft_path *verbs = find_open(worker, WEFT_PATH_VERBS);

	if (!verbs || !section.len || verbs->ops->reaches(verbs, section))
		return;
	weft_log(&worker->ctx.log,
		 worker->fell_back
			 ? WEFT_LOG_INFO
			 : weft_log_first(&worker->ctx.log, weft_last_error()),
		 "using ofi to reach %s, since verbs does not: %s", peer->name,
		 weft_last_error());
	worker->fell_back = true;
}

static void list_paths(struct weft_text *text,
		       const struct weft_address *address)
{
	const size_t start = text->len;

	for (enum weft_path_id id = 0; id < WEFT_NPATHS; id++)
		if (address->paths[id].len)
			weft_text_add(text, "%s%s",
				      text->len > start ? "," : "",
				      weft_path_names[id]);
	if (text->len == start)
		weft_text_add(text, "no path");
}

int weft_route_explain(const struct weft_worker *worker,
		       const struct weft_address *peer)
{
	char line[768];
	struct weft_text text = WEFT_TEXT(line);
	const char *no_ofi =
		strstr(worker->path_reports[WEFT_PATH_OFI], UNUSABLE);
	const char *remedy =
		"; give both sides a network path, as with WEFT_PATHS=shm,ofi";
	struct weft_address ours;

	weft_address_decode(
		(struct weft_bytes){ worker->address, worker->address_len },
		&ours);
	weft_text_add(&text, "no path leads to %s: we have ", peer->name);
	list_paths(&text, &ours);
	weft_text_add(&text, " and it has ");
	list_paths(&text, peer);
	for (unsigned int i = 1; i < worker->path_count; i++) {
		const struct weft_path *path = worker->paths[i];
		const struct weft_bytes section = peer->paths[path->ops->id];
		const bool is_ofi = path->ops->id == WEFT_PATH_OFI;

		/* A peer may lack ofi for want of a VNI, which ofi can tell. */
		if ((!section.len && !is_ofi) ||
		    path->ops->reaches(path, section))
			continue;
		weft_text_add(&text, "; on %s, %s", weft_path_name(path),
			      weft_last_error());
		if (is_ofi && section.len)
			remedy = "";
	}
	if (no_ofi)
		weft_text_add(&text, "; our ofi is %.*s",
			      (int)strcspn(no_ofi, "\n"), no_ofi);
	return weft_fail(-EHOSTUNREACH, "%s%s", line, no_ofi ? "" : remedy);
}
