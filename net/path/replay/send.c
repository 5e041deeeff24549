// SPDX-License-Identifier: BSD-3-Clause
/* Sending by datagram: the queue of unacknowledged packets, and its window. */
#include "net/path/replay/steps.h"

#define COST_UNIT (4 * WEFT_KIB)
/* With this much in all queues together, each link gets one packet. */
#define MAX_KEPT (16 * WEFT_MIB)
#define MEMORY_RETRY (10 * WEFT_MS)

static uint32_t end_of(const struct weft_packet *packet)
{
	return packet->position + 1 + packet->len / (uint32_t)COST_UNIT;
}

static void enqueue(struct weft_replay_link *link, struct weft_packet *packet)
{
	packet->position = link->head ? end_of(link->tail) : 0;
	*(link->head ? &link->tail->next : &link->head) = packet;
	link->tail = packet;
	weft_replay_for(link)->kept += packet->len;
}

static void dequeue(struct weft_replay_link *link)
{
	struct weft_packet *packet = link->head;

	link->head = packet->next;
	if (link->cursor == packet) {
		link->cursor = packet->next;
		link->offset = 0;
	}
	weft_replay_for(link)->kept -= packet->len;
	weft_replay_ctx(link)->env->free(packet);
}

void weft_replay_drop_queue(struct weft_replay_link *link)
{
	while (link->head)
		dequeue(link);
}

/* It is sent only on a NAK, since the peer most likely has it. */
void weft_replay_restore(struct weft_replay_link *link, uint32_t seq,
			 struct weft_bytes bytes)
{
	struct weft_packet *packet =
		weft_packet_new(weft_replay_for(link), seq, bytes.len);

	if (!packet) {
		weft_replay_fail_memory(link);
		return;
	}
	memcpy(packet->bytes, bytes.data, bytes.len);
	enqueue(link, packet);
}

static bool send(struct weft_replay_link *link, unsigned int route,
		 struct weft_datagram header, struct weft_bytes body)
{
	struct weft_replay *replay = weft_replay_for(link);
	const struct weft_destination to = {
		.link = link,
		.peer = weft_replay_peer(link),
		.route = route,
		.urgent = header.type == WEFT_DATAGRAM_STATUS,
	};

	header.route = weft_route_mirror(route);
	header.from = (uint32_t)(link->slot.id >> 32);
	header.to = link->remote_id;
	header.ack = link->received;
	if (!replay->carrier->send(
		    replay, &to, (struct weft_bytes){ &header, sizeof(header) },
		    body))
		return false;
	link->told = link->received;
	return true;
}

bool weft_replay_transmit(struct weft_replay_link *link)
{
	struct weft_packet *packet;

	while ((packet = link->cursor) &&
	       packet->position - link->head->position < link->window) {
		const size_t len =
			weft_min(packet->len - link->offset,
				 weft_replay_carrier(link)->mtu(link) -
					 sizeof(struct weft_datagram));
		const struct weft_datagram header = {
			.type = WEFT_DATAGRAM_DATA,
			.flags = WEFT_DATAGRAM_CLOSED,
			.closed = (uint8_t)(link->epoch - (link->stage != 0)),
			.seq = packet->seq,
			.offset = link->offset,
			.len = packet->len,
		};

		if (!send(link, link->route, header,
			  (struct weft_bytes){ packet->bytes + link->offset,
					       len }))
			return false;
		link->owes_ack = false;
		link->offset += (uint32_t)len;
		if (link->offset == packet->len) {
			link->cursor = packet->next;
			link->offset = 0;
		}
	}
	return true;
}

static uint32_t bytes_of_next_packet(const struct weft_replay_link *link)
{
	return link->partial && link->partial->seq == link->received
		       ? link->partial->filled
		       : 0;
}

bool weft_replay_send_ack(struct weft_replay_link *link)
{
	const struct weft_datagram header = {
		.type = WEFT_DATAGRAM_ACK,
		.flags = (link->owes_nak ? WEFT_DATAGRAM_NAK : 0) |
			 (link->owes_use ? WEFT_DATAGRAM_IN_USE : 0),
		.offset = bytes_of_next_packet(link),
	};

	if (!link->owes_ack && !link->owes_nak && !link->owes_use) {
		if (!weft_replay_owes_credits(link))
			return true;
		if (weft_replay_is_ready(link))
			return weft_replay_carrier(link)->send_ack(
				link->channel);
	}
	if (!send(link, link->route, header, (struct weft_bytes){ 0 }))
		return false;
	link->sent_nak |= link->owes_nak;
	link->owes_ack = false;
	link->owes_nak = false;
	link->owes_use = false;
	return true;
}

