// SPDX-License-Identifier: BSD-3-Clause
/* What the kernel would do: keep each process's objects, and end them. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mlx5.h"

enum {
	FIRST_QPN = 0x100
};

struct weft_list queue_pairs = { &queue_pairs, &queue_pairs };
struct weft_list adapters = { &adapters, &adapters };

static struct object *find(struct adapter *adapter, uint32_t id)
{
	weft_list_for_each(node, &adapter->objects) {
		struct object *object =
			weft_container(node, struct object, node);

		if (object->id == id)
			return object;
	}
	must(false, "find an object");
	return NULL;
}

static struct object *create(struct adapter *adapter,
			     const struct hca_request *request, size_t size,
			     int fd)
{
	struct object *object = allocate(size);

	*object = (struct object){
		.adapter = adapter,
		.kind = request->command,
		.id = request->id,
		.pd = request->queue.pd,
		.fd = fd,
		.bytes = request->queue.bytes,
		.owner = request->queue.owner,
		.shared = request->queue.shared,
	};
	weft_list_append(&adapter->objects, &object->node);
	if (object->kind != HCA_CHANNEL)
		object->ring = mmap(NULL, object->bytes, PROT_READ | PROT_WRITE,
				    MAP_SHARED, adapter->memory,
				    (off_t)request->queue.offset);
	must(object->ring != MAP_FAILED, "map a queue");
	return object;
}

static void record_disconnection(struct qp *qp)
{
	if (qp->epoch)
		record(adapter_of(qp), qp->attr.port_num,
		       "disconnect qpn=%u member=%u bytes=%zu", qp->qpn,
		       qp->member, (size_t)qp->bytes);
	qp->epoch = qp->bytes = 0;
}

static void destroy(struct object *object)
{
	if (object->kind == HCA_QP) {
		record_disconnection((struct qp *)object);
		object->adapter->card->counters.queue_pairs--;
		weft_list_remove(&((struct qp *)object)->node);
		free(((struct qp *)object)->held);
	}
	if (object->kind == HCA_CHANNEL)
		close(object->fd);
	else
		munmap(object->ring, object->bytes);
	weft_list_remove(&object->node);
	free(object);
}

/*
 * The lowest number that is free on the physical adapter: so numbers return at
 * once, and collide between devices. The list is kept in their order.
 */
static int create_qp(struct adapter *adapter, const struct hca_request *request)
{
	struct hca_counters *counters = &adapter->card->counters;
	struct weft_list *next = queue_pairs.next;
	struct qp *qp;

	if (counters->queue_pairs >= adapter->is.adapter_qp) {
		counters->refused_queue_pairs++;
		return -ENOMEM;
	}
	if (++counters->queue_pairs > counters->peak_queue_pairs)
		counters->peak_queue_pairs++;
	qp = (struct qp *)create(adapter, request, sizeof(*qp), -1);
	qp->send_cq = find(adapter, request->queue.send_cq);
	qp->recv_cq = find(adapter, request->queue.recv_cq);
	qp->receives = find(adapter, request->queue.rq);
	qp->type = request->queue.type;
	qp->wake_at = NEVER;
	qp->qpn = FIRST_QPN;
	for (; next != &queue_pairs && qp_at(next)->qpn <= qp->qpn;
	     next = next->next)
		qp->qpn += adapter_of(qp_at(next))->card == adapter->card;
	weft_list_append(next, &qp->node);
	return (int)qp->qpn;
}

static void record_connection(const struct qp *qp)
{
	const struct ibv_ah_attr *route = &qp->attr.ah_attr;
	char gid[INET6_ADDRSTRLEN] = "none";

	if (route->is_global)
		inet_ntop(AF_INET6, &route->grh.dgid, gid, sizeof(gid));
	record(adapter_of(qp), qp->attr.port_num,
	       "connect qpn=%u pkey=%#x mtu=%u sl=%u dlid=%u dgid=%s "
	       "sgid_index=%u tclass=%u hops=%u",
	       qp->qpn, port_of(qp)->pkeys[qp->attr.pkey_index],
	       128u << qp->attr.path_mtu, route->sl, route->dlid, gid,
	       route->grh.sgid_index, route->grh.traffic_class,
	       route->grh.hop_limit);
}

