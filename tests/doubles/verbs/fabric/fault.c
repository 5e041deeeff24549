// SPDX-License-Identifier: BSD-3-Clause
/* Ports that fail and return, and what that does to neighbour look-ups. */
#include "mlx5.h"

struct injection {
	struct weft_list node;
	unsigned int event;
	struct hca_target target;
};

/* A node answers ARP, or does not, after its processes have gone. */
struct former {
	struct weft_list node;
	struct hca_device is;
};

/* Kept for the devices that are opened later. */
static struct weft_list injections = { &injections, &injections };
static struct weft_list formers = { &formers, &formers };

static void change(struct hca_port *port, unsigned int event)
{
	if (event == IBV_EVENT_PORT_ACTIVE || event == IBV_EVENT_PORT_ERR)
		port->state =
			event == IBV_EVENT_PORT_ERR ? HCA_DOWN : HCA_ACTIVE;
	if (event >= HCA_EVENT_CUT) {
		port->deaf = event == HCA_EVENT_CUT;
		port->mute = event != HCA_EVENT_RESTORE;
	}
}

void port_event(struct adapter *adapter, unsigned int port, unsigned int event)
{
	change(&adapter->is.ports[port - 1], event);
	if (event < HCA_EVENT_CUT)
		raise_port_event(adapter, port, event);
}

static void close_events(struct adapter *adapter)
{
	/* The process has to acknowledge only those that it has read. */
	weft_list_for_each_entry(struct object, object, &adapter->objects, node)
		object->mlx5.events = (uint32_t)mlx5_forget_events(object);
	close(adapter->events);
	adapter->events = -1;
	weft_list_for_each_entry(struct object, object, &adapter->objects,
				 node) {
		if (object->kind == HCA_CHANNEL)
			close(object->fd);
		object->fd = -1;
	}
}

static void apply(struct adapter *adapter, const struct injection *injection)
{
	const struct hca_target *target = &injection->target;
	const bool removes = injection->event == HCA_EVENT_REMOVE;
	const unsigned int event =
		removes ? IBV_EVENT_DEVICE_FATAL : injection->event;

	if (!is_target(&adapter->is, target) ||
	    (target->pid && target->pid != adapter->pid))
		return;
	port_event(adapter, target->port, event);
	if (event != IBV_EVENT_DEVICE_FATAL)
		return;
	weft_list_for_each(node, &queue_pairs)
		if (adapter_of(qp_at(node)) == adapter)
			enter_error(qp_at(node));
	if (removes)
		close_events(adapter);
}

void inject(unsigned int event, const struct hca_target *target)
{
	struct injection *injection = allocate(sizeof(*injection));

	injection->event = event;
	injection->target = *target;
	weft_list_append(&injections, &injection->node);
	weft_list_for_each(node, &adapters)
		apply(weft_container(node, struct adapter, node), injection);
	weft_list_for_each(node, &formers) {
		struct hca_device *is =
			&weft_container(node, struct former, node)->is;

		if (!target->pid && is_target(is, target))
			change(&is->ports[target->port - 1], event);
	}
}

void repeat_injections(struct adapter *adapter)
{
	weft_list_for_each(node, &injections)
		apply(adapter, weft_container(node, struct injection, node));
}

void remember_ports(const struct adapter *adapter)
{
	struct former *former;

	weft_list_for_each(node, &formers)
		if (!memcmp(&weft_container(node, struct former, node)->is,
			    &adapter->is, sizeof(adapter->is)))
			return;
	former = allocate(sizeof(*former));
	memcpy(&former->is, &adapter->is, sizeof(adapter->is));
	weft_list_append(&formers, &former->node);
}

/* Return: the milliseconds that @is takes to answer, or HCA_ANY if it lacks
 * @gid. */
static uint64_t answer_time(const struct hca_device *is,
			    const union ibv_gid *gid)
{
	for (const struct hca_port *port = is->ports;
	     port < is->ports + is->port_count; port++)
		if (has_gid(port, gid, IBV_GID_TYPE_ROCE_V1) ||
		    has_gid(port, gid, IBV_GID_TYPE_ROCE_V2))
			return port->state == HCA_ACTIVE && !port->mute
				       ? port->arp_delay
				       : HCA_ARP_TIMEOUT_MS;
	return HCA_ANY;
}

int look_up(struct adapter *adapter, const struct ibv_ah_attr *route)
{
	const struct hca_port *port = &adapter->is.ports[route->port_num - 1];
	const union ibv_gid *gid = &route->grh.dgid;
	uint64_t time = HCA_ANY;

	adapter->card->counters.lookups++;
	/* The kernel knows its own addresses. */
	if (has_gid(port, gid, port->gids[route->grh.sgid_index].type))
		return 0;
	if (port->state != HCA_ACTIVE || port->mute)
		return HCA_ARP_TIMEOUT_MS;
	weft_list_for_each(node, &adapters) {
		const struct adapter *other =
			weft_container(node, struct adapter, node);

		time = weft_min(time, answer_time(&other->is, gid));
	}
	if (time != HCA_ANY)
		return (int)time;
	weft_list_for_each(node, &formers) {
		const struct former *former =
			weft_container(node, struct former, node);

		time = weft_min(time, answer_time(&former->is, gid));
	}
	return (int)weft_min(time, HCA_ARP_TIMEOUT_MS);
}
