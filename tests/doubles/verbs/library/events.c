// SPDX-License-Identifier: BSD-3-Clause
/* Completion channels and asynchronous events. */
#include <fcntl.h>
#include <unistd.h>

#include "library.h"

int open_events(struct context *context, uint32_t id)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return -1;
	command(context,
		&(struct hca_request){ .command = HCA_CHANNEL, .id = id },
		ends[1]);
	close(ends[1]);
	return ends[0];
}

static bool read_event(int fd, struct hca_event *event)
{
	const ssize_t got = read(fd, event, sizeof(*event));

	if (!got)
		errno = EIO;
	return got == sizeof(*event);
}

static void acknowledge(struct object *object, unsigned int count)
{
	REQUIRE(atomic_fetch_sub(&object->events, (int)count) >= (int)count,
		"%s has more events acknowledged than it got", object->kind);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = allocate(sizeof(*channel));

	adopt(CONTEXT(context), &channel->object, "a completion channel",
	      channel);
	channel->ibv.context = context;
	channel->ibv.fd = open_events(CONTEXT(context), channel->object.id);
	if (channel->ibv.fd >= 0)
		return &channel->ibv;
	disown(&channel->object);
	return NULL;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	const int fd = channel->fd;

	destroy(OBJECT(channel, channel), NULL);
	close(fd);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
		     void **cq_context)
{
	struct hca_event event;

	while (read_event(channel->fd, &event)) {
		*cq = find_object(CONTEXT(channel->context), event.id, 1);
		if (!*cq)
			continue;
		*cq_context = (*cq)->cq_context;
		return 0;
	}
	return -1;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	acknowledge(OBJECT(cq, cq), count);
}

/* Return: what @event is about, or NULL for a port or the device. */
static struct object *subject(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_COMM_EST:
		return OBJECT(qp, event->element.qp);
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return OBJECT(srq, event->element.srq);
	default:
		return NULL;
	}
}

int ibv_get_async_event(struct ibv_context *context,
			struct ibv_async_event *out)
{
	struct hca_event event;

	while (read_event(context->async_fd, &event)) {
		*out = (struct ibv_async_event){ .event_type = event.type };
		if (event.port) {
			out->element.port_num = (int)event.port;
			return 0;
		}
		/* Every member of the union that is a pointer. */
		out->element.qp = find_object(CONTEXT(context), event.id, 1);
		if (out->element.qp)
			return 0;
	}
	return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	if (subject(event))
		acknowledge(subject(event), 1);
}
