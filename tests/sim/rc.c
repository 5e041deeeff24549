// SPDX-License-Identifier: BSD-3-Clause
/* What the adapters do for a channel, without their processes. */
#include <stdlib.h>

#include "tests/sim/adapter.h"

enum {
	TRIES = 7
};

struct channel *rc_find(struct end end)
{
	const struct adapter *adapter = adapter_with(end.port);
	struct channel *channel = adapter && end.qpn < adapter->channel_capacity
					  ? adapter->channels[end.qpn]
					  : NULL;

	return channel && channel->self.psn == end.psn ? channel : NULL;
}

static void on_notice(void *arg)
{
	struct work *notice = arg;
	const struct channel *channel = rc_find(notice->to);

	if (channel)
		adapter_raise(channel->adapter, notice->seq, notice);
	else
		free(notice);
}

void rc_notify(const struct channel *channel, enum adapter_queue queue,
	       int status, uint64_t delay)
{
	struct work *notice = work_new(0);

	notice->to = channel->self;
	notice->seq = queue;
	notice->status = status;
	call_at(world.now + delay, on_notice, notice);
}

void rc_flush(struct channel *channel)
{
	channel->state = QP_ERROR;
	weft_list_for_each_entry(struct work, work,
				 &channel->lanes[LANE_RDMA].posted, node) {
		work->status = -EAGAIN;
		weft_list_remove(&work->node);
		adapter_raise(channel->adapter, QUEUE_COMPLETIONS, work);
	}
}

void rc_fail(struct channel *channel, int status)
{
	if (channel->state == QP_ERROR)
		return;
	trace("channel %u.%u fails with %d", channel->self.port,
	      channel->self.qpn, status);
	rc_flush(channel);
	rc_notify(channel, QUEUE_ERRORS, status, 0);
}

/* Return: the channel that takes @work, which has just arrived, or NULL. */
static struct channel *receiver(const struct work *work)
{
	struct channel *channel = rc_find(work->to);

	return channel && channel->state == QP_READY &&
			       channel->peer.psn == work->from.psn &&
			       adapter_reaches(adapter_with(work->from.port),
					       channel->adapter, work->route)
		       ? channel
		       : NULL;
}

/* Each lane keeps its order in each direction, however late one packet is. */
static void transmit(const struct channel *channel, struct work *work,
		     uint64_t *last, void (*arrive)(void *arg))
{
	const uint64_t delay =
		roll(fabric.link_delay * (chance(fabric.reorder) ? 8 : 1));

	work->from = channel->self;
	work->to = channel->peer;
	work->route = channel->base.route;
	*last = weft_max(*last, world.now + WEFT_US + delay);
	call_at(*last, arrive, work);
}

static void start_timer(struct channel *channel, enum lane_id id);

static void complete(struct channel *channel, struct work *work,
		     const struct work *reply)
{
	if (reply->status) {
		rc_fail(channel, reply->status);
		return;
	}
	if (reply->len && !work->read.mr)
		memcpy(work->read.to, reply->bytes, reply->len);
	else if (reply->len)
		pins_land(&channel->adapter->pins, &work->read, work->sink_key,
			  reply->bytes);
	weft_list_remove(&work->node);
	adapter_raise(channel->adapter, QUEUE_COMPLETIONS, work);
	channel->lanes[work->lane].timeouts = 0;
	start_timer(channel, work->lane);
}

static void on_reply(void *arg)
{
	struct work *reply = arg;
	struct channel *channel = receiver(reply);
	struct work *first =
		channel ? work_first(&channel->lanes[reply->lane].posted)
			: NULL;

	if (first && first->psn == reply->psn)
		complete(channel, first, reply);
	free(reply);
}

/*
 * A read is carried out again each time that it is repeated, and a write is
 * not. Return: whether the key allows it.
 */
