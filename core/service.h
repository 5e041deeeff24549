/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The service thread and its private libevent base. Callbacks do no more than
 * post to the progress queue; the owner acts between passes of the loop.
 */
#ifndef WEFT_CORE_SERVICE_H
#define WEFT_CORE_SERVICE_H

#include <pthread.h>
#include <stdatomic.h>

#include "core/queue.h"
#include "core/watch.h"

/* Why the loop has woken. With none of these, it was a data set or time. */
enum {
	WEFT_WOKEN_BY_CONTROL = 1 << 0,
	WEFT_WOKEN_BY_ALARM = 1 << 1,
	WEFT_WOKEN_BY_KICK = 1 << 2,
};

/* What the next pass sleeps on, besides the control set and the alarm. */
struct weft_service_plan {
	uint64_t timeout; /* or WEFT_NEVER */
	bool watch_data;
	bool watch_deaf;
};

struct weft_service {
	/* Set by the owner before the start. */
	struct weft_service_plan (*between_passes)(struct weft_service *service,
						   unsigned int causes);
	struct weft_queue *queue;
	struct weft_task *on_control;
	const struct weft_watcher *watcher;

	pthread_t thread;
	bool running;
	atomic_bool stopping;
	int wake_fd;
	unsigned int causes;
	struct event_base *base;
	struct event *kick;
	struct event *control;
	struct event *data;
	struct event *deaf;
	struct event *alarm;
	struct event *timer;
};

int weft_service_start(struct weft_service *service, struct weft_undo *undo);

/* Stop and join the thread. May be called before the undo stack calls it. */
void weft_service_stop(void *service);

/* End the current pass, from any thread. */
static inline void weft_service_kick(const struct weft_service *service)
{
	weft_eventfd_signal(service->wake_fd);
}

#endif
