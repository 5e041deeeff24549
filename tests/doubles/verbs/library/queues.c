// SPDX-License-Identifier: BSD-3-Clause
/* Completion queues and receive queues. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "library.h"

/* What mlx5 pins for an entry. */
enum {
	CQE_BYTES = 64,
	SGE_BYTES = 16
};

int open_queue(struct object *object, struct queue *queue, uint32_t size,
	       uint32_t stride, struct hca_request *request)
{
	struct context *context = object->context;

	queue->bytes = weft_round_up(
		sizeof(*queue->ring) + (size_t)size * stride, getpagesize());
	lock();
	queue->offset = context->memory_used;
	context->memory_used += queue->bytes;
	unlock();
	queue->ring = mmap(NULL, queue->bytes, PROT_READ | PROT_WRITE,
			   MAP_SHARED, context->memory, (off_t)queue->offset);
	REQUIRE(queue->ring != MAP_FAILED, "cannot map a queue: %m");
	madvise(queue->ring, queue->bytes, MADV_DONTFORK);
	queue->ring->size = size;
	queue->ring->stride = stride;
	pthread_mutex_init(&queue->lock, NULL);
	request->id = object->id;
	request->queue.offset = queue->offset;
	request->queue.bytes = queue->bytes;
	request->queue.owner = queue;
	return command(context, request, -1);
}

void close_queue(struct object *object, struct queue *queue)
{
	munmap(queue->ring, queue->bytes);
	fallocate(object->context->memory,
		  FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		  (off_t)queue->offset, (off_t)queue->bytes);
}

/* It holds what was asked for, and not an entry more. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size,
			     void *cq_context, struct ibv_comp_channel *channel,
			     int vector)
{
	struct hca_request request = { .command = HCA_CQ,
				       .queue.vector = vector };
	struct cq *cq;

	REQUIRE(size > 0 && (uint64_t)size <= CONTEXT(context)->is->max_cqe,
		"a completion queue of %d entries is outside max_cqe", size);
	REQUIRE(vector >= 0 && vector < context->num_comp_vectors,
		"there is no completion vector %d", vector);
	cq = allocate(sizeof(*cq));
	if (!charge(CONTEXT(context), &cq->object, (size_t)size * CQE_BYTES)) {
		free(cq);
		return refuse(ENOMEM);
	}
	cq->ibv = (struct ibv_cq){ .context = context,
				   .channel = channel,
				   .cq_context = cq_context,
				   .cqe = size };
	adopt(CONTEXT(context), &cq->object, "a completion queue", cq);
	if (channel) {
		OBJECT(channel, channel)->users++;
		request.queue.channel = OBJECT(channel, channel)->id;
	}
	open_queue(&cq->object, &cq->queue, size, sizeof(struct hca_completion),
		   &request);
	return &cq->ibv;
}

int ibv_resize_cq(struct ibv_cq *cq, int size)
{
	(void)cq, (void)size;
	return EOPNOTSUPP;
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct cq *cq = (struct cq *)ibv;

	if (ibv->channel)
		OBJECT(channel, ibv->channel)->users--;
	destroy(&cq->object, &cq->queue);
	return 0;
}

struct srq *open_receives(struct ibv_pd *pd, uint32_t size, uint32_t max_sge,
			  bool shared)
{
	struct hca_request request = {
		.command = HCA_RQ,
		.queue = { .pd = OBJECT(pd, pd)->id, .shared = shared },
	};
	struct srq *srq = allocate(sizeof(*srq));

	REQUIRE(max_sge <= HCA_SGES, "%u entries exceed max_sge", max_sge);
	if (!charge(CONTEXT(pd->context), &srq->object,
		    (size_t)size * (max_sge + shared) * SGE_BYTES)) {
		free(srq);
		return refuse(ENOMEM);
	}
	srq->ibv = (struct ibv_srq){ .context = pd->context, .pd = pd };
	srq->queue.max_sge = max_sge;
	OBJECT(pd, pd)->users++;
	adopt(CONTEXT(pd->context), &srq->object, "a receive queue", srq);
	open_queue(&srq->object, &srq->queue, size, sizeof(struct hca_receive),
		   &request);
	return srq;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd,
			       struct ibv_srq_init_attr *init)
{
	const uint64_t max = CONTEXT(pd->context)->is->max_srq_wr;
	struct srq *srq;

	if (!max)
		return refuse(EOPNOTSUPP);
	REQUIRE(init->attr.max_wr && init->attr.max_wr <= max,
		"a receive queue of %u entries is outside max_srq_wr",
		init->attr.max_wr);
	srq = open_receives(pd, init->attr.max_wr, init->attr.max_sge, true);
	if (!srq)
		return NULL;
	srq->ibv.srq_context = init->srq_context;
	return &srq->ibv;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	struct hca_ring *ring = ((struct srq *)srq)->queue.ring;

	if (mask != IBV_SRQ_LIMIT || attr->srq_limit > ring->size)
		return EINVAL;
	ring->signal = attr->srq_limit;
	return 0;
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	const struct queue *queue = &((struct srq *)srq)->queue;

	*attr = (struct ibv_srq_attr){ queue->ring->size, queue->max_sge,
				       queue->ring->signal };
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct srq *srq = (struct srq *)ibv;

	OBJECT(pd, ibv->pd)->users--;
	destroy(&srq->object, &srq->queue);
	return 0;
}
