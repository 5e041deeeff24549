// SPDX-License-Identifier: BSD-3-Clause
/* Asynchronous events of a device, its ports and its queue pairs. */
#include <errno.h>

#include "net/path/verbs/verbs.h"

void weft_verbs_fault_all(struct weft_verbs *verbs, const char *why)
{
	weft_list_for_each_entry(struct weft_verbs_link, link, &verbs->open,
				 node)
		weft_verbs_fault(link, why);
}

static void on_port_down(struct weft_verbs *verbs)
{
	verbs->down = true;
	weft_log(&verbs->path.ctx->log, WEFT_LOG_WARN,
		 "%s went down; %s; check its cable and its switch",
		 verbs->port.name,
		 verbs->main ? "long messages go on over the other ports"
			     : "its peers fail unless it returns within seven "
			       "times WEFT_ACK_TIMEOUT");
	/*
	 * Fail a rail's links at once instead of waiting for their timeouts,
	 * since their reads can be retried on the main port.
	 */
	if (verbs->main)
		weft_verbs_fault_all(verbs, "our port is down");
}

/* Most such events concern table entries that we do not use, so check. */
static void on_port_change(struct weft_verbs *verbs)
{
	const char *what = weft_verbs_port_change(&verbs->port);

	if (what && !verbs->down && !verbs->warned_changed) {
		verbs->warned_changed = true;
		weft_log(&verbs->path.ctx->log, WEFT_LOG_WARN,
			 "the %s of %s has changed, and peers know only the "
			 "old one; restart the job if they fail",
			 what, verbs->port.name);
	}
}

static void trace_event(const struct weft_verbs *verbs,
			const struct ibv_async_event *event)
{
	char about[32] = "";
	struct weft_text text = WEFT_TEXT(about);

	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_COMM_EST:
		weft_text_add(&text, " on QP %#x", event->element.qp->qp_num);
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_GID_CHANGE:
		weft_text_add(&text, " on port %d", event->element.port_num);
		break;
	default:
		break;
	}
	weft_trace(&verbs->path.ctx->log, "verbs %s: async event %d%s: %s",
		   verbs->port.name, event->event_type, about,
		   ibv_event_type_str(event->event_type));
}

static void on_event(struct weft_verbs *verbs,
		     const struct ibv_async_event *event)
{
	const char *what = ibv_event_type_str(event->event_type);
	const struct weft_log *log = &verbs->path.ctx->log;
	struct weft_verbs_link *link;

	trace_event(verbs, event);
	switch (event->event_type) {
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		link = event->element.qp->qp_context;
		if (link)
			link->destroy_at = 0;
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		link = event->element.qp->qp_context;
		if (link)
			weft_verbs_fault(link, what);
		break;
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_DEVICE_FATAL:
		weft_log(log, WEFT_LOG_ERROR, "%s: %s; see the kernel's log",
			 verbs->port.name, what);
		verbs->down = true;
		weft_verbs_fault_all(verbs, what);
		break;
	case IBV_EVENT_PORT_ERR:
		if (event->element.port_num == verbs->port.number &&
		    !verbs->down)
			on_port_down(verbs);
		break;
	case IBV_EVENT_PORT_ACTIVE:
		if (event->element.port_num != verbs->port.number ||
		    !verbs->down)
			break;
		verbs->down = false;
		weft_log(log, WEFT_LOG_WARN, "%s is active again",
			 verbs->port.name);
		break;
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_GID_CHANGE:
		on_port_change(verbs);
		break;
	default:
		break;
	}
}

void weft_verbs_on_device_event(struct weft_watch *watch)
{
	struct weft_verbs *verbs =
		weft_container(watch, struct weft_verbs, device_watch);
	struct ibv_async_event event;

	while (!ibv_get_async_event(verbs->port.context, &event)) {
		on_event(verbs, &event);
		ibv_ack_async_event(&event);
	}
	/* A removed device's descriptor stays readable for ever, so drop it. */
	if (errno == EIO)
		weft_unwatch_control(&verbs->path.ctx->watcher,
				     verbs->port.context->async_fd);
}
