// SPDX-License-Identifier: BSD-3-Clause
/*
 * Receive queues. An SRQ starts small and doubles each time the adapter reports
 * it nearly empty, so a rank pays only for the floods that it meets.
 */
#include "net/path/verbs/receive.h"
#include "ibv/queues.h"

enum {
	/* Buffers are posted again in batches, to save doorbells. */
	MAX_BATCH = 16,
	BATCH_SHARE = 8,
	/* The limit event comes with this share of the buffers left. */
	LIMIT_SHARE = 4,
	/* Without SRQs. A whole window of long buffers would be 1 MiB a peer.
	 */
	OWN_SHORT = WEFT_REPLAY_WINDOW + MAX_BATCH,
	OWN_LONG = 16,
};

static size_t buffer_size(const struct weft_verbs_port *port,
			  enum weft_verbs_lane kind)
{
	if (kind == WEFT_VERBS_DATAGRAMS)
		return weft_round_up(WEFT_GRH_BYTES +
					     (128u << port->port.address.mtu),
				     WEFT_VERBS_ALIGNMENT);
	return kind == WEFT_VERBS_SHORT ? WEFT_VERBS_SHORT_PACKET
					: WEFT_VERBS_PACKET;
}

static size_t requests_size(unsigned int count)
{
	return weft_round_up(count * sizeof(struct weft_verbs_receive),
			     WEFT_VERBS_ALIGNMENT);
}

size_t weft_verbs_receive_bytes(const struct weft_verbs_port *port,
				enum weft_verbs_lane kind, unsigned int count)
{
	return requests_size(count) + count * buffer_size(port, kind);
}

int weft_verbs_refill(struct weft_verbs_queue *queue)
{
	struct ibv_recv_wr *bad = queue->used;
	int err = 0;

	if (queue->used && queue->srq)
		err = ibv_post_srq_recv(queue->srq, queue->used, &bad);
	else if (queue->used && queue->qp)
		err = ibv_post_recv(queue->qp, queue->used, &bad);
	if (err) {
		queue->used = bad;
		weft_list_move(&queue->port->verbs->refills, &queue->node);
		return -err;
	}
	queue->used = NULL;
	queue->used_count = 0;
	weft_list_remove(&queue->node);
	return 0;
}

static int add_buffers(struct weft_verbs_queue *queue, unsigned int count)
{
	struct weft_verbs_port *port = queue->port;
	const size_t size = buffer_size(port, queue->kind);
	struct weft_verbs_memory memory;
	const int err = weft_verbs_take_memory(
		port, weft_verbs_receive_bytes(port, queue->kind, count),
		&memory);

	if (err)
		return err;
	queue->newest = (void *)memory.base;
	for (size_t i = 0; i < count; i++) {
		struct weft_verbs_receive *receive = &queue->newest[i];

		*receive = (struct weft_verbs_receive){
			.wr = { (uintptr_t)receive, NULL, &receive->sge, 1 },
			.sge = { (uintptr_t)memory.base + requests_size(count) +
					 i * size,
				 (uint32_t)size, memory.lkey },
			.queue = queue,
		};
	}
	queue->count += count;
	queue->batch = (unsigned int)weft_min(
		weft_max(queue->count / BATCH_SHARE, 1), MAX_BATCH);
	return 0;
}

/* Buffers that await a release may still be read, so these go on their own. */
static int post_newest(struct weft_verbs_queue *queue, unsigned int count)
{
	struct ibv_recv_wr *bad;

	for (size_t i = 0; i < count; i++)
		queue->newest[i].wr.next =
			i + 1 < count ? &queue->newest[i + 1].wr : NULL;
	return queue->srq ? -ibv_post_srq_recv(queue->srq, &queue->newest->wr,
					       &bad)
			  : -ibv_post_recv(queue->qp, &queue->newest->wr, &bad);
}

/* An adapter that cannot report a limit keeps the buffers that it has. */
static void arm_limit(const struct weft_verbs_queue *queue)
{
	struct ibv_srq_attr attr = { .srq_limit = queue->count / LIMIT_SHARE };

	if (queue->srq && queue->count < queue->depth && attr.srq_limit)
		ibv_modify_srq(queue->srq, &attr, IBV_SRQ_LIMIT);
}

