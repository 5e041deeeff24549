// SPDX-License-Identifier: BSD-3-Clause
/* Writing events, in the library's format or in the kernel's. */
#include <rdma/ib_user_verbs.h>

#include "fabric.h"

static void put(struct adapter *adapter, int fd, const void *event, size_t len)
{
	if (fd >= 0 && write(fd, event, len) < 0 && errno == EAGAIN)
		breach(adapter, "thousands of events are left unread");
}

/* @element is a port's number, or an object's handle. */
static void put_async(struct adapter *adapter, enum ibv_event_type type,
		      uint64_t element)
{
	const struct ib_uverbs_async_event_desc event = { .element = element,
							  .event_type = type };

	put(adapter, adapter->events, &event, sizeof(event));
}

void raise_event(struct object *object, enum ibv_event_type type)
{
	const struct hca_event event = { .type = type, .id = object->id };
	const struct ib_uverbs_comp_event_desc handle = {
		object->mlx5.is.handle
	};
	struct adapter *adapter = object->adapter;
	const bool cq = object->kind == HCA_CQ;
	const int fd = cq ? object->fd : adapter->events;

	if (!adapter->uar) {
		put(adapter, fd, &event, sizeof(event));
		return;
	}
	object->mlx5.events += fd >= 0;
	if (cq)
		put(adapter, fd, &handle, sizeof(handle));
	else
		put_async(adapter, type, object->mlx5.is.handle);
}

void raise_port_event(struct adapter *adapter, unsigned int port,
		      enum ibv_event_type type)
{
	const struct hca_event event = { .type = type, .port = port };

	if (adapter->uar)
		put_async(adapter, type, port);
	else
		put(adapter, adapter->events, &event, sizeof(event));
}
