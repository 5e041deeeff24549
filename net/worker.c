// SPDX-License-Identifier: BSD-3-Clause
/* Opening and closing a worker. */
#include "net/worker.h"

#include <stdio.h>
#include <unistd.h>

#include "core/sized.h"
#include "net/region.h"
#include "net/route.h"

enum {
	CLOSE_TIMEOUT_MS = 5000,
	FORK_TRIES = 100,
	FORK_PAUSE_US = 1000,
};

const char *weft_version(void)
{
	return PACKAGE_VERSION;
}

int weft_worker_lock(struct weft_worker *worker)
{
	const int err = weft_guard_lock(&worker->guard);

	if (err) {
		/* This thread holds the guard further up, so it may count. */
		worker->ctx.counters[WEFT_COUNTER_NESTED] += err == -EDEADLK;
		return err;
	}
	weft_bump(&worker->calls);
	if (worker->dormant) {
		worker->dormant = false;
		weft_service_kick(&worker->service);
	}
	return 0;
}

int weft_worker_refuse(void)
{
	return weft_fail(-ESHUTDOWN, "the worker has been shut down");
}

static void set_name(struct weft_log *log, const char *name)
{
	char host[256] = "";

	gethostname(host, sizeof(host) - 1);
	host[strcspn(host, ".")] = '\0';
	snprintf(log->name, sizeof(log->name), "%.28s (%.32s:%d)",
		 name ? name : "worker", host, (int)getpid());
}

static void free_peers(void *arg)
{
	struct weft_worker *worker = arg;

	for (uint32_t i = 0; i < worker->peers.capacity; i++) {
		struct weft_peer *peer = weft_pool_at(&worker->peers, i);

		if (peer)
			weft_peer_free(worker, peer);
	}
}

static int start_protocol(struct weft_worker *worker)
{
	struct weft_context *ctx = &worker->ctx;
	const int err = weft_match_init(&worker->match, ctx->env);

	if (err)
		return err;
	weft_undo_push(&ctx->undo, weft_match_destroy, &worker->match);
	weft_pool_init(&worker->ops, ctx->env, sizeof(struct weft_op));
	weft_undo_push(&ctx->undo, weft_pool_destroy, &worker->ops);
	weft_pool_init(&worker->peers, ctx->env, sizeof(struct weft_peer));
	weft_undo_push(&ctx->undo, weft_pool_destroy, &worker->peers);
	weft_pool_init(&worker->exposures, ctx->env,
		       sizeof(struct weft_exposure));
	weft_undo_push(&ctx->undo, weft_pool_destroy, &worker->exposures);
	weft_map_init(&worker->peers_by_id, ctx->env);
	weft_undo_push(&ctx->undo, weft_map_destroy, &worker->peers_by_id);
	weft_undo_push(&ctx->undo, free_peers, worker);

	weft_list_init(&worker->completions);
	weft_list_init(&worker->busy);
	weft_list_init(&worker->claimed);
	weft_list_init(&worker->stalled);
	weft_list_init(&worker->timed);
	weft_list_init(&worker->flow.holding);
	worker->flow.budget = ctx->settings.unexpected_limit;
	worker->flow.starved_since = WEFT_NEVER;
	weft_undo_push(&ctx->undo, weft_flow_discard, worker);

	ctx->id = weft_random64(ctx->env);
	ctx->env->random(worker->secret, sizeof(worker->secret));
	worker->cm = (struct weft_cm_context){
		.id = ctx->id,
		.timeout = ctx->settings.connect_timeout,
		.jitter = ctx->id,
	};
	weft_progress_init(worker);
	weft_housekeeping_init(worker);
	return 0;
}

static void poison(struct weft_fork_hook *hook)
{
	weft_guard_poison(
		&weft_container(hook, struct weft_worker, fork_hook)->guard);
}

/*
 * Give the child the pages of idle registrations. The guard's holder may be
 * this thread, or waiting for the fork to end, so the wait is bounded.
 */
static void uncover_pages(struct weft_fork_hook *hook)
{
	struct weft_worker *worker =
		weft_container(hook, struct weft_worker, fork_hook);

	if (!worker->opened || !worker->ctx.hides_pages)
		return;
	for (int tries = 1; !weft_guard_try(&worker->guard); tries++) {
		if (tries == FORK_TRIES)
			return;
		usleep(FORK_PAUSE_US);
	}
	for (unsigned int i = 0; i < worker->path_count; i++)
		if (worker->paths[i]->cache)
			weft_cache_shed(worker->paths[i]->cache);
	weft_guard_leave(&worker->guard);
}

static int start_descriptors(struct weft_worker *worker)
{
	struct weft_context *ctx = &worker->ctx;

	worker->fork_hook.before = uncover_pages;
	worker->fork_hook.in_child = poison;
	weft_fork_hook_add(&worker->fork_hook);
	weft_undo_push(&ctx->undo, weft_fork_hook_remove, &worker->fork_hook);
	return weft_watcher_open(&ctx->watcher, &ctx->undo);
}

