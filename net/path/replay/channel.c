// SPDX-License-Identifier: BSD-3-Clause
/*
 * Agreeing on a channel, and closing it.
 *
 * Each STATUS holds its sender's epoch and stage, and a side sends one whenever
 * those change. Within an epoch a stage only rises, or ends as CLOSED. So a
 * STATUS may be lost, repeated or late, and both sides may begin at once.
 *
 *	WANTED  ->              the peer checks for room, and creates its end
 *	        <-  OPEN        we create ours, and join it to the peer's
 *	JOINED  ->              the peer joins its end
 *	        <-  JOINED
 *
 * Nothing is created before both sides have room, so a refusal costs only two
 * datagrams. A side closes its end without asking: what the peer still sends to
 * it gets no acknowledgement, and is replayed.
 */
#include "net/path/replay/steps.h"

/* Before the next attempt. It doubles with each that comes to nothing. */
#define FIRST_BACKOFF (250 * WEFT_MS)
#define MAX_DOUBLINGS 8

static void announce(struct weft_replay_link *link,
		     enum weft_channel_stage stage)
{
	static const char *const names[] = { "closed", "wanted", "open",
					     "joining", "joined" };

	weft_replay_trace(link, "channel %u is %s", link->epoch, names[stage]);
	link->stage = (uint8_t)stage;
	weft_replay_tell(link, 1u << link->route);
	weft_replay_start_timer(link);
}

static void take_room(struct weft_replay_link *link)
{
	weft_replay_for(link)->channel_count++;
	link->settled = true;
	link->peer_stage = WEFT_CHANNEL_CLOSED;
	announce(link, WEFT_CHANNEL_WANTED);
}

void weft_replay_want_channel(struct weft_replay_link *link)
{
	link->epoch++;
	take_room(link);
}

static void back_off(struct weft_replay_link *link)
{
	link->promote_after = weft_replay_ctx(link)->env->now() +
			      (FIRST_BACKOFF << link->setbacks);
	link->setbacks += link->setbacks < MAX_DOUBLINGS;
}

void weft_replay_close_channel(struct weft_replay_link *link)
{
	struct weft_replay *replay = weft_replay_for(link);
	struct weft_channel *channel = link->channel;

	if (!link->stage)
		return;
	if (link->direct && link->acked != channel->first_seq)
		link->setbacks = 0;
	back_off(link);
	link->stage = WEFT_CHANNEL_CLOSED;
	if (channel) {
		weft_list_remove(&channel->node);
		replay->carrier->close_channel(channel);
		channel->link = NULL;
	} else {
		replay->channel_count--;
	}
	link->channel = NULL;
	link->direct = NULL;
	link->traffic = 0;
	/* The answer says which of the restored packets the peer lacks. */
	if (link->acked != link->sent)
		weft_replay_ask(link, 1u << link->route);
	else if (link->ending)
		weft_replay_flushed(link);
	announce(link, WEFT_CHANNEL_CLOSED);
}

static void open_end(struct weft_replay_link *link)
{
	struct weft_replay *replay = weft_replay_for(link);
	struct weft_channel *channel = replay->carrier->open_channel(link);

	if (!channel) {
		weft_replay_close_channel(link);
		return;
	}
	channel->link = link;
	channel->link_id = link->slot.id;
	channel->route = link->route;
	channel->packets = link->sent + link->received;
	channel->idle_since = replay->path.ctx->env->now();
	weft_list_append(&replay->channels, &channel->node);
	link->channel = channel;
	announce(link, WEFT_CHANNEL_OPEN);
}

static void on_ready(struct weft_replay_link *link)
{
	weft_replay_ctx(link)->counters[WEFT_COUNTER_PROMOTIONS]++;
	weft_replay_ctx(link)->wake_sleepers = true;
	link->channel->first_seq = link->sent;
	if (link->acked == link->sent)
		link->direct = link->channel;
	link->level = 0;
	weft_replay_restart_timer(link);
}

void weft_replay_joined(struct weft_channel *channel)
{
	struct weft_replay_link *link = channel->link;

	announce(link, WEFT_CHANNEL_JOINED);
	if (weft_replay_is_ready(link))
		on_ready(link);
}

void weft_replay_peer_joined(struct weft_replay_link *link)
{
	link->peer_stage = WEFT_CHANNEL_JOINED;
	if (weft_replay_is_ready(link))
		on_ready(link);
}

/*
 * An RDMA write that the peer has given up may still be on its way, and the
 * peer repeats it by packets. If our end stayed open, the write could land
 * after those, and undo a later put. The STATUS that says so may come too late.
 */
void weft_replay_peer_closed(struct weft_replay_link *link, uint8_t epoch)
{
	if (!link->stage || (int8_t)(epoch - link->epoch) < 0)
		return;
	link->peer_stage = WEFT_CHANNEL_CLOSED;
	weft_replay_close_channel(link);
}

static void begin_epoch(struct weft_replay_link *link,
			const struct weft_link_status *status)
{
	const struct weft_replay *replay = weft_replay_for(link);

	weft_replay_close_channel(link);
	link->epoch = status->epoch;
	link->peer_stage = WEFT_CHANNEL_CLOSED;
	if (status->stage != WEFT_CHANNEL_WANTED || link->ending ||
	    link->failure || replay->channel_count >= replay->max_channels) {
		weft_replay_tell(link, 1u << link->route);
		return;
	}
	link->route = status->route;
	take_room(link);
}

/* Take the next steps, now that the peer is at @status's stage. */
static void follow(struct weft_replay_link *link,
		   const struct weft_link_status *status,
		   struct weft_bytes params)
{
	if (status->stage == WEFT_CHANNEL_JOINED)
		weft_replay_peer_joined(link);
	else
		link->peer_stage = status->stage;
	if (link->stage == WEFT_CHANNEL_WANTED)
		open_end(link);
	if (link->stage != WEFT_CHANNEL_OPEN ||
	    status->stage < WEFT_CHANNEL_OPEN)
		return;
	/* Both began at once, or one has changed its route since. */
	if (status->route != link->channel->route) {
		weft_replay_close_channel(link);
		return;
	}
	link->stage = WEFT_CHANNEL_JOINING;
	weft_replay_carrier(link)->join_channel(link->channel, params);
}

void weft_replay_on_status(struct weft_replay_link *link,
			   const struct weft_link_status *status,
			   struct weft_bytes params)
{
	if (weft_seq_before(link->epoch, status->epoch))
		begin_epoch(link, status);
	if (status->epoch != link->epoch || !link->stage) {
		/* It holds an end that leads nowhere. */
		if (status->stage)
			weft_replay_tell(link, 1u << link->route);
		else if (status->epoch == link->epoch)
			link->peer_stage = WEFT_CHANNEL_CLOSED;
	} else if (!status->stage) {
		link->peer_stage = WEFT_CHANNEL_CLOSED;
		weft_replay_close_channel(link);
	} else if (status->stage > link->peer_stage) {
		follow(link, status, params);
	}
}
