// SPDX-License-Identifier: BSD-3-Clause
/* Running neighbour look-ups off the guard. */
#include "ibv/resolver.h"

#include <errno.h>

static void *run_lookup(void *arg)
{
	struct weft_lookup *lookup = arg;

	lookup->err = lookup->run(lookup);
	atomic_store(&lookup->ended, true);
	weft_eventfd_signal(lookup->resolver->event_fd);
	return NULL;
}

static struct weft_lookup *first_on(const struct weft_list *list)
{
	return weft_list_first(struct weft_lookup, list, node);
}

static void start_waiting(struct weft_resolver *resolver)
{
	struct weft_lookup *lookup;

	while (resolver->running_count < WEFT_RESOLVER_THREADS &&
	       (lookup = first_on(&resolver->waiting))) {
		weft_list_remove(&lookup->node);
		if (weft_brief_thread_start(&lookup->thread, "weft-resolve",
					    run_lookup, lookup)) {
			lookup->done(lookup, EAGAIN);
			continue;
		}
		weft_list_append(&resolver->running, &lookup->node);
		resolver->running_count++;
	}
}

static void finish(struct weft_lookup *lookup)
{
	weft_brief_thread_join(&lookup->thread);
	weft_list_remove(&lookup->node);
	lookup->resolver->running_count--;
	lookup->done(lookup, lookup->err);
}

static void on_ended(struct weft_watch *watch)
{
	struct weft_resolver *resolver =
		weft_container(watch, struct weft_resolver, watch);

	weft_eventfd_drain(resolver->event_fd);
	weft_list_for_each_entry(struct weft_lookup, lookup, &resolver->running,
				 node)
		if (atomic_load(&lookup->ended))
			finish(lookup);
	start_waiting(resolver);
}

static void stop(void *arg)
{
	struct weft_resolver *resolver = arg;
	struct weft_lookup *lookup;

	while ((lookup = first_on(&resolver->waiting))) {
		weft_list_remove(&lookup->node);
		lookup->done(lookup, ECANCELED);
	}
	while ((lookup = first_on(&resolver->running)))
		finish(lookup);
	resolver->uses_threads = false;
}

int weft_resolver_start(struct weft_resolver *resolver,
			struct weft_watcher *watcher, struct weft_undo *undo)
{
	const int err = weft_eventfd_open(&resolver->event_fd, undo);

	if (err)
		return err;
	weft_list_init(&resolver->running);
	weft_list_init(&resolver->waiting);
	weft_undo_push(undo, stop, resolver);
	resolver->uses_threads = true;
	resolver->watch.ready = on_ended;
	return weft_watch_control(watcher, resolver->event_fd,
				  &resolver->watch);
}

void weft_resolver_submit(struct weft_resolver *resolver,
			  struct weft_lookup *lookup)
{
	if (!resolver->uses_threads) {
		lookup->done(lookup, lookup->run(lookup));
		return;
	}
	lookup->resolver = resolver;
	atomic_store(&lookup->ended, false);
	weft_list_append(&resolver->waiting, &lookup->node);
	start_waiting(resolver);
}
