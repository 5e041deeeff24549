// SPDX-License-Identifier: BSD-3-Clause
/* Posting work requests on RC queue pairs: packets, credits and probes. */
#include "net/path/verbs/post.h"
#include "net/path/verbs/rdma.h"

#define INJECTED_MAX (2 * sizeof(uint64_t) + WEFT_INJECT_MAX)

void weft_verbs_post_failed(struct weft_verbs_qp *qp, int err)
{
	weft_verbs_trace(qp, "posting failed: %s", strerror(err));
	weft_verbs_fault(qp, "the device refused a work request", false);
}

static void post(struct weft_verbs_qp *qp, struct ibv_send_wr *wr,
		 union weft_verbs_id id)
{
	struct ibv_send_wr *bad;
	int err;

	wr->wr_id = weft_verbs_take_slot(qp, id, &wr->send_flags);
	err = ibv_post_send(qp->qp, wr, &bad);
	if (weft_unlikely(err))
		weft_verbs_post_failed(qp, err);
}

/*
 * The stamp goes as it is and not in network order, since only weft reads it.
 * @flags has IBV_SEND_INLINE if @sge is not in registered memory.
 */
WEFT_NOINLINE static void send_by_request(struct weft_verbs_qp *qp,
					  struct ibv_sge sge, uint32_t stamp,
					  union weft_verbs_id id,
					  unsigned int flags)
{
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = sge.length != 0,
		.opcode = IBV_WR_SEND_WITH_IMM,
		.send_flags = flags,
		.imm_data = (__be32)stamp,
	};

	post(qp, &wr, id);
}

/* The same by ibv_wr_*(), where the provider has that. */
static inline void send(struct weft_verbs_qp *qp, struct ibv_sge sge,
			uint32_t stamp, union weft_verbs_id id,
			unsigned int flags)
{
	struct ibv_qp_ex *extended = qp->extended;
	const bool is_inline = flags & IBV_SEND_INLINE;
	int err;

	if (!extended) {
		send_by_request(qp, sge, stamp, id, flags);
		return;
	}
	extended->wr_id = weft_verbs_take_slot(qp, id, &flags);
	extended->wr_flags = flags;
	ibv_wr_start(extended);
	ibv_wr_send_imm(extended, (__be32)stamp);
	if (is_inline)
		ibv_wr_set_inline_data(extended, (void *)(uintptr_t)sge.addr,
				       sge.length);
	else
		ibv_wr_set_sge(extended, sge.lkey, sge.addr, sge.length);
	err = ibv_wr_complete(extended);
	if (weft_unlikely(err))
		weft_verbs_post_failed(qp, err);
}

/* The packet is numbered first, so that a failed post has it replayed. */
static inline void send_inline(struct weft_verbs_channel *channel,
			       struct weft_replay_link *link, size_t len,
			       bool last)
{
	struct weft_verbs_sent *sent = weft_verbs_next_sent(channel, link);
	const uint32_t stamp = weft_replay_stamp(link);

	sent->len = (uint16_t)len;
	link->sent++;
	send(channel->lanes[WEFT_VERBS_SHORT],
	     (struct ibv_sge){ (uintptr_t)sent->bytes, (uint32_t)len, 0 },
	     stamp,
	     (union weft_verbs_id){ .kind = WEFT_VERBS_PLAIN, .last = last },
	     IBV_SEND_INLINE | (last ? IBV_SEND_SIGNALED : 0));
}

static bool has_shared_buffer(const struct weft_verbs_channel *channel)
{
	return weft_has_share(channel->buffers,
			      channel->port->free_buffers.count);
}

static char *next_buffer(const struct weft_verbs_port *port)
{
	return weft_verbs_buffer(port, weft_verbs_top(&port->free_buffers));
}

static uint8_t take_buffer(struct weft_verbs_qp *qp, uint32_t seq)
{
	struct weft_verbs_port *port = qp->port;
	const uint8_t index =
		port->free_buffers.items[--port->free_buffers.count];

	port->buffer_users[index].qp = qp;
	port->buffer_users[index].seq = seq;
	qp->channel->buffers++;
	return index;
}

static void send_buffered(struct weft_verbs_channel *channel,
			  struct weft_replay_link *link, size_t len, bool last)
{
	struct weft_verbs_qp *qp = channel->lanes[len <= WEFT_VERBS_SHORT_PACKET
							  ? WEFT_VERBS_SHORT
							  : WEFT_VERBS_LONG];
	struct weft_verbs_sent *sent = weft_verbs_next_sent(channel, link);
	const uint32_t stamp = weft_replay_stamp(link);
	struct ibv_sge sge = { (uintptr_t)channel->reserved, (uint32_t)len,
			       channel->port->buffers.lkey };
	union weft_verbs_id id = { .kind = WEFT_VERBS_BUFFERED, .last = last };

	sent->len = (uint16_t)len;
	if (weft_unlikely(channel->reserved == channel->spare.base)) {
		id.kind = WEFT_VERBS_SPARE;
		sge.lkey = channel->spare_mr->lkey;
		sent->buffer = WEFT_VERBS_IN_SPARE;
		channel->spare_seq = link->sent;
		channel->spare_busy = true;
		channel->buffers++;
	} else {
		sent->buffer = id.index = take_buffer(qp, link->sent);
	}
	link->sent++;
	send(qp, sge, stamp, id, IBV_SEND_SIGNALED);
}

static bool may_send_short(const struct weft_verbs_channel *channel,
			   const struct weft_replay_link *link)
{
	return weft_replay_has_credit(link) &&
	       weft_verbs_has_slot(channel->lanes[WEFT_VERBS_SHORT],
				   WEFT_VERBS_SPARE_SLOTS);
}

