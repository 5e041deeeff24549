// SPDX-License-Identifier: BSD-3-Clause
/* The life of an RC queue pair. */
#include <errno.h>
#include <math.h>

#include "ibv/queues.h"
#include "net/path/verbs/verbs.h"

/*
 * How long to wait for IBV_EVENT_QP_LAST_WQE_REACHED before destroying a closed
 * QP anyway. Soft-RoCE may never raise that event.
 */
#define LAST_RECEIVE_WAIT (50 * WEFT_MS)

enum {
	PSN_MASK = 0xffffff,
	RETRIES = 6,	     /* Soft-RoCE takes 7 to mean for ever */
	RNR_FOREVER = 7,     /* a peer that is only slow must not fail */
	RNR_PAUSE_CODE = 12, /* 0.64 ms */
};

struct params {
	uint32_t qpn;
	uint32_t psn;
	uint32_t max_reads_in;
};

_Static_assert(sizeof(struct params) <= sizeof(struct weft_link_params), "");

void weft_verbs_fault(struct weft_verbs_link *link, const char *why)
{
	if (link->fault)
		return;
	link->fault = why;
	weft_verbs_trace(link,
			 "failed with %u send slots and %u reads in flight, %u "
			 "credits: %s",
			 link->slots, link->reads, link->credits, why);
	link->credits = 0;
	link->link.path->ctx->wake_sleepers = true;
	if (link->link.conn)
		weft_list_append(&weft_verbs_of(link->link.path)->faulty,
				 &link->faulty);
}

/*
 * The network shows nothing: UD has no acknowledgements, and an RC QP gives
 * none before its process has moved it to RTR.
 */
enum weft_cm_presence weft_verbs_presence(struct weft_link *base,
					  uint64_t peer_id)
{
	struct weft_verbs_link *link = weft_verbs_link(base);
	const enum weft_cm_presence presence =
		weft_nearby_check(&link->nearby, peer_id);

	if (link->nearby.gone)
		weft_verbs_fault(link,
				 "its process has ended or closed its worker");
	return presence;
}

/* No query gives the inline limit, so ask for less until the device agrees. */
static struct ibv_qp *create_qp(struct weft_verbs *verbs,
				struct weft_verbs_link *link)
{
	struct weft_cache *cache = &(verbs->main ? verbs->main : verbs)->cache;

	for (uint32_t want = verbs->max_inline;; want /= 2) {
		struct ibv_qp_init_attr attr = {
			.qp_context = link,
			.send_cq = verbs->cq,
			.recv_cq = verbs->cq,
			.srq = verbs->srq,
			.cap = { .max_send_wr = verbs->link_slots,
				 .max_send_sge = 1,
				 .max_inline_data = want },
			.qp_type = IBV_QPT_RC,
		};
		struct ibv_qp *qp = ibv_create_qp(verbs->port.pd, &attr);

		/* A queue pair is pinned too, under the same limit. */
		if (!qp && errno == ENOMEM && weft_cache_evict_idle(cache))
			qp = ibv_create_qp(verbs->port.pd, &attr);
		if (qp) {
			verbs->max_inline = want;
			link->max_inline = (uint32_t)weft_min(
				attr.cap.max_inline_data, WEFT_VERBS_INLINE);
		}
		if (qp || !want)
			return qp;
	}
}

static int init_qp(const struct weft_verbs *verbs, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = verbs->port.pkey_index,
		.port_num = verbs->port.number,
		/*
		 * Remote write is for the zero-length write that probes a peer.
		 * No mr allows remote writes.
		 */
		.qp_access_flags =
			IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	};

	return -ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				      IBV_QP_ACCESS_FLAGS);
}

int weft_verbs_open_link(struct weft_path *path, struct weft_bytes peer,
			 struct weft_link *offered, struct weft_link **out)
{
	struct weft_verbs *verbs = weft_verbs_of(path);
	const struct weft_env *env = path->ctx->env;
	struct weft_verbs_link *link = weft_zalloc(env, sizeof(*link));
	struct params params = { .max_reads_in = verbs->max_reads_in };
	int err;