static bool send_status_on(struct weft_replay_link *link, unsigned int route)
{
	const struct weft_channel *channel = link->channel;
	struct weft_datagram header = {
		.type = WEFT_DATAGRAM_STATUS,
		.flags = link->asks ? WEFT_DATAGRAM_ASK : 0,
		.seq = link->sent,
		.offset = bytes_of_next_packet(link),
	};
	struct {
		struct weft_link_status status;
		char params[WEFT_CHANNEL_PARAMS_MAX];
	} body;
	size_t len = sizeof(body.status);

	if (link->answer_routes & 1u << route) {
		header.flags |= WEFT_DATAGRAM_ANSWER;
		if (weft_seq_before(link->received, link->asked_seq))
			header.flags |= WEFT_DATAGRAM_NAK;
	}
	body.status = (struct weft_link_status){
		.epoch = link->epoch,
		.stage = link->stage,
		.route = weft_route_mirror(channel ? channel->route
						   : link->route),
	};
	if (channel) {
		memcpy(body.params, channel->params.data, channel->params.len);
		len += channel->params.len;
	}
	return send(link, route, header, (struct weft_bytes){ &body, len });
}

bool weft_replay_send_status(struct weft_replay_link *link)
{
	while (link->status_routes) {
		const unsigned int route = weft_route_pick(
			weft_replay_ctx(link), link->status_routes);

		if (!send_status_on(link, route))
			return false;
		link->status_routes &= (uint16_t) ~(1u << route);
		link->answer_routes &= (uint16_t) ~(1u << route);
	}
	link->asks = false;
	return true;
}

static bool has_room(const struct weft_replay_link *link)
{
	/* With a channel ready, the queue must drain for the link to use it. */
	if (link->failure || weft_replay_is_ready(link) ||
	    !weft_replay_has_credit(link))
		return false;
	return !link->head ||
	       (end_of(link->tail) - link->head->position < link->window &&
		weft_replay_for(link)->kept < MAX_KEPT);
}

void *weft_replay_reserve(struct weft_replay_link *link, size_t *room)
{
	struct weft_replay *replay = weft_replay_for(link);
	struct weft_context *ctx = replay->path.ctx;

	if (weft_replay_awaits_channel(link) || !has_room(link))
		return NULL;
	if (!replay->blank)
		replay->blank =
			weft_packet_new(replay, 0, replay->path.max_packet);
	if (!replay->blank) {
		ctx->run_timer_by(ctx, ctx->env->now() + MEMORY_RETRY);
		return NULL;
	}
	*room = replay->path.max_packet;
	return replay->blank->bytes;
}

/* A commit cannot fail, so without memory the packet keeps the blank. */
static struct weft_packet *take_reserved(struct weft_replay *replay, size_t len)
{
	struct weft_packet *packet = 2 * len <= replay->path.max_packet
					     ? weft_packet_new(replay, 0, len)
					     : NULL;

	if (packet) {
		memcpy(packet->bytes, replay->blank->bytes, len);
		return packet;
	}
	packet = replay->blank;
	packet->len = (uint32_t)len;
	replay->blank = NULL;
	return packet;
}

void weft_replay_commit(struct weft_replay_link *link, size_t len, bool last)
{
	struct weft_packet *packet = take_reserved(weft_replay_for(link), len);

	packet->seq = link->sent++;
	enqueue(link, packet);
	if (!link->cursor)
		link->cursor = packet;
	link->ending = last;
	weft_replay_ctx(link)->counters[WEFT_COUNTER_UD_PACKETS]++;
	if (!weft_replay_transmit(link))
		weft_replay_attend(link);
	weft_replay_start_timer(link);
	weft_replay_note_traffic(link, len);
}

void weft_replay_on_ack(struct weft_replay_link *link, uint32_t ack)
{
	if (ack == link->acked || !weft_replay_ack_fits(link, ack))
		return;
	link->window = (uint8_t)weft_min(link->window + (ack - link->acked),
					 WEFT_REPLAY_MAX_COST);
	link->acked = ack;
	if (link->direct)
		return;
	while (link->head && weft_seq_before(link->head->seq, ack))
		dequeue(link);
	link->level = 0;
	link->unanswered = 0;
	link->fruitless = 0;
	link->head_taken = 0;
	if (ack == link->sent && link->ending)
		weft_replay_flushed(link);
	if (ack == link->sent && weft_replay_is_ready(link))
		link->direct = link->channel;
	if (link->cursor)
		weft_replay_attend(link);
	weft_replay_restart_timer(link);
}

/* A peer that has taken more of a long packet is not asked ever more rarely. */
static void note_progress(struct weft_replay_link *link, uint32_t offset)
{
	const uint8_t taken = (uint8_t)weft_min(offset / 256, UINT8_MAX);

	if (taken <= link->head_taken)
		return;
	link->head_taken = taken;
	link->fruitless = 0;
	link->level = 0;
	weft_replay_restart_timer(link);
}

/* Most losses are at a receiver that many flood, so the window is halved. */
void weft_replay_rewind(struct weft_replay_link *link, uint32_t ack,
			uint32_t offset)
{
	struct weft_packet *head = link->head;

	if (!head || ack != link->acked)
		return;
	weft_replay_trace(link, "sending again from packet %u, byte %u", ack,
			  offset);
	weft_replay_ctx(link)->counters[WEFT_COUNTER_REPLAYS]++;
	link->cursor = head;
	link->offset = head->seq == ack && offset < head->len ? offset : 0;
	note_progress(link, link->offset);
	link->window =
		(uint8_t)weft_max(link->window / 2, WEFT_REPLAY_MIN_COST);
	weft_replay_attend(link);
}
