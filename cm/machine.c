// SPDX-License-Identifier: BSD-3-Clause
/* The connection state machine. The table is the protocol. */
#include "cm/machine.h"

#include "core/util.h"

#define FIRST_BACKOFF (20 * WEFT_MS)
#define LAST_BACKOFF WEFT_SECOND
/* For a stopped peer that resumes. At least one retry falls within it. */
#define TIME_TO_ANSWER (3 * LAST_BACKOFF)
/* For a path to learn whether the peer is stopped. Over tcp, it takes three. */
#define REPRIEVE (250 * WEFT_MS)
#define MAX_REPRIEVES 4

enum {
	CLOSE = WEFT_CM_CLOSE_LINK,
	RESET_AND_CLOSE = WEFT_CM_SEND_RESET | CLOSE,
	FAIL = CLOSE | WEFT_CM_FAIL_PEER,
	ACCEPT = WEFT_CM_OPEN_LINK | WEFT_CM_JOIN_LINK | WEFT_CM_SEND_ACCEPT,
};

/* A cell that is left out ignores its event. */
static const struct edge {
	bool present;
	enum weft_cm_state next;
	unsigned int actions;
} edges[WEFT_CM_NSTATES][WEFT_CM_NEVENTS] = {
#define EDGE(from, event, to, actions) \
	[WEFT_CM_##from][WEFT_CM_##event] = { true, WEFT_CM_##to, actions }
	EDGE(IDLE, CONNECT, CONNECTING, WEFT_CM_OPEN_LINK | WEFT_CM_SEND_HELLO),
	EDGE(IDLE, NEW_HELLO, ACCEPTING, ACCEPT),

	EDGE(CONNECTING, RETRY, CONNECTING, WEFT_CM_SEND_HELLO),
	EDGE(CONNECTING, NEW_HELLO, ACCEPTING, CLOSE | ACCEPT),
	EDGE(CONNECTING, OUR_ACCEPT, READY,
	     WEFT_CM_JOIN_LINK | WEFT_CM_SEND_CONFIRM | WEFT_CM_CONNECTED),
	EDGE(CONNECTING, OUR_REJECT, IDLE, FAIL),
	EDGE(CONNECTING, GIVE_UP, IDLE, FAIL),
	EDGE(CONNECTING, BROKEN, IDLE, FAIL),
	EDGE(CONNECTING, ABORT, IDLE, CLOSE),

	/*
	 * The HELLO may have been a delayed duplicate from an attempt that the
	 * peer has abandoned, so leaving ACCEPTING never fails the peer.
	 */
	EDGE(ACCEPTING, RETRY, ACCEPTING, WEFT_CM_SEND_ACCEPT),
	EDGE(ACCEPTING, NEW_HELLO, ACCEPTING, CLOSE | ACCEPT),
	EDGE(ACCEPTING, CONFIRMED, READY, WEFT_CM_CONNECTED),
	EDGE(ACCEPTING, OUR_RESET, ACCEPTING, WEFT_CM_SUSPECT),
	EDGE(ACCEPTING, GIVE_UP, IDLE, RESET_AND_CLOSE),
	EDGE(ACCEPTING, BROKEN, IDLE, CLOSE),
	EDGE(ACCEPTING, ABORT, IDLE, RESET_AND_CLOSE),

	EDGE(READY, OUR_ACCEPT, READY, WEFT_CM_SEND_CONFIRM),
	EDGE(READY, SENT_DISCONNECT, LEAVING, 0),
	EDGE(READY, GOT_DISCONNECT, ANSWERING, 0),
	EDGE(READY, NEW_HELLO, READY, WEFT_CM_SUSPECT),
	EDGE(READY, OUR_RESET, READY, WEFT_CM_SUSPECT),
	EDGE(READY, BROKEN, IDLE, WEFT_CM_SEND_RESET | FAIL),
	EDGE(READY, ABORT, IDLE, RESET_AND_CLOSE),

	EDGE(LEAVING, FLUSHED, LEFT, 0),
	EDGE(LEAVING, GOT_DISCONNECT, LINGERING, 0),
	EDGE(LEAVING, NEW_HELLO, LEAVING, WEFT_CM_SUSPECT),
	EDGE(LEAVING, OUR_RESET, LEAVING, WEFT_CM_SUSPECT),
	EDGE(LEAVING, BROKEN, IDLE, WEFT_CM_SEND_RESET | FAIL),
	EDGE(LEAVING, ABORT, IDLE, RESET_AND_CLOSE),

	EDGE(LEFT, GOT_DISCONNECT, IDLE, RESET_AND_CLOSE),
	EDGE(LEFT, NEW_HELLO, LEFT, WEFT_CM_SUSPECT),
	EDGE(LEFT, OUR_RESET, LEFT, WEFT_CM_SUSPECT),
	EDGE(LEFT, BROKEN, IDLE, WEFT_CM_SEND_RESET | FAIL),
	EDGE(LEFT, ABORT, IDLE, RESET_AND_CLOSE),

	EDGE(ANSWERING, SENT_DISCONNECT, LINGERING, 0),
	EDGE(ANSWERING, NEW_HELLO, ANSWERING, WEFT_CM_SUSPECT),
	EDGE(ANSWERING, OUR_RESET, ANSWERING, WEFT_CM_SUSPECT),
	EDGE(ANSWERING, BROKEN, IDLE, WEFT_CM_SEND_RESET | FAIL),
	EDGE(ANSWERING, ABORT, IDLE, RESET_AND_CLOSE),

	/*
	 * The peer closes its end as soon as it receives our disconnect, often
	 * before the transport has acknowledged it. So in LINGERING a RESET or
	 * a broken link is a normal close.
	 */
	EDGE(LINGERING, FLUSHED, IDLE, RESET_AND_CLOSE),
	EDGE(LINGERING, NEW_HELLO, ACCEPTING, CLOSE | ACCEPT),
	EDGE(LINGERING, OUR_RESET, IDLE, CLOSE),
	EDGE(LINGERING, BROKEN, IDLE, CLOSE),
	EDGE(LINGERING, ABORT, IDLE, RESET_AND_CLOSE),
#undef EDGE
};

const char *const weft_cm_state_names[] = {
	[WEFT_CM_IDLE] = "idle",	   [WEFT_CM_CONNECTING] = "connecting",
	[WEFT_CM_ACCEPTING] = "accepting", [WEFT_CM_READY] = "ready",
	[WEFT_CM_LEAVING] = "leaving",	   [WEFT_CM_LEFT] = "left",
	[WEFT_CM_ANSWERING] = "answering", [WEFT_CM_LINGERING] = "lingering",
};

void weft_cm_init(struct weft_cm *cm)
{
	*cm = (struct weft_cm){ .retry_at = WEFT_NEVER };
}

/* Either may be WEFT_NEVER. */
static uint64_t later(uint64_t time, uint64_t by)
{
	return time + weft_min(by, WEFT_NEVER - time);
}

/*
 * Exponential backoff. The jitter keeps many workers whose packets were dropped
 * at the same moment from all retrying at the same moment.
 */
static void schedule_retry(struct weft_cm *cm, struct weft_cm_context *context,
			   uint64_t now)
{
	context->jitter = weft_mix(context->jitter + 1);
	cm->retry_at = weft_min(now + cm->backoff / 2 +
					(context->jitter >> 32) % cm->backoff,
				cm->give_up_at);
	cm->backoff = weft_min(2 * cm->backoff, LAST_BACKOFF);
}

unsigned int weft_cm_step(struct weft_cm *cm, struct weft_cm_context *context,
			  enum weft_cm_event event, uint64_t now)
{
	const struct edge *edge = &edges[cm->state][event];

	if (!edge->present)
		return 0;
	cm->state = edge->next;
	if (edge->actions & WEFT_CM_JOIN_LINK)
		cm->unconfirmed = true;
	if (edge->actions & WEFT_CM_CONNECTED)
		cm->unconfirmed = false;
	if (edge->actions & WEFT_CM_OPEN_LINK) {
		/* Zero stands for no session. */
		cm->session = weft_max(context->last_session + 1, 1);
		context->last_session = cm->session;
		cm->backoff = FIRST_BACKOFF;
		cm->reprieves = 0;
		cm->give_up_at = later(now, context->timeout);
	}
	if (edge->actions & (WEFT_CM_SEND_HELLO | WEFT_CM_SEND_ACCEPT))
		schedule_retry(cm, context, now);
	else if (cm->state != WEFT_CM_ACCEPTING)
		cm->retry_at = WEFT_NEVER;
	return edge->actions;
}

bool weft_cm_is_overdue(const struct weft_cm *cm, uint64_t now)
{
	return cm->backoff == LAST_BACKOFF || now >= cm->give_up_at;
}

void weft_cm_note_presence(struct weft_cm *cm, enum weft_cm_presence presence,
			   uint64_t now)
{
	if (presence == WEFT_CM_STOPPED) {
		cm->give_up_at = weft_max(cm->give_up_at, now + TIME_TO_ANSWER);
		cm->reprieves = 0;
	} else if (presence == WEFT_CM_ASKED && now >= cm->give_up_at &&
		   cm->reprieves < MAX_REPRIEVES) {
		cm->give_up_at = now + REPRIEVE;
		cm->reprieves++;
	}
}

unsigned int weft_cm_expire(struct weft_cm *cm, struct weft_cm_context *context,
			    uint64_t now)
{
	/*
	 * The timer is very late, so this process was probably suspended and
	 * could not read the peer's reply. Do not count that time against the
	 * peer.
	 */
	if (now - cm->retry_at > LAST_BACKOFF)
		cm->give_up_at = later(cm->give_up_at,
				       now - cm->retry_at + LAST_BACKOFF);
	return weft_cm_step(
		cm, context,
		now < cm->give_up_at ? WEFT_CM_RETRY : WEFT_CM_GIVE_UP, now);
}

/*
 * Whether a HELLO for @session is a delayed duplicate. The latest session is
 * not stale if we accepted it but it was never confirmed: the peer may still be
 * retrying it.
 */
static bool is_stale_session(const struct weft_cm *cm, uint64_t session)
{
	if (session == cm->peer_session)
		return !cm->unconfirmed;
	return cm->peer_session && weft_before(session, cm->peer_session);
}

static unsigned int receive_hello(struct weft_cm *cm,
				  struct weft_cm_context *context,
				  const struct weft_cm_packet *packet,
				  uint64_t now)
{
	if (cm->state == WEFT_CM_ACCEPTING &&
	    packet->from_session == cm->peer_session)
		return WEFT_CM_SEND_ACCEPT;
	if (is_stale_session(cm, packet->from_session))
		return 0;
	/*
	 * When both sides connect at once, the attempt of the lower id wins. If
	 * that is ours, resend our HELLO now instead of at the next retry,
	 * since the peer is evidently listening.
	 */
	if (cm->state == WEFT_CM_CONNECTING && context->id < packet->from)
		return WEFT_CM_SEND_HELLO;
	return weft_cm_step(cm, context, WEFT_CM_NEW_HELLO, now);
}

static unsigned int receive_reply(struct weft_cm *cm,
				  struct weft_cm_context *context,
				  const struct weft_cm_packet *packet,
				  uint64_t now)
{
	static const enum weft_cm_event events[] = {
		[WEFT_CM_ACCEPT] = WEFT_CM_OUR_ACCEPT,
		[WEFT_CM_CONFIRM] = WEFT_CM_CONFIRMED,
		[WEFT_CM_RESET] = WEFT_CM_OUR_RESET,
		[WEFT_CM_REJECT] = WEFT_CM_OUR_REJECT,
	};
	const bool ours = cm->state != WEFT_CM_IDLE &&
			  packet->to_session == cm->session &&
			  (cm->state == WEFT_CM_CONNECTING ||
			   packet->from_session == cm->peer_session);

	if (ours)
		return weft_cm_step(cm, context, events[packet->type], now);
	return weft_cm_wants_answer(packet->type) ? WEFT_CM_RESET_UNKNOWN : 0;
}

unsigned int weft_cm_receive(struct weft_cm *cm,
			     struct weft_cm_context *context,
			     const struct weft_cm_packet *packet, uint64_t now)
{
	const unsigned int actions =
		packet->type == WEFT_CM_HELLO
			? receive_hello(cm, context, packet, now)
			: receive_reply(cm, context, packet, now);

	if (actions & WEFT_CM_JOIN_LINK)
		cm->peer_session = packet->from_session;
	return actions;
}