	(void)offered;
	if (!link)
		return weft_fail_memory();
	link->qp = create_qp(verbs, link);
	err = link->qp ? init_qp(verbs, link->qp) : weft_queues_errno();
	if (!link->qp || err) {
		if (link->qp)
			ibv_destroy_qp(link->qp);
		env->free(link);
		return weft_fail(
			err,
			"%s: cannot create a queue pair beside %zu "
			"others: %s; raise 'ulimit -l' if it is too low",
			verbs->port.name, verbs->links.count, strerror(-err));
	}
	/*
	 * A random PSN, so that stale packets for an earlier QP with the same
	 * number are not accepted.
	 */
	params.psn = link->psn = (uint32_t)weft_random64(env) & PSN_MASK;
	params.qpn = link->qp->qp_num;
	memcpy(&link->link.params, &params, sizeof(params));
	link->peer = weft_port_decode(peer);
	link->link.path = path;
	link->max_slots = verbs->link_slots;
	link->serial = ++verbs->last_serial;
	link->by_qpn.key = params.qpn;
	weft_map_insert(&verbs->links, &link->by_qpn);
	weft_list_append(&verbs->open, &link->node);
	weft_list_init(&link->faulty);
	weft_list_init(&link->owing);
	weft_verbs_trace(link,
			 "created RC, to INIT: PSN %#x, P_Key %#x at index %u, "
			 "%u send slots, inline up to %u",
			 link->psn, verbs->port.address.pkey,
			 verbs->port.pkey_index, verbs->link_slots,
			 link->max_inline);
	*out = &link->link;
	return 0;
}

/* The QP's local ACK timeout is 4.096 us * 2^code, or none for 0. Round up. */
static uint8_t timeout_code(uint64_t nanoseconds)
{
	uint8_t code = 1;

	if (nanoseconds == WEFT_NEVER)
		return 0;
	while (code < 31 && UINT64_C(4096) << code < nanoseconds)
		code++;
	return code;
}

static void trace_rtr(const struct weft_verbs_link *link,
		      const struct ibv_qp_attr *attr, int err)
{
	const struct ibv_ah_attr *ah = &attr->ah_attr;
	char route[320];
	struct weft_text text = WEFT_TEXT(route);

	if (!weft_tracing(&link->link.path->ctx->log))
		return;
	weft_port_describe_route(&weft_verbs_of(link->link.path)->port,
				 &link->peer, &text);
	if (ah->is_global)
		weft_text_add(&text,
			      ", GRH with GID index %u and traffic class %u",
			      ah->grh.sgid_index, ah->grh.traffic_class);
	weft_verbs_trace(link,
			 "to RTR%s, SL %u, remote QP %#x, remote PSN %#x, MTU "
			 "%u, max_dest_rd_atomic %u, min_rnr_timer %u: %s",
			 route, ah->sl, attr->dest_qp_num, attr->rq_psn,
			 128u << attr->path_mtu, attr->max_dest_rd_atomic,
			 attr->min_rnr_timer, err ? strerror(err) : "ok");
}

static int move_to_rts(struct weft_verbs_link *link, struct ibv_qp_attr *attr)
{
	int err;

	attr->qp_state = IBV_QPS_RTS;
	err = ibv_modify_qp(link->qp, attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
				    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_MAX_QP_RD_ATOMIC);
	weft_verbs_trace(link,
			 "to RTS, PSN %#x, timeout %u (%.1f ms), retry_cnt %u, "
			 "rnr_retry %u, max_rd_atomic %u: %s",
			 attr->sq_psn, attr->timeout,
			 attr->timeout
				 ? (double)(UINT64_C(4096) << attr->timeout) /
					   WEFT_MS
				 : INFINITY,
			 attr->retry_cnt, attr->rnr_retry, attr->max_rd_atomic,
			 err ? strerror(err) : "ok");
	return err;
}

