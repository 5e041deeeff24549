// SPDX-License-Identifier: BSD-3-Clause
/* The service thread. */
#include "core/service.h"

#include <errno.h>
#include <event2/event.h>

#include "core/fork.h"
#include "core/log.h"
#include "core/thread.h"

/* epoll, timerfd and the signal pipe */
enum {
	LIBEVENT_FDS = 4
};

/* Each event ends the pass of the loop, after which between_passes() runs. */
static void on_event(evutil_socket_t fd, short what, void *arg)
{
	struct weft_service *service = arg;

	(void)what;
	if (fd == service->watcher->control_fd) {
		service->causes |= WEFT_WOKEN_BY_CONTROL;
		weft_queue_post(service->queue, service->on_control);
	} else if (fd == service->watcher->alarm_fd) {
		service->causes |= WEFT_WOKEN_BY_ALARM;
		weft_eventfd_drain(fd);
	} else if (fd == service->wake_fd) {
		service->causes |= WEFT_WOKEN_BY_KICK;
		weft_eventfd_drain(fd);
	}
}

static void watch_if(struct event *event, bool wanted)
{
	if (wanted)
		event_add(event, NULL);
	else
		event_del(event);
}

static void *service_main(void *arg)
{
	struct weft_service *service = arg;

	while (!atomic_load(&service->stopping)) {
		const struct weft_service_plan plan =
			service->between_passes(service, service->causes);
		const struct timeval timeout = {
			.tv_sec = (time_t)(plan.timeout / WEFT_SECOND),
			.tv_usec = (suseconds_t)(plan.timeout % WEFT_SECOND /
						 WEFT_US),
		};

		/*
		 * The control set is level-triggered and stays readable until
		 * its task has run. Watching it meanwhile would spin.
		 */
		watch_if(service->control,
			 !atomic_load(&service->on_control->posted));
		watch_if(service->data, plan.watch_data);
		watch_if(service->deaf, plan.watch_deaf);
		if (plan.timeout == WEFT_NEVER)
			event_del(service->timer);
		else
			event_add(service->timer, &timeout);
		service->causes = 0;
		event_base_loop(service->base, EVLOOP_ONCE);
	}
	return NULL;
}

static struct event_base *new_base(void)
{
	struct event_config *config = event_config_new();
	struct event_base *base;

	if (!config)
		return NULL;
	event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK |
					      EVENT_BASE_FLAG_IGNORE_ENV |
					      EVENT_BASE_FLAG_PRECISE_TIMER);
	base = event_base_new_with_config(config);
	event_config_free(config);
	return base;
}

static void free_base(void *base)
{
	event_base_free(base);
}

static void free_event(void *event)
{
	event_free(event);
}

static struct event *new_event(struct weft_service *service, int fd,
			       struct weft_undo *undo)
{
	const short what = fd < 0 ? 0 : EV_READ | EV_PERSIST;
	struct event *event =
		event_new(service->base, fd, what, on_event, service);

	if (event)
		weft_undo_push(undo, free_event, event);
	return event;
}

int weft_service_start(struct weft_service *service, struct weft_undo *undo)
{
	const struct weft_watcher *watcher = service->watcher;
	int err = weft_eventfd_open(&service->wake_fd, undo);

	/* libevent ends the process when it cannot get its signal pipe. */
	if (!err)
		err = weft_check_descriptors(LIBEVENT_FDS);
	if (err)
		return err;
	service->base = new_base();
	if (!service->base)
		return weft_fail_errno("create an event base");
	weft_undo_push(undo, free_base, service->base);

	service->kick = new_event(service, service->wake_fd, undo);
	service->control = new_event(service, watcher->control_fd, undo);
	service->data = new_event(service, watcher->data_fd, undo);
	service->deaf = new_event(service, watcher->deaf_fd, undo);
	service->alarm = new_event(service, watcher->alarm_fd, undo);
	service->timer = new_event(service, -1, undo);
	if (!service->kick || !service->control || !service->data ||
	    !service->deaf || !service->alarm || !service->timer ||
	    event_add(service->kick, NULL) || event_add(service->alarm, NULL))
		return weft_fail_memory();

	err = weft_thread_start(&service->thread, "weft-service", service_main,
				service);
	if (err)
		return err;
	service->running = true;
	weft_undo_push(undo, weft_service_stop, service);
	return 0;
}

void weft_service_stop(void *arg)
{
	struct weft_service *service = arg;

	if (!service->running)
		return;
	atomic_store(&service->stopping, true);
	weft_service_kick(service);
	pthread_join(service->thread, NULL);
	service->running = false;
}