WEFT_NOINLINE static bool start_sending(struct weft_verbs_channel *channel)
{
	const struct weft_env *env = weft_verbs_ctx(channel->port)->env;

	channel->sent = env->alloc(WEFT_REPLAY_WINDOW * sizeof(*channel->sent));
	if (!channel->sent)
		weft_verbs_wake_by(channel->port->verbs,
				   env->now() + WEFT_POOL_PATIENCE);
	return channel->sent;
}

void *weft_verbs_reserve(struct weft_link *base, size_t *room)
{
	struct weft_replay_link *link = weft_replay_link(base);
	struct weft_verbs_channel *channel;
	bool may_be_long;

	if (weft_unlikely(!link->direct))
		return weft_replay_reserve(link, room);
	channel = weft_verbs_channel(link->direct);
	if (!may_send_short(channel, link) ||
	    (weft_unlikely(!channel->sent) && !start_sending(channel)))
		return NULL;
	may_be_long = weft_verbs_has_slot(channel->lanes[WEFT_VERBS_LONG],
					  WEFT_VERBS_SPARE_SLOTS);
	if (may_be_long && has_shared_buffer(channel)) {
		channel->reserved = next_buffer(channel->port);
	} else if (*room <= channel->max_inline) {
		*room = channel->max_inline;
		return channel->reserved =
			       weft_verbs_next_sent(channel, link)->bytes;
	} else {
		channel->reserved =
			may_be_long ? weft_verbs_spare(channel) : NULL;
	}
	if (channel->reserved)
		*room = WEFT_VERBS_PACKET;
	return channel->reserved;
}

WEFT_HOT void weft_verbs_commit(struct weft_link *base, size_t len, bool last)
{
	struct weft_replay_link *link = weft_replay_link(base);
	struct weft_verbs_channel *channel;
	char *kept;

	if (weft_unlikely(!link->direct)) {
		weft_replay_commit(link, len, last);
		return;
	}
	channel = weft_verbs_channel(link->direct);
	link->ending = last;
	if (len > channel->max_inline) {
		send_buffered(channel, link, len, last);
		return;
	}
	kept = weft_verbs_next_sent(channel, link)->bytes;
	if (channel->reserved != kept)
		memcpy(kept, channel->reserved, len);
	send_inline(channel, link, len, last);
}

/*
 * Take the slots of the requests up to the next signalled one, and set the
 * fields that they share. Those sends then need no bookkeeping but a count.
 */
void weft_verbs_prepay(struct weft_verbs_channel *channel)
{
	struct weft_verbs_qp *qp = channel->lanes[WEFT_VERBS_SHORT];
	struct weft_verbs_port *port = qp->port;
	const unsigned int count = (unsigned int)weft_min(
		weft_verbs_signal_interval(port) - 1 - qp->unsignalled,
		weft_until(qp->max_slots,
			   qp->slots + WEFT_VERBS_SPARE_SLOTS + 1));

	if (!qp->extended || channel->max_inline < INJECTED_MAX ||
	    2 * (port->slots + count) + WEFT_VERBS_SPARE_SLOTS >
		    port->max_slots)
		return;
	qp->prepaid += count;
	qp->unsignalled += count;
	qp->slots += count;
	port->slots += count;
	qp->extended->wr_id = (union weft_verbs_id){ .kind = WEFT_VERBS_PLAIN,
						     .serial = qp->serial }
				      .wr_id;
	qp->extended->wr_flags = IBV_SEND_INLINE;
}

bool weft_verbs_send_ack(struct weft_channel *base)
{
	struct weft_verbs_qp *qp =
		weft_verbs_channel(base)->lanes[WEFT_VERBS_SHORT];

	if (!weft_verbs_has_slot(qp, 0))
		return false;
	send_by_request(qp, (struct ibv_sge){ 0 },
			weft_replay_stamp(base->link),
			(union weft_verbs_id){ .kind = WEFT_VERBS_PLAIN }, 0);
	return true;
}

bool weft_verbs_send_setup(struct weft_verbs_channel *channel,
			   struct weft_bytes setup)
{
	struct weft_verbs_qp *qp = channel->lanes[WEFT_VERBS_SHORT];
	union weft_verbs_id id = { .kind = WEFT_VERBS_BUFFERED };
	char *to;

	if (!weft_verbs_has_slot(qp, WEFT_VERBS_SPARE_SLOTS) ||
	    !has_shared_buffer(channel))
		return false;
	to = memcpy(next_buffer(qp->port), setup.data, setup.len);
	/* A number outside the window, since this is never replayed. */
	id.index = take_buffer(qp, channel->base.link->acked - 1);
	send_by_request(qp,
			(struct ibv_sge){ (uintptr_t)to, (uint32_t)setup.len,
					  qp->port->buffers.lkey },
			WEFT_VERBS_RAIL_SETUP, id, IBV_SEND_SIGNALED);
	return true;
}

/*
 * Probe with a zero-length RDMA write. The peer's NIC acknowledges it even if
 * the process is stopped, and it fails only if the QP or the network is gone.
 */
void weft_verbs_probe(struct weft_verbs_qp *qp)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE,
				  .send_flags = IBV_SEND_SIGNALED };

	/*
	 * A signalled request in flight would fail too, so it serves as the
	 * probe.
	 */
	if (qp->slots == qp->unsignalled && weft_verbs_has_slot(qp, 0))
		post(qp, &wr,
		     (union weft_verbs_id){ .kind = WEFT_VERBS_PLAIN });
}
