// SPDX-License-Identifier: BSD-3-Clause
/* Queue pairs, their states, and address handles. */
#include <time.h>

#include "library.h"

enum {
	/* What mlx5 pins for a request: a header and the rest, in blocks. */
	WQE_HEADER = 36,
	WQE_BLOCK = 64,
};

#define ADDRESS (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define RC_RTR                                                           \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | \
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_RTS                                               \
	(IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | \
	 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define RC_LATER (IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER)

/* Any state may also go to RESET or ERR, with no attribute. */
static const struct transition {
	enum ibv_qp_state from, to;
	struct {
		int needed, optional;
	} rc, ud;
} transitions[] = {
	{ IBV_QPS_RESET,
	  IBV_QPS_INIT,
	  { ADDRESS | IBV_QP_ACCESS_FLAGS, 0 },
	  { ADDRESS | IBV_QP_QKEY, 0 } },
	{ IBV_QPS_INIT,
	  IBV_QPS_INIT,
	  { 0, ADDRESS | IBV_QP_ACCESS_FLAGS },
	  { 0, ADDRESS | IBV_QP_QKEY } },
	{ IBV_QPS_INIT,
	  IBV_QPS_RTR,
	  { RC_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	  { 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_RTR,
	  IBV_QPS_RTS,
	  { RC_RTS, RC_LATER },
	  { IBV_QP_SQ_PSN, IBV_QP_QKEY } },
	{ IBV_QPS_RTS, IBV_QPS_RTS, { 0, RC_LATER }, { 0, IBV_QP_QKEY } },
};

#define FIELD(flag, name, max)                                        \
	{                                                             \
		flag, max, #name, offsetof(struct ibv_qp_attr, name), \
			sizeof(((struct ibv_qp_attr *)0)->name)       \
	}

static const struct field {
	int flag;
	uint32_t max;
	const char *name;
	size_t offset, size;
} fields[] = {
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags, 15),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index, HCA_PKEYS - 1),
	FIELD(IBV_QP_PORT, port_num, HCA_PORTS),
	/* The top bit is privileged. */
	FIELD(IBV_QP_QKEY, qkey, INT32_MAX),
	FIELD(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_4096),
	FIELD(IBV_QP_TIMEOUT, timeout, 31),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt, 7),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry, 7),
	FIELD(IBV_QP_RQ_PSN, rq_psn, HCA_24_BITS),
	FIELD(IBV_QP_SQ_PSN, sq_psn, HCA_24_BITS),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, UINT8_MAX),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, UINT8_MAX),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 31),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num, HCA_24_BITS),
};

static void check_route(const struct context *context,
			const struct ibv_ah_attr *route)
{
	forbid(hca_route_flaw(port_of(context, route->port_num), route));
}

/* On RoCE the kernel keeps the caller until ARP has found the next hop. */
static bool find_neighbour(struct context *context,
			   const struct ibv_ah_attr *route)
{
	const struct hca_request request = { .command = HCA_LOOK_UP,
					     .route = *route };
	struct timespec left;
	long ms;

	if (!port_of(context, route->port_num)->roce)
		return true;
	ms = command(context, &request, -1);
	left = (struct timespec){ ms / 1000, ms % 1000 * 1000000 };
	while (ms && nanosleep(&left, &left))
		;
	return ms < HCA_ARP_TIMEOUT_MS;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *route)
{
	struct ah *ah;

	check_route(CONTEXT(pd->context), route);
	if (!find_neighbour(CONTEXT(pd->context), route))
		return refuse(ETIMEDOUT);
	ah = allocate(sizeof(*ah));
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	ah->route = *route;
	OBJECT(pd, pd)->users++;
	adopt(CONTEXT(pd->context), &ah->object, "an address handle", ah);
	return &ah->ibv;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	OBJECT(pd, ah->pd)->users--;
	disown(OBJECT(ah, ah));
	return 0;
}

static void count_uses(struct qp *qp, int change)
{
	OBJECT(pd, qp->ibv.pd)->users += change;
	OBJECT(cq, qp->ibv.send_cq)->users += change;
	OBJECT(cq, qp->ibv.recv_cq)->users += change;
	qp->receives->object.users += change;
	CONTEXT(qp->ibv.context)->qp_count += change;
}