static void write_address(struct weft_worker *worker)
{
	struct weft_address address = { .id = worker->ctx.id };

	memcpy(address.secret, worker->secret, sizeof(address.secret));
	memcpy(address.name, worker->ctx.log.name, sizeof(address.name));
	for (unsigned int i = 0; i < worker->path_count; i++)
		address.paths[worker->paths[i]->ops->id] =
			worker->paths[i]->address;
	worker->address_len = weft_address_encode(&address, worker->address);
}

static int start(struct weft_worker *worker, const struct weft_recipe *recipe,
		 const struct weft_worker_options *options)
{
	struct weft_context *ctx = &worker->ctx;
	int err = weft_settings_load(&ctx->settings, options->settings);

	if (err)
		return err;
	ctx->log.level = (enum weft_log_level)ctx->settings.log;
	set_name(&ctx->log, options->name);
	if (options->folder &&
	    strlen(options->folder) < sizeof(ctx->log.folder))
		memcpy(ctx->log.folder, options->folder,
		       strlen(options->folder));
	err = weft_stage_open(worker, recipe->gpu);
	if (!err)
		err = start_protocol(worker);
	if (!err && !recipe->threadless)
		err = start_descriptors(worker);
	if (err)
		return err;

	worker->undo_before_paths = ctx->undo.depth;
	err = weft_route_open(worker, recipe, options->flags);
	if (err)
		return err;
	write_address(worker);
	if (recipe->threadless)
		return 0;
	err = weft_status_open(worker);
	return err ? err : weft_background_start(worker);
}

static void destroy(struct weft_worker *worker)
{
	weft_undo_to(&worker->ctx.undo, 0);
	worker->ctx.env->free(worker);
}

int weft_worker_create(const struct weft_recipe *recipe,
		       const struct weft_worker_options *options,
		       struct weft_worker **out)
{
	struct weft_worker_options known = { 0 };
	struct weft_worker *worker;
	int err = options ? weft_sized_read(&known, sizeof(known), options) : 0;

	if (err)
		return err;
	if (known.flags &
	    ~(uint64_t)(WEFT_WORKER_ONE_NODE | WEFT_WORKER_REPORTS_UNMAPS))
		return weft_fail(-EINVAL, "a worker cannot have flags %#x",
				 (unsigned int)known.flags);
	worker = weft_zalloc(recipe->env, sizeof(*worker));
	if (!worker)
		return weft_fail_memory();
	worker->ctx.env = recipe->env;
	worker->threadless = recipe->threadless;
	worker->ctx.reports_unmaps = known.flags & WEFT_WORKER_REPORTS_UNMAPS;
	err = start(worker, recipe, &known);
	if (err) {
		destroy(worker);
		return err;
	}
	worker->opened = true;
	*out = worker;
	return 0;
}

/* Loading libfabric changes the environment, which every open reads. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static void reset_opening(void)
{
	opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_opening);
}

int weft_worker_open(const struct weft_worker_options *options,
		     struct weft_worker **worker)
{
	static const struct weft_recipe recipe = {
		.env = &weft_system_env,
		.gpu = weft_gpu_native,
		.paths[WEFT_PATH_SELF] = &weft_self_ops,
		.paths[WEFT_PATH_SHM] = &weft_shm_ops,
#ifdef HAVE_VERBS
		.paths[WEFT_PATH_VERBS] = &weft_verbs_ops,
#endif
#ifdef HAVE_OFI
		.paths[WEFT_PATH_OFI] = &weft_ofi_ops,
		.ofi_nic = weft_ofi_find_nic,
#endif
	};
	int err = weft_system_check();

	if (err)
		return err;
	pthread_mutex_lock(&opening);
	err = weft_worker_create(&recipe, options, worker);
	pthread_mutex_unlock(&opening);
	return err;
}

void weft_worker_close(struct weft_worker *worker)
{
	int err;

	if (!worker)
		return;
	err = weft_worker_shutdown(worker, CLOSE_TIMEOUT_MS);
	/* In a forked child, all that the worker holds is the parent's. */
	if (err == -ECHILD || err == -EDEADLK)
		return;
	if (err)
		weft_log(&worker->ctx.log, WEFT_LOG_WARN, "%s",
			 weft_last_error());
	weft_report_counters(worker);
	destroy(worker);
}

int weft_worker_address(struct weft_worker *worker, const void **address,
			size_t *len)
{
	const int err = weft_worker_enter(worker);

	if (err)
		return err;
	*address = worker->address;
	*len = worker->address_len;
	weft_worker_leave(worker);
	return 0;
}

int weft_on_gpu(struct weft_worker *worker, const void *address)
{
	int result = weft_worker_enter(worker);

	if (result)
		return result;
	result = weft_on_device(worker, address, 1, NULL);
	weft_worker_leave(worker);
	return result;
}