int weft_verbs_join_link(struct weft_link *base,
			 const struct weft_link_params *bytes)
{
	struct weft_verbs_link *link = weft_verbs_link(base);
	const struct weft_verbs *verbs = weft_verbs_of(base->path);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = weft_port_route(&verbs->port, &link->peer),
		.path_mtu = (enum ibv_mtu)weft_min(verbs->port.address.mtu,
						   link->peer.mtu),
		.max_dest_rd_atomic = verbs->max_reads_in,
		.min_rnr_timer = RNR_PAUSE_CODE,
		.sq_psn = link->psn,
		.timeout = timeout_code(base->path->ctx->settings.ack_timeout),
		.retry_cnt = RETRIES,
		.rnr_retry = RNR_FOREVER,
	};
	struct params params;
	int err;

	weft_nearby_close(&link->nearby);
	memcpy(&params, bytes, sizeof(params));
	attr.dest_qp_num = params.qpn;
	attr.rq_psn = params.psn & PSN_MASK;
	attr.max_rd_atomic =
		(uint8_t)weft_min(verbs->max_reads_out, params.max_reads_in);
	err = ibv_modify_qp(link->qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
				    IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				    IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER);
	trace_rtr(link, &attr, err);
	/*
	 * On RoCE, RTR resolves the peer's MAC address, which times out if an
	 * ARP or ND packet is lost. The handshake can try again.
	 */
	if (err == ETIMEDOUT)
		return -EAGAIN;
	if (!err)
		err = move_to_rts(link, &attr);
	if (err)
		return weft_fail(-err, "%s: cannot connect a queue pair: %s",
				 verbs->port.name, strerror(err));
	link->credits = WEFT_VERBS_CREDITS;
	return 0;
}

/*
 * Move the QP to the error state, which stops remote access at once, and
 * destroy it later. Some drivers remove a destroyed QP's unpolled completions
 * from the CQ, and we would lose the SRQ buffers that they refer to.
 */
void weft_verbs_close_link(struct weft_link *base)
{
	struct weft_verbs_link *link = weft_verbs_link(base);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	weft_verbs_trace(link, "to ERR, with %u send slots in use",
			 link->slots);
	ibv_modify_qp(link->qp, &attr, IBV_QP_STATE);
	weft_nearby_close(&link->nearby);
	link->fault = "it is closed";
	link->destroy_at = base->path->ctx->env->now() + LAST_RECEIVE_WAIT;
	weft_list_remove(&link->faulty);
	weft_list_remove(&link->owing);
	weft_list_move(&weft_verbs_of(base->path)->closed, &link->node);
	for (size_t i = 0; i < WEFT_VERBS_RAILS; i++)
		if (link->rails[i])
			weft_verbs_close_rail(link->rails[i], NULL);
}

void weft_verbs_destroy_link(struct weft_verbs_link *link)
{
	struct weft_verbs *verbs = weft_verbs_of(link->link.path);

	weft_verbs_trace(link, "destroyed %s LAST_WQE_REACHED",
			 link->destroy_at ? "without" : "after");
	ibv_destroy_qp(link->qp);
	weft_verbs_drop_spare(link);
	for (int i = 0; link->buffers && i < WEFT_VERBS_BUFFERS; i++)
		if (verbs->buffer_owners[i] == link)
			weft_verbs_free_buffer(verbs, i);
	/* Their completions will not come now. */
	for (int i = 0; i < WEFT_VERBS_READS; i++)
		if (verbs->reads[i].link == link)
			weft_verbs_fail_read(verbs, i);
	verbs->slots -= link->slots;
	weft_map_remove(&verbs->links, &link->by_qpn);
	weft_list_remove(&link->node);
	verbs->path.ctx->env->free(link);
}