static bool reserve(struct qp *qp, struct ibv_pd *pd,
		    const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;
	const size_t request_bytes = weft_round_up(
		WQE_HEADER +
			weft_max(cap->max_inline_data,
				 cap->max_send_sge * sizeof(struct ibv_sge)),
		WQE_BLOCK);

	if (!charge(CONTEXT(pd->context), &qp->object,
		    cap->max_send_wr * request_bytes))
		return false;
	qp->receives = init->srq ? (struct srq *)init->srq
				 : open_receives(pd, cap->max_recv_wr,
						 cap->max_recv_sge, false);
	if (!qp->receives)
		refund(&qp->object);
	return qp->receives;
}

/* Undo a queue pair that the adapter has refused. */
static void abandon(struct qp *qp)
{
	count_uses(qp, -1);
	if (!qp->ibv.srq)
		ibv_destroy_srq(&qp->receives->ibv);
	close_queue(&qp->object, &qp->sends);
	disown(&qp->object);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct context *context = CONTEXT(pd->context);
	const struct ibv_qp_cap *cap = &init->cap;
	struct hca_request request = { .command = HCA_QP };
	struct qp *qp;
	int qpn;

	if (init->qp_type != IBV_QPT_RC && init->qp_type != IBV_QPT_UD)
		return refuse(EOPNOTSUPP);
	REQUIRE(cap->max_send_wr <= context->is->max_wr &&
			(init->srq || cap->max_recv_wr <= context->is->max_wr),
		"a queue pair of %u sends and %u receives exceeds max_qp_wr",
		cap->max_send_wr, cap->max_recv_wr);
	REQUIRE(cap->max_send_sge <= HCA_SGES, "%u entries exceed max_sge",
		cap->max_send_sge);
	REQUIRE(init->send_cq->context == pd->context &&
			init->recv_cq->context == pd->context &&
			(!init->srq || init->srq->context == pd->context),
		"a queue pair is given another device's queue");
	/* Trying is the only way to learn this limit. */
	if (cap->max_inline_data > context->is->max_inline)
		return refuse(EINVAL);
	qp = allocate(sizeof(*qp));
	if (context->qp_count >= context->is->max_qp ||
	    !reserve(qp, pd, init)) {
		free(qp);
		return refuse(ENOMEM);
	}
	qp->ibv = (struct ibv_qp){ .context = pd->context,
				   .qp_context = init->qp_context,
				   .pd = pd,
				   .send_cq = init->send_cq,
				   .recv_cq = init->recv_cq,
				   .srq = init->srq,
				   .qp_type = init->qp_type };
	qp->attr.cap = *cap;
	qp->signal_all = init->sq_sig_all;
	qp->sends.max_sge = cap->max_send_sge;
	qp->sends.datagrams = init->qp_type == IBV_QPT_UD;
	count_uses(qp, 1);
	adopt(context, &qp->object, "a queue pair", qp);
	request.queue.pd = OBJECT(pd, pd)->id;
	request.queue.send_cq = OBJECT(cq, init->send_cq)->id;
	request.queue.recv_cq = OBJECT(cq, init->recv_cq)->id;
	request.queue.rq = qp->receives->object.id;
	request.queue.type = init->qp_type;
	qpn = open_queue(&qp->object, &qp->sends, cap->max_send_wr,
			 sizeof(struct hca_send), &request);
	if (qpn < 0) {
		abandon(qp);
		return refuse(-qpn);
	}
	qp->ibv.qp_num = qpn;
	return &qp->ibv;
}

static void check_transition(const struct qp *qp, enum ibv_qp_state to,
			     int mask)
{
	const bool rc = qp->ibv.qp_type == IBV_QPT_RC;
	bool known = to == IBV_QPS_RESET || to == IBV_QPS_ERR;
	int needed = 0, optional = 0;

	for (size_t i = 0; i < WEFT_COUNT(transitions); i++) {
		const struct transition *row = &transitions[i];

		if (row->from != qp->ibv.state || row->to != to)
			continue;
		known = true;
		needed = rc ? row->rc.needed : row->ud.needed;
		optional = rc ? row->rc.optional : row->ud.optional;
	}
	REQUIRE(known, "a queue pair cannot go from state %d to %d",
		qp->ibv.state, to);
	REQUIRE((mask & ~optional & ~IBV_QP_STATE) == needed,
		"going to state %d takes the attributes %#x, not %#x", to,
		needed, mask & ~IBV_QP_STATE);
}

