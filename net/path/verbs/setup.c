// SPDX-License-Identifier: BSD-3-Clause
/* Creating a port's queues and buffers, in sizes that the node can afford. */
#include "ibv/queues.h"
#include "net/path/verbs/datagram.h"
#include "net/path/verbs/qp.h"
#include "net/path/verbs/receive.h"

/* Times that every size may be halved, for want of locked memory. */
#define MAX_HALVINGS 3

_Static_assert(WEFT_VERBS_BUFFERS <= 256 && WEFT_VERBS_SEND_SLOTS <= 256 &&
		       WEFT_VERBS_RDMAS <= WEFT_VERBS_BUFFERS,
	       "a work request's id has a byte for each");

/* An SRQ of this depth holds the whole windows of 127 senders. */
static const struct weft_verbs_sizes main_sizes = {
	.cq = 16383,
	.depth = 8191,
	.receives = { [WEFT_VERBS_SHORT] = 256,
		      [WEFT_VERBS_LONG] = 128,
		      [WEFT_VERBS_DATAGRAMS] = 128 },
	.buffers = WEFT_VERBS_BUFFERS,
	.datagrams = 64,
};

/* Another port takes messages only after a failover. */
static const struct weft_verbs_sizes rail_sizes = {
	.cq = 4095,
	.depth = 1023,
	.receives = { [WEFT_VERBS_SHORT] = 256,
		      [WEFT_VERBS_LONG] = 64,
		      [WEFT_VERBS_DATAGRAMS] = 32 },
	.buffers = 64,
	.datagrams = 16,
};

static unsigned int shrink(unsigned int count, unsigned int halvings,
			   uint64_t limit)
{
	return (unsigned int)weft_min(count >> halvings, limit);
}

/* The CQ must hold a completion for everything that can be posted. */
static void choose_sizes(struct weft_verbs_port *port, unsigned int halvings)
{
	const struct weft_verbs_sizes *most =
		port->index ? &rail_sizes : &main_sizes;
	const struct ibv_device_attr *device = &port->device;
	/* The driver pins entries too, which counts once buffers are few. */
	const unsigned int entry_halvings = halvings > 1 ? halvings : 0;
	struct weft_verbs_sizes *sizes = &port->sizes;
	unsigned int share;

	sizes->cq = shrink(most->cq, entry_halvings, device->max_cqe);
	sizes->depth =
		shrink(most->depth, entry_halvings,
		       port->has_srq ? device->max_srq_wr : device->max_qp_wr);
	port->max_slots = shrink(sizes->cq, 1, main_sizes.cq / 4);
	port->qp_slots = shrink(WEFT_VERBS_SEND_SLOTS, 0, device->max_qp_wr);
	port->cq_room = sizes->cq - port->max_slots;
	share = port->cq_room / (WEFT_VERBS_QUEUES + 1);
	sizes->buffers = most->buffers >> halvings;
	sizes->datagrams = shrink(most->datagrams, halvings,
				  weft_min(share, device->max_qp_wr));
	/* The ring's counters wrap. */
	sizes->datagrams = 1u << (31 - __builtin_clz(sizes->datagrams));
	port->cq_room -= sizes->datagrams;
	for (size_t kind = 0; kind < WEFT_VERBS_QUEUES; kind++) {
		const bool shared =
			port->has_srq || kind == WEFT_VERBS_DATAGRAMS;

		sizes->receives[kind] =
			shared ? shrink(most->receives[kind], halvings,
					weft_min(share, sizes->depth))
			       : 0;
		port->cq_room -= sizes->receives[kind];
	}
}

static size_t datagram_ring_bytes(const struct weft_verbs_port *port)
{
	return port->sizes.datagrams * ((size_t)128 << port->port.address.mtu);
}

/* On the main port, a channel finds its buffers pinned already. */
static size_t first_block_bytes(const struct weft_verbs_port *port)
{
	const struct weft_verbs_sizes *sizes = &port->sizes;
	size_t bytes = datagram_ring_bytes(port);

	for (size_t kind = port->index ? WEFT_VERBS_DATAGRAMS : 0;
	     kind < WEFT_VERBS_QUEUES; kind++)
		bytes += weft_verbs_receive_bytes(port,
						  (enum weft_verbs_lane)kind,
						  sizes->receives[kind]);
	if (!port->index)
		bytes += (size_t)sizes->buffers * WEFT_VERBS_PACKET;
	return bytes;
}

static void free_pd(void *pd)
{
	ibv_dealloc_pd(pd);
}

static void free_td(void *td)
{
	ibv_dealloc_td(td);
}

/*
 * The guard already keeps threads apart. A thread domain tells the provider so,
 * which then takes no locks, and gives us a doorbell page of our own.
 */
static int open_domains(struct weft_verbs_port *port)
{
	struct ibv_context *context = port->port.context;
	struct ibv_parent_domain_init_attr attr = { .pd = ibv_alloc_pd(
							    context) };

	if (!attr.pd)
		return weft_queues_errno();
	weft_undo_push(&port->undo, free_pd, attr.pd);
	port->port.pd = attr.pd;
	port->parent = NULL;
	attr.td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 });
	if (attr.td) {
		weft_undo_push(&port->undo, free_td, attr.td);
		port->parent = ibv_alloc_parent_domain(context, &attr);
	}
	if (port->parent)
		weft_undo_push(&port->undo, free_pd, port->parent);
	else
		port->parent = attr.pd;
	return 0;
}