static void reset(struct qp *qp)
{
	record_disconnection(qp);
	qp->retired = qp->sends.taken = qp->sends.ring->head;
	qp->sends.mlx5.posted = qp->sends.mlx5.fetched = 0;
	if (!qp->receives->shared) {
		qp->receives->taken = qp->receives->ring->head;
		qp->receives->mlx5.posted = qp->receives->mlx5.fetched = 0;
	}
	qp->reads = qp->timeouts = qp->refusals = 0;
	qp->verdict = IBV_WC_SUCCESS;
	qp->paused_until = 0;
	qp->wake_at = NEVER;
	qp->established = qp->unanswered = false;
	qp->sends.ring->signal = 0;
}

static int modify(struct qp *qp, struct ibv_qp_attr attr)
{
	static uint64_t epoch;

	if (attr.qp_state == IBV_QPS_ERR) {
		enter_error(qp);
		return 0;
	}
	if (attr.qp_state == IBV_QPS_RESET)
		reset(qp);
	else if (qp->attr.qp_state == IBV_QPS_ERR)
		return -EINVAL;
	if (attr.qp_state == IBV_QPS_RTR && qp->type == IBV_QPT_RC &&
	    happens(qp, port_of(qp)->arp_loss))
		return -ETIMEDOUT;
	if (attr.qp_state == IBV_QPS_RTS)
		attr.rq_psn = qp->attr.rq_psn;
	if (qp->attr.qp_state == IBV_QPS_RTS)
		attr.sq_psn = qp->attr.sq_psn;
	qp->attr = attr;
	qp->sends.ring->state = attr.qp_state;
	if (attr.qp_state == IBV_QPS_RTR && qp->type == IBV_QPT_RC) {
		struct adapter *adapter = adapter_of(qp);

		qp->epoch = ++epoch;
		if (adapter->is.bond)
			qp->member = adapter->next_member++ % adapter->is.bond;
		counters_of(qp)->connects++;
		record_connection(qp);
	}
	return 0;
}

static int map_region(struct region *region, int fd)
{
	const uint64_t skip = region->is.start % getpagesize();
	const bool writes = region->is.access & IBV_ACCESS_LOCAL_WRITE;
	struct stat status;

	if (fstat(fd, &status) ||
	    region->is.start + region->is.len > (uint64_t)status.st_size)
		return -EINVAL;
	region->mapped = skip + region->is.len;
	region->mapping = mmap(
		NULL, region->mapped, PROT_READ | (writes ? PROT_WRITE : 0),
		MAP_SHARED, fd, (off_t)(region->is.start - skip));
	region->is.start = skip;
	return region->mapping == MAP_FAILED ? -EINVAL : 0;
}

static int add_region(struct adapter *adapter, const struct hca_region *is,
		      int fd)
{
	struct region *region = allocate(sizeof(*region));
	int err = 0;

	region->is = *is;
	if (fd >= 0) {
		err = map_region(region, fd);
		close(fd);
	}
	if (err) {
		free(region);
		return err;
	}
	adapter->regions[hca_slot_of(is->lkey)] = region;
	adapter->card->counters.regions++;
	if (is->access & IBV_ACCESS_RELAXED_ORDERING)
		adapter->card->counters.relaxed_regions++;
	return 0;
}

static void remove_region(struct adapter *adapter, uint32_t slot)
{
	struct region *region = adapter->regions[slot];

	if (region && region->mapping)
		munmap(region->mapping, region->mapped);
	free(region);
	adapter->regions[slot] = NULL;
}

struct adapter *open_adapter(int socket)
{
	struct adapter *adapter = allocate(sizeof(*adapter));
	struct ucred peer;
	socklen_t len = sizeof(peer);

	must(!getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &len),
	     "identify a process");
	adapter->pid = peer.pid;
	adapter->socket = socket;
	adapter->memory = adapter->events = -1;
	weft_list_init(&adapter->objects);
	weft_list_append(&adapters, &adapter->node);
	return adapter;
}