static void merge(struct ibv_qp_attr *into, const struct ibv_qp_attr *attr,
		  int mask)
{
	for (size_t i = 0; i < WEFT_COUNT(fields); i++) {
		const struct field *field = &fields[i];
		const void *from = (const char *)attr + field->offset;
		uint32_t value;

		if (!(mask & field->flag))
			continue;
		value = field->size == 1   ? *(const uint8_t *)from
			: field->size == 2 ? *(const uint16_t *)from
					   : *(const uint32_t *)from;
		REQUIRE(value <= field->max, "%s is %#x, above %#x",
			field->name, value, field->max);
		memcpy((char *)into + field->offset, from, field->size);
	}
	if (mask & IBV_QP_AV)
		into->ah_attr = attr->ah_attr;
}

static void check_attributes(const struct context *context,
			     const struct ibv_qp_attr *attr, int mask)
{
	const struct hca_port *port = port_of(context, attr->port_num);

	REQUIRE(port->pkeys[attr->pkey_index] & 0x7fff,
		"pkey_index %u is an empty slot", attr->pkey_index);
	REQUIRE(weft_max(attr->max_rd_atomic, attr->max_dest_rd_atomic) <=
			context->is->reads,
		"%u reads out and %u in exceed the device's limit",
		attr->max_rd_atomic, attr->max_dest_rd_atomic);
	if (!(mask & IBV_QP_AV))
		return;
	check_route(context, &attr->ah_attr);
	REQUIRE(attr->ah_attr.port_num == attr->port_num,
		"a route names another port than its queue pair's");
	REQUIRE(attr->path_mtu && 128u << attr->path_mtu <= port->mtu,
		"path_mtu %u is not within the port's", 128u << attr->path_mtu);
}

static int tell_fabric(struct qp *qp, enum ibv_qp_state state)
{
	struct hca_request request = { .command = HCA_MODIFY,
				       .id = qp->object.id,
				       .attr = qp->attr };
	int err;

	request.attr.qp_state = state;
	err = -command(qp->object.context, &request, -1);
	if (!err)
		qp->ibv.state = state;
	if (state == IBV_QPS_RESET)
		purge(qp);
	return err;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)ibv;
	const enum ibv_qp_state to =
		mask & IBV_QP_STATE ? attr->qp_state : ibv->state;

	check_transition(qp, to, mask);
	merge(&qp->attr, attr, mask);
	if (to != IBV_QPS_RESET && to != IBV_QPS_ERR)
		check_attributes(qp->object.context, &qp->attr, mask);
	if (mask & IBV_QP_AV &&
	    !find_neighbour(qp->object.context, &attr->ah_attr))
		return ETIMEDOUT;
	return tell_fabric(qp, to);
}

int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
		 struct ibv_qp_init_attr *init)
{
	const struct qp *qp = (struct qp *)ibv;

	(void)mask;
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp->sends.ring->state;
	*init = (struct ibv_qp_init_attr){ ibv->qp_context, ibv->send_cq,
					   ibv->recv_cq,    ibv->srq,
					   attr->cap,	    ibv->qp_type,
					   qp->signal_all };
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct qp *qp = (struct qp *)ibv;
	struct srq *own = ibv->srq ? NULL : qp->receives;
	const uint64_t delay = CONTEXT(ibv->context)->is->destroy_delay;

	if (delay && ibv->qp_type == IBV_QPT_RC && !getenv("HCA_DRIVER"))
		usleep((useconds_t)(1000 * delay));
	tell_fabric(qp, IBV_QPS_RESET);
	count_uses(qp, -1);
	destroy(&qp->object, &qp->sends);
	return own ? ibv_destroy_srq(&own->ibv) : 0;
}