static int open_cq(struct weft_verbs_port *port)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = port->sizes.cq,
		.comp_vector = port->port.vector,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM |
			    IBV_WC_EX_WITH_QP_NUM,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};
	const int err = weft_queues_channel(port->port.context, &port->channel,
					    &port->undo);

	if (err)
		return err;
	attr.channel = port->channel;
	/*
	 * Only a provider with thread domains leaves the lock out. Soft-RoCE
	 * has none, and its ibv_end_poll() skips a completion in many releases.
	 */
	port->extended_cq =
		port->parent != port->port.pd
			? ibv_create_cq_ex(port->port.context, &attr)
			: NULL;
	if (!port->extended_cq)
		return weft_queues_cq(&port->port, (int)attr.cqe, port->channel,
				      &port->cq, &port->undo);
	port->cq = ibv_cq_ex_to_cq(port->extended_cq);
	weft_undo_push(&port->undo, weft_queues_destroy_cq, port->cq);
	return 0;
}

static int open_datagram_qp(struct weft_verbs_port *port)
{
	struct weft_verbs_queue *queue = &port->queues[WEFT_VERBS_DATAGRAMS];
	struct ibv_qp_init_attr_ex attr = {
		.srq = queue->srq,
		.cap = { .max_send_wr = port->sizes.datagrams,
			 .max_recv_wr =
				 queue->srq ? 0
					    : port->sizes.receives
						      [WEFT_VERBS_DATAGRAMS],
			 .max_send_sge = 1,
			 .max_recv_sge = !queue->srq },
		.qp_type = IBV_QPT_UD,
	};
	int err = weft_verbs_take_memory(port, datagram_ring_bytes(port),
					 &port->datagrams.memory);

	if (err)
		return err;
	port->datagrams.max_inline = WEFT_VERBS_INLINE;
	queue->qp = port->datagrams.qp =
		weft_verbs_create_qp(port, &attr, &port->datagrams.max_inline);
	if (!queue->qp)
		return weft_queues_errno();
	weft_undo_push(&port->undo, weft_queues_destroy_qp, queue->qp);
	port->port.address.data_qpn = queue->qp->qp_num;
	err = weft_queues_start_ud(&port->port, queue->qp);
	return err ? err : weft_verbs_fill_queue(port, WEFT_VERBS_DATAGRAMS);
}

static int open_all(struct weft_verbs_port *port)
{
	int err = open_domains(port);

	if (err)
		return err;
	weft_undo_push(&port->undo, weft_verbs_unpin_all, port);
	weft_map_init(&port->neighbours_by_hash, weft_verbs_ctx(port)->env);
	weft_undo_push(&port->undo, weft_verbs_free_neighbours, port);
	port->control = (struct weft_ud){ 0 };
	err = weft_ud_open(&port->control, &port->port,
			   &weft_verbs_ctx(port)->log, &port->undo);
	if (!err)
		err = weft_verbs_pin(port, first_block_bytes(port));
	if (!err)
		err = open_cq(port);
	if (!err)
		err = weft_verbs_open_queues(port);
	return err ? err : open_datagram_qp(port);
}

int weft_verbs_set_up_port(struct weft_verbs_port *port)
{
	const struct ibv_device_attr *device = &port->device;
	const struct weft_context *ctx = weft_verbs_ctx(port);
	int err = -ENOMEM;

	if (ibv_query_device(port->port.context, &port->device))
		return weft_queues_errno();
	port->has_srq = device->max_srq >= WEFT_VERBS_QUEUES &&
			device->max_srq_wr >= WEFT_VERBS_MIN_ENTRIES;
	/* The id is random, so a node's ranks spread over the vectors. */
	port->port.vector =
		(unsigned int)(ctx->id %
			       weft_max(port->port.context->num_comp_vectors,
					1));
	port->max_inline = WEFT_VERBS_INLINE;
	for (size_t i = 0; i < WEFT_VERBS_RDMAS; i++)
		weft_verbs_push(&port->free_rdmas, i);
	weft_list_init(&port->ended);
	weft_map_init(&port->qps, ctx->env);
	weft_list_init(&port->open);
	weft_list_init(&port->closed);
	weft_list_init(&port->blocks);
	weft_list_init(&port->neighbours);

	for (unsigned int halvings = 0;
	     err == -ENOMEM && halvings <= MAX_HALVINGS; halvings++) {
		weft_undo_to(&port->undo, 0);
		choose_sizes(port, halvings);
		if (halvings == MAX_HALVINGS ||
		    weft_verbs_may_pin(port, first_block_bytes(port)))
			err = open_all(port);
	}
	weft_verbs_trace_port(
		port,
		"opened as %s: vendor %#x, part %u, firmware %.64s, %sCQ of %u "
		"on vector %u, send queues of %u, %s, %s thread domain: %s",
		port->index ? "a rail" : "the main port", device->vendor_id,
		device->vendor_part_id, device->fw_ver,
		port->extended_cq ? "extended " : "", port->sizes.cq,
		port->port.vector, port->qp_slots,
		port->has_srq ? "SRQs" : "no SRQ",
		port->parent != port->port.pd ? "a" : "no",
		err ? strerror(-err) : "ok");
	return err;
}