static bool carry_out(const struct adapter *adapter, const struct work *request,
		      bool is_new, struct work *reply)
{
	char *bytes;

	if (!request->read.len || (request->writes && !is_new))
		return true;
	if (!request->on_region)
		return pins_fetch(&adapter->pins, &request->read, reply->bytes);
	bytes = adapter_resolve(adapter, request);
	if (bytes && request->writes)
		memcpy(bytes, request->bytes, request->len);
	else if (bytes)
		memcpy(reply->bytes, bytes, reply->len);
	return bytes;
}

static void send_reply(struct channel *channel, const struct work *request,
		       bool is_new)
{
	struct work *reply = work_new(request->writes ? 0 : request->read.len);

	reply->lane = request->lane;
	reply->psn = request->psn;
	if (!carry_out(channel->adapter, request, is_new, reply)) {
		reply->status = -EACCES;
		rc_fail(channel, -EIO);
	}
	transmit(channel, reply, &channel->lanes[reply->lane].last_reply,
		 on_reply);
}

static void on_request(void *arg)
{
	struct work *work = arg;
	struct channel *channel = receiver(work);
	struct lane *lane = channel ? &channel->lanes[work->lane] : NULL;
	bool is_new;

	if (!lane || work->psn > lane->expected_psn || chance(fabric.rc_drop)) {
		free(work);
		return;
	}
	is_new = work->psn == lane->expected_psn;
	lane->expected_psn += is_new;
	send_reply(channel, work, is_new);
	if (!is_new || work->lane == LANE_RDMA) {
		free(work);
		return;
	}
	channel->arrivals++;
	adapter_raise(channel->adapter,
		      work->lane == LANE_SHORT ? QUEUE_SHORT : QUEUE_LONG,
		      work);
}

static void send_request(struct channel *channel, const struct work *work)
{
	if (channel->state == QP_READY)
		transmit(channel, work_copy(work),
			 &channel->lanes[work->lane].last_request, on_request);
}

static void on_timeout(struct channel *channel, enum lane_id id)
{
	struct lane *lane = &channel->lanes[id];

	if (++lane->timeouts == TRIES) {
		rc_fail(channel, -ETIMEDOUT);
		return;
	}
	weft_list_for_each_entry(struct work, work, &lane->posted, node)
		send_request(channel, work);
	start_timer(channel, id);
}

static void on_timer(void *arg)
{
	struct work *timer = arg;
	struct channel *channel = rc_find(timer->to);
	struct lane *lane = channel ? &channel->lanes[timer->lane] : NULL;
	const bool waits = lane && channel->state != QP_ERROR &&
			   !weft_list_empty(&lane->posted);

	if (waits && world.now < lane->timeout_at) {
		call_at(lane->timeout_at, on_timer, timer);
		return;
	}
	if (lane)
		lane->timer_runs = false;
	if (waits)
		on_timeout(channel, timer->lane);
	free(timer);
}

static void start_timer(struct channel *channel, enum lane_id id)
{
	struct lane *lane = &channel->lanes[id];
	struct work *timer;

	lane->timeout_at =
		world.now +
		channel->adapter->replay.path.ctx->settings.ack_timeout;
	if (lane->timer_runs)
		return;
	lane->timer_runs = true;
	timer = work_new(0);
	timer->to = channel->self;
	timer->lane = id;
	call_at(lane->timeout_at, on_timer, timer);
}

void rc_post(struct channel *channel, struct work *work)
{
	struct lane *lane = &channel->lanes[work->lane];

	expect(channel->state != QP_INIT && !channel->closed);
	if (weft_list_empty(&lane->posted))
		start_timer(channel, work->lane);
	work->psn = lane->next_psn++;
	/* Its completion finds the channel by this. */
	work->to = channel->self;
	weft_list_append(&lane->posted, &work->node);
	send_request(channel, work);
	if (channel->state == QP_ERROR)
		rc_flush(channel);
	else if (chance(fabric.rc_fault))
		rc_fail(channel, -EIO);
}