static int extend(struct weft_verbs_queue *queue, unsigned int count)
{
	int err = add_buffers(queue, count);

	if (!err)
		err = post_newest(queue, count);
	if (!err)
		arm_limit(queue);
	return err;
}

int weft_verbs_fill_queue(struct weft_verbs_port *port,
			  enum weft_verbs_lane kind)
{
	struct weft_verbs_queue *queue = &port->queues[kind];

	return queue->count ? 0 : extend(queue, port->sizes.receives[kind]);
}

void weft_verbs_grow_queue(struct weft_verbs_queue *queue)
{
	struct weft_verbs_port *port = queue->port;
	const unsigned int before = queue->count;
	const unsigned int more = (unsigned int)weft_min(
		weft_min(queue->count, queue->depth - queue->count),
		port->cq_room);
	int err = -ENOMEM;

	if (more && weft_verbs_may_pin(port, weft_verbs_receive_bytes(
						     port, queue->kind, more)))
		err = extend(queue, more);
	port->cq_room -= queue->count - before;
	weft_verbs_trace_port(port,
			      "%u more receives of %zu bytes, after %u: %s",
			      more, buffer_size(port, queue->kind), before,
			      err ? strerror(-err) : "ok");
}

static void init_queue(struct weft_verbs_queue *queue,
		       struct weft_verbs_port *port, enum weft_verbs_lane kind)
{
	*queue = (struct weft_verbs_queue){ .port = port, .kind = kind };
	weft_list_init(&queue->node);
}

static void destroy_srq(void *srq)
{
	ibv_destroy_srq(srq);
}

static void free_spare_queues(void *arg)
{
	struct weft_verbs_port *port = arg;

	for (size_t lane = 0; lane < WEFT_VERBS_LANES; lane++)
		weft_list_for_each_entry(struct weft_verbs_queue, queue,
					 &port->spare_queues[lane], node)
			weft_verbs_ctx(port)->env->free(queue);
}

int weft_verbs_open_queues(struct weft_verbs_port *port)
{
	for (size_t lane = 0; lane < WEFT_VERBS_LANES; lane++)
		weft_list_init(&port->spare_queues[lane]);
	weft_undo_push(&port->undo, free_spare_queues, port);
	for (size_t kind = 0; kind < WEFT_VERBS_QUEUES; kind++) {
		struct weft_verbs_queue *queue = &port->queues[kind];
		struct ibv_srq_init_attr attr = {
			.srq_context = queue,
			.attr = { .max_wr = port->sizes.depth, .max_sge = 1 },
		};

		init_queue(queue, port, (enum weft_verbs_lane)kind);
		if (!port->has_srq)
			continue;
		queue->depth = port->sizes.depth;
		queue->srq = ibv_create_srq(port->parent, &attr);
		if (!queue->srq)
			return weft_queues_errno();
		weft_undo_push(&port->undo, destroy_srq, queue->srq);
	}
	return 0;
}

struct weft_verbs_queue *weft_verbs_get_queue(struct weft_verbs_port *port,
					      enum weft_verbs_lane lane)
{
	const struct weft_env *env = weft_verbs_ctx(port)->env;
	const unsigned int count = (unsigned int)weft_min(
		lane == WEFT_VERBS_SHORT ? OWN_SHORT : OWN_LONG,
		weft_min(port->device.max_qp_wr, port->sizes.cq / 16));
	struct weft_verbs_queue *queue = weft_list_first(
		struct weft_verbs_queue, &port->spare_queues[lane], node);

	if (queue) {
		weft_list_remove(&queue->node);
		return queue;
	}
	if (count > port->cq_room || !(queue = env->alloc(sizeof(*queue))))
		return NULL;
	init_queue(queue, port, lane);
	if (add_buffers(queue, count)) {
		env->free(queue);
		return NULL;
	}
	port->cq_room -= count;
	return queue;
}

int weft_verbs_attach_queue(struct weft_verbs_queue *queue, struct ibv_qp *qp)
{
	queue->qp = qp;
	queue->used = NULL;
	queue->used_count = 0;
	return post_newest(queue, queue->count);
}

/* Its memory stays, since a late flush completion may still point into it. */
void weft_verbs_put_queue(struct weft_verbs_queue *queue)
{
	queue->qp = NULL;
	weft_list_move(&queue->port->spare_queues[queue->kind], &queue->node);
}
