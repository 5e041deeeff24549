/* SPDX-License-Identifier: BSD-3-Clause */
/* What a carrier's poll() and release() call. */
#ifndef WEFT_NET_PATH_REPLAY_POLL_H
#define WEFT_NET_PATH_REPLAY_POLL_H

#include "net/path/replay/replay.h"

/* Any bytes are safe. Return: whether there is an @event. */
bool weft_replay_on_datagram(struct weft_replay *replay,
			     struct weft_bytes bytes, struct weft_event *event);

bool weft_replay_on_rare_packet(struct weft_replay *replay,
				struct weft_channel *channel, uint32_t stamp,
				struct weft_bytes bytes,
				struct weft_event *event) WEFT_NOINLINE;

/*
 * @bytes, which may be none, have come on @channel with @stamp.
 * Return: whether there is an @event.
 */
static inline bool weft_replay_on_packet(struct weft_replay *replay,
					 struct weft_channel *channel,
					 uint32_t stamp,
					 struct weft_bytes bytes,
					 struct weft_event *event)
{
	struct weft_replay_link *link = channel->link;
	uint32_t ack;

	if (weft_unlikely(!link || !link->direct || link->early || !bytes.len ||
			  (uint16_t)stamp != (uint16_t)link->received))
		return weft_replay_on_rare_packet(replay, channel, stamp, bytes,
						  event);
	ack = weft_stamp_ack(link, stamp);
	if (weft_likely(weft_replay_ack_fits(link, ack)))
		link->acked = ack;
	link->received++;
	if (weft_unlikely(weft_replay_owes_credits(link)))
		weft_replay_attend(link);
	event->kind = WEFT_EVENT_PACKET;
	event->link = &link->base;
	event->bytes = bytes;
	return true;
}

/*
 * Call at the end of a poll if @has_work is set, when what has arrived has been
 * passed up. It sends what is owed, and runs the timers.
 * Return: the events stored.
 */
unsigned int weft_replay_poll(struct weft_replay *replay,
			      struct weft_event *events,
			      unsigned int max) WEFT_NOINLINE;

void weft_replay_free_released(struct weft_replay *replay) WEFT_NOINLINE;

/* Call from the path's release(), and after a poll without events. */
static inline void weft_replay_release(struct weft_replay *replay)
{
	if (weft_unlikely(replay->lent || !weft_list_empty(&replay->closed)))
		weft_replay_free_released(replay);
}

#endif