static void close_adapter(struct adapter *adapter)
{
	for (unsigned int i = 0; i < adapter->is.port_count; i++)
		if (adapter->bytes_out[i] || adapter->bytes_in[i])
			record(adapter, i + 1, "bytes out=%zu in=%zu",
			       (size_t)adapter->bytes_out[i],
			       (size_t)adapter->bytes_in[i]);
	weft_list_for_each_safe(node, &adapter->objects)
		destroy(weft_container(node, struct object, node));
	for (uint32_t slot = 0; slot < HCA_PIN_SLOTS; slot++)
		remove_region(adapter, slot);
	remember_ports(adapter);
	if (adapter->uar)
		mlx5_stop(adapter);
	if (adapter->pins)
		close_pins(adapter->pins);
	close(adapter->memory);
	close(adapter->events);
	close(adapter->socket);
	weft_list_remove(&adapter->node);
	free(adapter);
}

static void start_adapter(struct adapter *adapter,
			  const struct hca_request *request, int memory)
{
	static unsigned short opened;
	const char *text = getenv("HCA_SEED");
	const unsigned long seed = text ? strtoul(text, NULL, 0) : 0;

	adapter->is = request->open.device;
	adapter->card = card_for(&adapter->is);
	adapter->random[0] = opened++;
	adapter->random[1] = (unsigned short)seed;
	adapter->random[2] = (unsigned short)(seed >> 16);
	adapter->memory = memory;
	if (request->open.pins >= 0)
		adapter->pins = open_pins(adapter->pid, request->open.pins,
					  &request->open.params);
	repeat_injections(adapter);
}

/* @fd is the request's descriptor, which this takes. */
static int obey(struct adapter *adapter, const struct hca_request *request,
		int fd)
{
	switch (request->command) {
	case HCA_OPEN:
		start_adapter(adapter, request, fd);
		return 0;
	case HCA_CHANNEL:
		fcntl(fd, F_SETFL, O_NONBLOCK);
		if (request->id)
			create(adapter, request, sizeof(struct object), fd);
		else
			adapter->events = fd;
		return 0;
	case HCA_CQ:
	case HCA_RQ:
		if (request->queue.channel)
			adapter->card->counters.vectors |=
				UINT64_C(1) << request->queue.vector;
		create(adapter, request, sizeof(struct object),
		       request->queue.channel
			       ? find(adapter, request->queue.channel)->fd
			       : -1);
		return 0;
	case HCA_QP:
		return create_qp(adapter, request);
	case HCA_MODIFY:
		return modify((struct qp *)find(adapter, request->id),
			      request->attr);
	case HCA_DESTROY:
		destroy(find(adapter, request->id));
		return 0;
	case HCA_REGISTER:
		return add_region(adapter, &request->region, fd);
	case HCA_DEREGISTER:
		remove_region(adapter, request->id);
		return 0;
	case HCA_PORT_STATE:
		return (int)adapter->is.ports[request->id - 1].state;
	case HCA_LOOK_UP:
		return look_up(adapter, &request->route);
	case HCA_INJECT:
		inject(request->id, &request->target);
		return 0;
	case HCA_BREACH:
		breach(adapter, "%s", request->text);
		return 0;
	case HCA_MLX5_START:
		mlx5_start(adapter, fd);
		return 0;
	case HCA_MLX5_QUEUE:
		find(adapter, request->id)->mlx5.is = request->mlx5;
		return 0;
	case HCA_MLX5_FORGET:
		return mlx5_forget_events(find(adapter, request->id));
	default:
		return -EINVAL;
	}
}

void hear_doorbell(struct qp *qp)
{
	qp->wake_at = weft_min(qp->wake_at,
			       now + adapter_of(qp)->is.lag * MICROSECOND);
}

void serve(struct adapter *adapter)
{
	struct hca_request request;
	int answer, fd;

	if (hca_hear(adapter->socket, &request, sizeof(request), &fd) <= 0) {
		close_adapter(adapter);
	} else if (request.command == HCA_DOORBELL) {
		hear_doorbell((struct qp *)find(adapter, request.id));
	} else if (request.command == HCA_COUNT) {
		const struct hca_tally sum = tally(&request.target);

		hca_tell(adapter->socket, &sum, sizeof(sum), -1);
	} else {
		answer = obey(adapter, &request, fd);
		hca_tell(adapter->socket, &answer, sizeof(answer), -1);
	}
}
